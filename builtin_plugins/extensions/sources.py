"""What answers at a hook point: an extension, an entry of a file, or a guard that is gone."""

from collections.abc import Awaitable, Callable

from clio_coder.schemas.bus import Data
from clio_coder.schemas.extension_manifest import covers
from clio_coder.schemas.extensions import Effect, HookFailed, RunHook

HookAnswer = tuple[Effect, ...] | HookFailed
Guards = tuple[tuple[str, ...] | None, ...]
"""For each guard, its tools, or None for all."""


class AskFirst(Effect):
    """The user must allow the call."""

    reason: str


class Source(Data):
    name: str
    """As in `extension:lab-guard`. It is also the rule of what the source refuses."""
    points: frozenset[str]
    run: Callable[[RunHook], Awaitable[HookAnswer]]
    way_out: str
    """How the user turns it off."""


def disabling(extension_id: str) -> str:
    return f"run `clio-coder extensions disable {extension_id}`, then /reload extensions"


def missing_guard(extension_id: str, guards: Guards, problem: str) -> Source:
    async def run(request: RunHook) -> HookAnswer:
        is_guarded = any(covers(tools, getattr(request, "tool", "")) for tools in guards)
        return HookFailed(problem, blocks=True) if is_guarded else ()

    return Source(
        f"extension:{extension_id}", frozenset({"before_tool"}), run, disabling(extension_id)
    )
