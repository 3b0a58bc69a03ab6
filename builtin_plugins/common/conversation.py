"""Reading a journal's entries."""

from collections.abc import Iterable, Sequence

import msgspec

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.agent import Unfinished
from clio_coder.schemas.conversation import Entry, Fact, Rewound, Usage, UserMessage
from clio_coder.schemas.sessions import MODES, Mode
from clio_coder.schemas.views import Pair, Pairs

UNFINISHED = ("agent", "unfinished")
"""The plugin and the kind of the `Fact` that holds an `Unfinished`."""
TITLE_WIDTH = 80


def standing(entries: Iterable[Entry]) -> list[Entry]:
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
    for entry in standing(entries):
        if isinstance(entry, UserMessage):
            return one_line(entry.typed or entry.text, TITLE_WIDTH) or "(An image)"
    had_requests = any(isinstance(entry, UserMessage) for entry in entries)
    return "(Rewound to the start)" if had_requests else None


def spending(usage: Usage) -> Pairs:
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
