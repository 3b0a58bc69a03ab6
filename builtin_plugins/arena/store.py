"""Stored matches and votes, and the masked form in which they are shown."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from clio_coder.builtin_plugins.common.fs import (
    PROJECT_FOLDER,
    ignored_folder,
    resolved,
    write_atomically,
)
from clio_coder.builtin_plugins.common.storage import append_line, holding, is_held
from clio_coder.builtin_plugins.common.text import cut_diff, encodable, one_line
from clio_coder.schemas.arena import (
    CheckSummary,
    Entry,
    Identity,
    Match,
    MatchStatus,
    MatchSummary,
    Shown,
    Vote,
)
from clio_coder.schemas.conversation import Usage
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.reader import FileError, load_bytes

VERSION = 1
LABELS = "ABCD"
DRAWS = ("tie", "both-bad")
MAX_BYTES = 1 << 30
STOPPED = "The match was stopped. Each diff holds what was made by then."
FOREIGN = "The TypeScript Clio Coder ran this match, so answers and figures may be missing here."
MASK = "[model]"
# Every family is masked in every match: else a model that misnames itself would stand out.
FAMILIES = (
    *("claude", "anthropic", "opus", "sonnet", "haiku", "chatgpt", "gpt", "openai", "codex"),
    *("gemini", "gemma", "deepmind", "google", "llama", "codellama", "meta ai", "qwen", "qwq"),
    *("alibaba", "tongyi", "deepseek", "mistral", "mixtral", "codestral", "devstral", "grok"),
    *("xai", "kimi", "moonshot", "glm", "zhipu", "minimax", "granite", "nemotron", "cohere"),
    *("copilot", "smollm", "olmo", "通义千问", "阿里巴巴", "阿里云", "深度求索"),
)
# Too common to mask by themselves, but telling after a name.
VARIANTS = (
    *("chat", "instruct", "code", "coder", "model", "models", "mini", "nano", "small", "medium"),
    *("large", "base", "latest", "preview", "flash", "lite", "pro", "max", "plus", "turbo"),
    *("thinking", "reasoner", "fast", "free", "gguf", "oss", "cloud", "local", "next", "test"),
)
SHORTEST_WORD = 4
# A word also ends where the case changes, as in madeByQwen or GPTSolver.
HUMP = "(?-i:(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z]))"
START, END = f"(?:(?<![a-z])|{HUMP})", f"(?:(?![a-z])|{HUMP})"
SHOWN_DIFF_BYTES = 400_000
# A provider's wording, status code or address says who it is, even with the names masked.
HIDDEN_ERROR = "The cause is hidden until you vote."
_BINARY = re.compile(rb"^GIT binary patch\n(?:(?!diff --git ).*\n)*+", re.MULTILINE)


class Versioned(Shown):
    schema_version: int


Stored = TypeVar("Stored", bound=Versioned)


class Facts(Shown):
    answer: str = ""
    error: str = ""
    seconds: float = 0.0
    usage: Usage = Usage()
    session_id: str = ""
    calls: int = 0
    files: int = 0
    added: int = 0
    removed: int = 0
    check: CheckSummary | None = None
    outputs: tuple[str, ...] = ()
    in_submodules: tuple[str, ...] = ()


class Contender(Shown):
    target: str
    model: str
    index: int
    status: str = "running"
    facts: Facts = Facts()

    @property
    def name(self) -> str:
        return f"{self.target}/{self.model}"


class MatchFile(Versioned):
    id: str
    created_at: str
    status: MatchStatus
    prompt: str
    seed: int
    order: tuple[int, ...]
    """For each label in turn, its contender."""
    contenders: tuple[Contender, ...]
    isolation: Literal["worktree", "read-only"] = "worktree"
    suite: str | None = None
    baseline_sha: str | None = None
    check: str | None = None
    notes: tuple[str, ...] = (FOREIGN,)
    """We always write this key."""

    def __post_init__(self) -> None:
        datetime.fromisoformat(self.created_at)
        if not 2 <= len(self.order) <= 4 or sorted(self.order) != [*range(len(self.contenders))]:
            raise ValueError("`order` must name each of two to four contenders once")

    @property
    def labelled(self) -> dict[str, Contender]:
        return {LABELS[place]: self.contenders[index] for place, index in enumerate(self.order)}


class VoteFile(Versioned):
    match_id: str
    choice: str
    voted_at: str
    note: str | None = None
    replaced: bool = False


def new_id() -> str:
    return f"m{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"


class MatchStore:
    def __init__(self, project_root: Path) -> None:
        self._root = project_root
        self._folder = project_root / PROJECT_FOLDER / "arena"

    def _ids(self) -> list[str]:
        return [path.parent.name for path in self._folder.glob("*/match.json")]

    def all(self) -> tuple[list[tuple[MatchFile, VoteFile | None]], list[str]]:
        """Return the matches with their votes, the oldest first, and why any others are missing."""
        found, problems = [], []
        for id_ in sorted(self._ids()):
            try:
                found.append((match := self._load(id_), self.vote(match)))
            except (UserError, OSError) as error:
                problems.append(str(error))
        return sorted(found, key=lambda pair: pair[0].created_at), problems

    def find(self, name: str) -> MatchFile:
        ids = self._ids()
        found = [name] if name in ids else [id_ for id_ in ids if name and id_.startswith(name)]
        if len(found) != 1:
            problem = "More than one match begins with" if found else "There is no match"
            raise UserError(f"{problem} {one_line(name)}. See: clio-coder arena list")
        return self._load(found[0])

    def _load(self, id_: str) -> MatchFile:
        path = self._folder / id_ / "match.json"
        match = replace(_read(path, MatchFile), id=id_)
        if match.status != "running" or is_held(path.with_name("run.lock")):
            return match
        # It may have ended between the two looks.
        match = replace(_read(path, MatchFile), id=id_)
        if match.status != "running":
            return match
        contenders = tuple(
            replace(one, status="interrupted") if one.status == "running" else one
            for one in match.contenders
        )
        note = "The match was cut short. For work that it left, see: clio-coder worktrees"
        return replace(match, status="failed", contenders=contenders, notes=(*match.notes, note))

    def save(self, match: MatchFile) -> None:
        self._write(match.id, "match.json", _encoded(match))

    def save_part(self, match: MatchFile, contender: Contender, suffix: str, data: bytes) -> None:
        self._write(match.id, f"contender-{contender.index}.{suffix}", data)

    def keep_outputs(self, match: MatchFile, label: str, top: Path, names: Sequence[str]) -> Path:
        folder = self._place(match.id, f"output-{label}")
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(top / name, folder / name)
        return folder

    def add_outputs(self, match: MatchFile, label: str, top: Path) -> list[str]:
        """Copy in the kept files that the project lacks. Hidden ones may be settings, and stay."""
        folder, added = self._folder / match.id / f"output-{label}", []
        for source in sorted(folder.rglob("*")):
            name = source.relative_to(folder)
            is_plain = source.is_file() and resolved(source) == resolved(folder) / name
            is_free = not os.path.lexists(top / name) and resolved(top / name) == top / name
            if is_plain and is_free and not any(part.startswith(".") for part in name.parts):
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, top / name)
                added.append(encodable(str(name)))
        return added

    def diff(self, match: MatchFile, contender: Contender) -> bytes:
        with suppress(FileNotFoundError):
            path = self._folder / match.id / f"contender-{contender.index}.diff"
            return load_bytes(path, MAX_BYTES)
        return b""

    def vote(self, match: MatchFile) -> VoteFile | None:
        path = self._folder / match.id / "vote.json"
        if not path.exists():
            return None
        vote = _read(path, VoteFile)
        if vote.choice not in (*match.labelled, *DRAWS):
            raise FileError(str(path), "names no contender of its match. Delete it to vote again")
        return vote

    def save_vote(self, vote: VoteFile) -> None:
        self._write(vote.match_id, "vote.json", _encoded(vote))
        append_line(self._place("votes.jsonl"), vote)

    def running(self, id_: str) -> AbstractContextManager[None]:
        return holding(self._place(id_, "run.lock"))

    def _write(self, id_: str, name: str, data: bytes) -> None:
        write_atomically(self._place(id_, name), data)

    def _place(self, *names: str) -> Path:
        path = ignored_folder(self._root, "arena").joinpath(*names)
        if path.is_symlink() or path.parent.is_symlink():
            raise UserError(f"{path} is behind a link, so nothing was written there.")
        path.parent.mkdir(exist_ok=True)
        return path


def _encoded(value: Versioned) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _read(path: Path, kind: type[Stored]) -> Stored:
    data = load_bytes(path, MAX_BYTES)
    try:
        if msgspec.json.decode(data, type=Versioned).schema_version > VERSION:
            raise NewerFormat(path)
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        problem = f"is damaged, or in a form that only the TypeScript Clio Coder reads ({error})"
        raise FileError(str(path), f"{problem}. Mend it, or move it away") from None


def masker(contenders: Iterable[tuple[str, str]]) -> Callable[[str], str]:
    """Return what masks these (target, model) pairs, with any version that follows a name."""
    names = set(FAMILIES)
    for target, model in contenders:
        names.add(f"{target}/{model}")
        wholes = (target, model, model.rpartition("/")[2])
        names.update(name for name in wholes if len(name) > 1 and name not in VARIANTS)
        words = re.findall(rf"[^\W\d_]{{{SHORTEST_WORD},}}", f"{target} {model}".lower())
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
    return str if vote else masker((one.target, one.model) for one in match.contenders)


def shown(store: MatchStore, match: MatchFile) -> Match:
    vote = store.vote(match)
    mask, entries = mask_for(match, vote), []
    for label, contender in match.labelled.items():
        if match.status == "running":
            # Who finishes first is a clue.
            entries.append(_entry(label, Contender("", "", 0), b"", mask))
            continue
        entry = _entry(label, contender, store.diff(match, contender), mask)
        facts = contender.facts
        # Applied before a vote, a diff would show the names that are masked here.
        is_whole = not facts.in_submodules
        is_decided = bool(vote) or match.status == "failed"
        entry = replace(
            entry, can_apply=is_decided and is_whole and bool(entry.diff or entry.outputs)
        )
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
