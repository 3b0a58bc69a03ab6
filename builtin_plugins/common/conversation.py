"""Reading a journal's entries, and showing and logging decisions about calls."""

import hashlib
from collections.abc import Iterable, Sequence

import msgspec

from clio_coder.builtin_plugins.common.fs import display_path
from clio_coder.builtin_plugins.common.text import encodable, one_line, timestamp
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Unfinished
from clio_coder.schemas.conversation import Entry, Fact, Rewound, Usage, UserMessage
from clio_coder.schemas.policy import Decider, Decision, Ruling
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import MODES, GetSession, Mode, RecordFact, Session
from clio_coder.schemas.tools import AdmitCall, Segment
from clio_coder.schemas.views import Code, Diff, Label, Node, Pair, Pairs

UNFINISHED = ("agent", "unfinished")
"""The plugin and the kind of the `Fact` that holds an `Unfinished`."""
TITLE_WIDTH = 80
DECISION = "decision"
DECIDING_PLUGINS = ("approvals", "judge")


def current_entries(entries: Iterable[Entry]) -> list[Entry]:
    """Return the entries that no rewind of the conversation took back."""
    kept: list[tuple[int, Entry]] = []
    for index, entry in enumerate(entries):
        if isinstance(entry, Rewound):
            kept = [(n, old) for n, old in kept if n < entry.length or _outlasts_rewind(old)]
        else:
            kept.append((index, entry))
    return [entry for _, entry in kept]


def _outlasts_rewind(entry: Entry) -> bool:
    return isinstance(entry, Fact) and not unfinished_in(entry)


def unfinished_in(entry: Entry) -> Unfinished | None:
    if isinstance(entry, Fact) and (entry.plugin, entry.kind) == UNFINISHED:
        return msgspec.convert(entry.data, Unfinished)
    return None


def title_of(entries: Sequence[Entry]) -> str | None:
    """Return the start of the first request that stands, or None if there never was one."""
    for entry in current_entries(entries):
        if isinstance(entry, UserMessage):
            return one_line(entry.typed or entry.text, TITLE_WIDTH) or "(An image)"
    had_requests = any(isinstance(entry, UserMessage) for entry in entries)
    return "(Rewound to the start)" if had_requests else None


def usage_summary(usage: Usage) -> Pairs:
    counts = {
        "Requests": usage.api_calls,
        "Tokens in": usage.input + usage.cache_write,
        "Tokens from cache": usage.cache_read,
        "Tokens out": usage.output,
    }
    pairs = [Pair(label, f"{count:,}") for label, count in counts.items()]
    return Pairs((*pairs, Pair("Cost", dollars(usage))))


def dollars(usage: Usage) -> str:
    if usage.api_calls and usage.cost_usd is None:
        return "unknown"
    cost = usage.cost_usd or 0
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:.2f}"


def next_mode(mode: Mode) -> Mode:
    modes = list(MODES)
    return modes[(modes.index(mode) + 1) % len(modes)]


async def root_of(bus: Bus, session: Session) -> Session:
    """Return the session that the user speaks in: this one, or its first ancestor."""
    while session.parent_id:
        session = await bus.request(GetSession(session.parent_id))
    return session


def needs_no_approval(session: Session) -> bool:
    """What a worker still has to ask is beyond its scope, which no level of autonomy widens."""
    return session.autonomy == "unconfined" and session.parent_id is None


def fingerprint(gate: AdmitCall) -> str:
    call = (gate.session.id, gate.call.name, gate.call.arguments)
    return hashlib.sha256(msgspec.json.encode(call, order="sorted")).hexdigest()


def arguments_text(gate: AdmitCall) -> str:
    return msgspec.json.format(msgspec.json.encode(gate.call.arguments).decode())


def subject_of(gate: AdmitCall) -> str:
    return f"{gate.call.name} {gate.footprint.summary or gate.footprint.command or ''}".strip()


def reasons_of(gate: AdmitCall) -> list[str]:
    return list(dict.fromkeys(ask.reason for ask in gate.asks))


def is_split(segments: Iterable[Segment]) -> bool:
    return len({segment.unsandboxed for segment in segments}) > 1


def call_nodes(gate: AdmitCall) -> list[Node]:
    """Show the call whole, since whoever allows it allows all of it."""
    footprint = gate.footprint
    nodes: list[Node] = []
    if footprint.command is not None:
        place = ", outside the sandbox" if gate.unsandboxed else ""
        if is_split(gate.segments):
            outside = (f"`{one_line(s.command, 80)}`" for s in gate.segments if s.unsandboxed)
            place = f", with only {' and '.join(outside)} outside the sandbox"
        folder = footprint.cwd or gate.session.workspace
        nodes += [Code(footprint.command, "bash"), Label(f"In {folder}{place}", dim=True)]
    elif footprint.diff:
        names = [display_path(path, gate.session.workspace) for path in footprint.writes]
        nodes += [*(Label(name, bold=True) for name in names), Diff(footprint.diff)]
    is_told_whole = footprint.diff or footprint.command in gate.call.arguments.values()
    if not (nodes and is_told_whole):
        nodes.append(Code(arguments_text(gate), "json"))
    if gate.session.parent_id:
        nodes.append(Label(f"Asked by worker {gate.session.id}", dim=True))
    return nodes


async def log_decision(
    bus: Bus,
    session: Session,
    by: Decider,
    outcome: Ruling,
    about: AdmitCall | str,
    detail: str = "",
) -> None:
    async def short(text: str) -> str:
        # Cutting first could leave half a secret, which redaction wouldn't know.
        redact = Redact(session.settings, session.workspace, encodable(text))
        return one_line(await bus.request(redact), 500)

    subject = about if isinstance(about, str) else subject_of(about)
    mark = "" if isinstance(about, str) else fingerprint(about)
    decision = Decision(
        timestamp(), session.id, by, outcome, await short(subject), await short(detail), mark
    )
    root = await root_of(bus, session)
    await bus.request(RecordFact(root.id, DECISION, msgspec.to_builtins(decision)))


def decision_in(entry: Entry) -> Decision | None:
    if isinstance(entry, Fact) and entry.kind == DECISION and entry.plugin in DECIDING_PLUGINS:
        return msgspec.convert(entry.data, Decision)
    return None
