"""Gathers what the judge is shown: the user's typed words, our own facts, and the call."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
import trio

from clio_coder.builtin_plugins.common.conversation import (
    current_entries,
    decision_in,
    fingerprint,
    is_split,
    unfinished_in,
)
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.judge.verdicts import Evidence, Facts
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import AssistantMessage, Entry, ToolMessage, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import DescribeSandbox, Redact, confinement_of
from clio_coder.schemas.sessions import ReadJournal
from clio_coder.schemas.tools import AdmitCall

MAX_MESSAGES = 12
NEWEST_BYTES, OLDER_BYTES = 24 * 1024, 6 * 1024
CALL_CHARACTERS = 16_000
INSIDE, OUTSIDE = "in the sandbox", "outside the sandbox"
PARTLY = "the flagged steps outside the sandbox, and the rest in it"
_RULE_ID = re.compile(r"[\w:.-]{1,64}")


async def gather(bus: Bus, gate: AdmitCall, journal: Sequence[Entry]) -> Evidence:
    """`journal` is the root session's, since a worker's task is not the user's words."""
    session, entries = gate.session, _without_declined(current_entries(journal))
    typed = [entry.typed for entry in entries if isinstance(entry, UserMessage) and entry.typed]
    messages = latest_whole(typed)
    left_out = len(typed) - len(messages)
    answered = _message_after_block(entries, fingerprint(gate)) - left_out
    directory = gate.footprint.cwd or session.workspace
    facts = Facts(
        gate.call.name,
        gate.footprint.action,
        tuple(dict.fromkeys(ask.rule for ask in gate.asks if _RULE_ID.fullmatch(ask.rule))),
        encodable(str(directory)),
        await _where_it_runs(bus, gate),
        await trio.to_thread.run_sync(_branch, directory, abandon_on_cancel=True),
        project=None if directory == session.workspace else encodable(str(session.workspace)),
        proposed_by_a_worker=session.parent_id is not None,
        earlier_messages_left_out=left_out,
        blocked_and_shown_just_before_message=answered if answered > 0 else None,
        just_failed_in_the_sandbox=gate.unsandboxed and await _has_just_failed(bus, gate),
    )
    return Evidence(messages, facts, await _arguments(bus, gate))


def _without_declined(entries: Sequence[Entry]) -> list[Entry]:
    """The model no longer has a request that it declined, and the judge would decline it too."""
    kept: list[Entry] = []
    start = 0
    for entry in entries:
        kept.append(entry)
        if isinstance(entry, AssistantMessage) and not entry.calls:
            if entry.stop == "refusal":
                kept[start:] = [old for old in kept[start:] if not isinstance(old, UserMessage)]
            start = len(kept)
        elif unfinished_in(entry):
            start = len(kept)
    return kept


def latest_whole(typed: Sequence[str]) -> tuple[str, ...]:
    """Return the latest messages, uncut and with no gap: either could hide a "don't"."""
    kept: list[str] = []
    for text in reversed(typed[-MAX_MESSAGES:]):
        if len(text.encode()) > (OLDER_BYTES if kept else NEWEST_BYTES):
            break
        kept.append(text)
    if typed and not kept:
        raise UserError("Your last message is too long to show it whole.")
    return tuple(reversed(kept))


def _message_after_block(entries: Sequence[Entry], call: str) -> int:
    """Return the number of the message that a "yes" to this call would be in, or 0.

    That is the first one after the call was blocked, as long as it was the only call blocked
    since the message before, and it hasn't been allowed since.
    """
    count = found = 0
    blocked: set[str] = set()
    for entry in entries:
        if isinstance(entry, UserMessage) and entry.typed:
            count += 1
            found = count if blocked == {call} else found
            blocked.clear()
        elif decision := decision_in(entry):
            if (decision.by, decision.outcome) == ("judge", "refused"):
                blocked.add(decision.fingerprint)
            elif decision.fingerprint == call:
                found = 0
                blocked.discard(call)
    return found


async def _arguments(bus: Bus, gate: AdmitCall) -> str:
    async def redacted(value: object) -> object:
        # String by string, since a secret that JSON has escaped is no longer recognised.
        if isinstance(value, str):
            return await bus.request(Redact(session.settings, session.workspace, encodable(value)))
        if isinstance(value, dict):
            return {await redacted(key): await redacted(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [await redacted(item) for item in value]
        return value

    session, command = gate.session, gate.footprint.command
    shown = dict(gate.call.arguments)
    if command is not None and command not in shown.values():
        shown = {"arguments": shown, "runs": command}
    text = msgspec.json.encode(await redacted(shown)).decode()
    if len(text) > CALL_CHARACTERS:
        raise UserError("The call is too long to show it whole.")
    return text


async def _has_just_failed(bus: Bus, gate: AdmitCall) -> bool:
    """Whether the session's last shell call was this command, contained, and it failed."""
    entries = await bus.request(ReadJournal(gate.session.id))
    calls = {c.id: c for e in entries if isinstance(e, AssistantMessage) for c in e.calls}
    results = (e for e in reversed(entries) if isinstance(e, ToolMessage) and e.name == "bash")
    last = next(results, None)
    if last is None or last.status != "done" or not (call := calls.get(last.call_id)):
        return False
    is_same = call.arguments.get("command") == gate.footprint.command
    return is_same and last.result.is_error and last.result.details.get("contained", False)


async def _where_it_runs(bus: Bus, gate: AdmitCall) -> str:
    if is_split(gate.segments):
        return PARTLY
    if gate.unsandboxed or gate.footprint.command is None:
        return OUTSIDE
    sandbox = await bus.request(DescribeSandbox(confinement_of(gate.session)))
    return INSIDE if sandbox.backend else OUTSIDE


def _branch(directory: Path) -> str | None:
    import pygit2

    try:
        found = pygit2.discover_repository(str(directory))
        head = pygit2.Repository(found).references["HEAD"].target if found else None
    except (pygit2.GitError, KeyError, OSError, ValueError):
        return None
    return encodable(head.removeprefix("refs/heads/")) if isinstance(head, str) else None
