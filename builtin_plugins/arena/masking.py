"""A match as voters see it, with every model's name masked until the vote."""

import re
from collections.abc import Callable, Iterable

from msgspec.structs import asdict, replace

from clio_coder.builtin_plugins.arena.store import (
    STOPPED,
    Contender,
    MatchFile,
    MatchStore,
    VoteFile,
)
from clio_coder.builtin_plugins.common.text import cut_diff
from clio_coder.schemas.arena import Entry, Identity, Match, MatchSummary, Vote

MASK = "[model]"
# Every family is masked in every match: else a model that misnames itself would stand out.
FAMILIES = (
    *("claude", "anthropic", "opus", "sonnet", "haiku", "chatgpt", "gpt", "openai", "codex"),
    *("gemini", "gemma", "deepmind", "google", "llama", "codellama", "meta ai", "qwen", "qwq"),
    *("alibaba", "tongyi", "deepseek", "mistral", "mixtral", "codestral", "devstral", "grok"),
    *("xai", "kimi", "moonshot", "glm", "zhipu", "minimax", "granite", "nemotron", "cohere"),
    *("copilot", "smollm", "olmo", "通义千问", "阿里巴巴", "阿里云", "深度求索"),
)
# Ordinary words, masked only after a model's name, as in "Qwen coder".
VARIANTS = (
    *("chat", "instruct", "code", "coder", "model", "models", "mini", "nano", "small", "medium"),
    *("large", "base", "latest", "preview", "flash", "lite", "pro", "max", "plus", "turbo"),
    *("thinking", "reasoner", "fast", "free", "gguf", "oss", "cloud", "local", "next", "test"),
)
MIN_WORD_LENGTH = 4
# A word also ends where the case changes, as in madeByQwen or GPTSolver.
CASE_CHANGE = "(?-i:(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z]))"
START, END = f"(?:(?<![a-z])|{CASE_CHANGE})", f"(?:(?![a-z])|{CASE_CHANGE})"
SHOWN_DIFF_BYTES = 400_000
# A provider's wording, status code or address says who it is, even with the names masked.
HIDDEN_ERROR = "The cause is hidden until you vote."
_BINARY = re.compile(rb"^GIT binary patch\n(?:(?!diff --git ).*\n)*+", re.MULTILINE)


def masker(contenders: Iterable[tuple[str, str]]) -> Callable[[str], str]:
    """Return what masks these (target, model) pairs, with any version that follows a name."""
    names = set(FAMILIES)
    for target, model in contenders:
        names.add(f"{target}/{model}")
        wholes = (target, model, model.rpartition("/")[2])
        names.update(name for name in wholes if len(name) > 1 and name not in VARIANTS)
        words = re.findall(rf"[^\W\d_]{{{MIN_WORD_LENGTH},}}", f"{target} {model}".lower())
        names.update(set(words).difference(VARIANTS))
    name = f"(?:{'|'.join(map(_spellings, sorted(names, key=len, reverse=True)))}){END}"
    variant = rf"(?:{'|'.join(VARIANTS)})(?![a-z])|[a-z]?\d+[a-z]{{0,2}}(?![a-z])"
    pattern = re.compile(rf"{START}{name}(?:[-_.:/ ]?(?>{name}|{variant}))*+", re.IGNORECASE)
    return lambda text: pattern.sub(MASK, text)


def _spellings(name: str) -> str:
    return "[-_ ]?".join(map(re.escape, re.split(r"(?<=\w)[-_ ](?=\w)", name)))


def summary_of(match: MatchFile, vote: VoteFile | None) -> MatchSummary:
    cast = Vote(vote.choice, vote.note or "", vote.voted_at, vote.replaced) if vote else None
    return MatchSummary(
        *(match.id, match.created_at, match.status, match.prompt, match.suite, len(match.order)),
        vote=cast,
        state="stopped" if match.status == "failed" and STOPPED in match.notes else match.status,
        can_vote=match.status == "complete",
    )


def mask_for(match: MatchFile, vote: VoteFile | None) -> Callable[[str], str]:
    if vote:
        return lambda text: text
    return masker((one.target, one.model) for one in match.contenders)


def masked_match(store: MatchStore, match: MatchFile) -> Match:
    vote = store.vote(match)
    mask, entries = mask_for(match, vote), []
    for label, contender in match.labelled.items():
        if match.status == "running":
            # Who finishes first is a clue.
            blank = Contender("", "", 0)
            entries.append(_entry(label, blank, b"", mask))
            continue
        entry = _entry(label, contender, store.diff(match, contender), mask)
        facts = contender.facts
        # Applied before a vote, a diff would show the names that are masked here.
        is_decided = bool(vote) or match.status == "failed"
        has_whole_change = bool(entry.diff or entry.outputs) and not facts.in_submodules
        entry = replace(entry, can_apply=is_decided and has_whole_change)
        if vote:
            who = contender.target, contender.model, facts.seconds, facts.usage, facts.session_id
            entry = replace(entry, identity=Identity(*who))
        elif entry.error and match.status == "complete":
            entry = replace(entry, error=HIDDEN_ERROR)
        entries.append(entry)
    notes = tuple(map(mask, match.notes))
    summary = asdict(summary_of(match, vote))
    finished = sum(one.status != "running" for one in match.contenders)
    return Match(
        **summary, isolation=match.isolation, entries=tuple(entries), notes=notes, finished=finished
    )


def _entry(label: str, contender: Contender, patch: bytes, mask: Callable[[str], str]) -> Entry:
    facts = contender.facts
    diff = _BINARY.sub(b"Binary file\n", patch).decode(errors="replace")
    if check := facts.check:
        touched = tuple(map(mask, check.touched))
        check = replace(check, problem=mask(check.problem), touched=touched)
    return Entry(
        label=label,
        status=contender.status,
        answer=mask(facts.answer),
        error=mask(facts.error),
        diff=mask(cut_diff(diff, SHOWN_DIFF_BYTES)),
        files=facts.files,
        added=facts.added,
        removed=facts.removed,
        calls=facts.calls,
        check=check,
        identity=None,
        outputs=tuple(map(mask, facts.outputs)),
    )
