"""What stops a turn early: a loop of calls, and the limits on calls, time, tokens and cost."""

from collections import Counter

import msgspec
import trio

from clio_coder.builtin_plugins.agent.contract import LimitSettings
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Ending
from clio_coder.schemas.conversation import ToolCall, ToolMessage, Usage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import GetSession, GetSessionTotals, Session

WARN_AT_REPEAT, STOP_AT_REPEAT = 2, 4
WAITING_SECONDS = 10
"""A call that takes this long is waiting for something, as on a queued job, and is no loop."""


class LimitReached(UserError):
    def __init__(self, ending: Ending, message: str) -> None:
        super().__init__(message)
        self.ending = ending


class LoopDetector:
    """Counts the work done since the user last spoke, to stop loops and unattended runs."""

    def __init__(self) -> None:
        self._began = trio.current_time()
        self._calls = self._tokens = 0
        self._seen: set[int] = set()
        self._repeats: Counter[int] = Counter()

    def count_usage(self, usage: Usage) -> None:
        self._tokens += usage.total - usage.cache_read

    def count_call(self, call: ToolCall, message: ToolMessage) -> str | None:
        """Return a warning for the model if it repeats itself, and raise if it goes on doing so."""
        self._calls += 1 + message.result.calls_within
        arguments = msgspec.json.encode(call.arguments, order="sorted")
        step = hash((call.name, arguments, message.result.text, message.result.images))
        # Only repeats with nothing new between count: the same failing test after an edit is work.
        if step not in self._seen or message.seconds >= WAITING_SECONDS:
            self._seen.add(step)
            self._repeats.clear()
        self._repeats[step] += 1
        if self._repeats[step] >= STOP_AT_REPEAT:
            raise LimitReached(
                "failed",
                f"Stopped a loop: the model made the same {message.name} call {STOP_AT_REPEAT} "
                "times with the same result. Reword the task, or use a stronger model.",
            )
        if self._repeats[step] >= WARN_AT_REPEAT:
            return (
                f"You repeated a {message.name} call and got the same result. Do something else "
                "or give your answer, or this run will be ended."
            )
        return None

    def check(self, session: Session, calls_in_turn: int) -> None:
        """Raise if no further call may be made."""
        limits = session.settings.of(LimitSettings)
        minutes = (trio.current_time() - self._began) / 60
        for used, limit, what, key in (
            (self._calls, limits.autonomous_tool_calls, "tool calls", "autonomousToolCalls"),
            (minutes, limits.autonomous_minutes, "minutes", "autonomousMinutes"),
            (self._tokens, limits.autonomous_tokens, "tokens", "autonomousTokens"),
            (calls_in_turn, limits.chat_tool_calls_per_turn, "tool calls", "chatToolCallsPerTurn"),
        ):
            if limit and used >= limit:
                raise LimitReached(
                    "call_limit",
                    f"Paused after {limit:,.10g} {what} without you (autonomous-cap). Send a "
                    f"message to go on, or raise safety.limits.{key}.",
                )
        if (most := session.authority.max_calls) is not None and calls_in_turn >= most:
            raise LimitReached("call_limit", f"Stopped at this run's limit of {most:,} tool calls.")


async def check_cost(bus: Bus, session: Session) -> None:
    """Raise if the session, or one that it works for, has spent its limit."""
    limit, remedy = session.authority.max_cost_usd, "--max-cost-usd"
    if limit is None:
        limit = session.settings.of(LimitSettings).session_cost_usd or None
        remedy = "safety.limits.sessionCostUsd"
    tally = await bus.request(GetSessionTotals(session.id))
    if limit is not None and tally.known_cost_usd >= limit and tally.known_cost_usd:
        raise LimitReached(
            "cost_limit",
            f"Stopped at the cost limit: ${tally.known_cost_usd:.2f} spent of ${limit:.2f}. The "
            f"conversation is saved. To go on, raise {remedy}.",
        )
    if session.parent_id:
        await check_cost(bus, await bus.request(GetSession(session.parent_id)))
