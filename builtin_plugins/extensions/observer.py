"""Restates what happens in a session as the observations that extensions know."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from clio_coder.builtin_plugins.extensions.hooks.runner import HookRunner
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Compacting, SubmitPrompt, TurnEnded
from clio_coder.schemas.conversation import AssistantMessage, ToolMessage, Usage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extensions import Observed, OnTurnEnd
from clio_coder.schemas.models import RequestSent
from clio_coder.schemas.sessions import GetSessionTotals, Recorded, Session, SessionEvent
from clio_coder.schemas.views import QuestionAsked, QuestionSettled

OUTCOMES = {"done": "completed", "interrupted": "aborted"}


class Observer:
    def __init__(
        self, bus: Bus, family: Mapping[str, Session], hooks: HookRunner, warm: Callable[[], None]
    ) -> None:
        self._bus, self._family, self._hooks, self._warm = bus, family, hooks, warm
        self._root = next(iter(family.values()))
        self.wanted: frozenset[str] = frozenset()
        self._turn_id = self._model = ""
        self._workers: dict[str, str] = {}
        """The agent of each worker whose end has not been published yet."""
        self._tools: dict[str, str] = {}
        """The tool of each call that has no result yet."""
        self._approvals: dict[str, tuple[str, str]] = {}
        """For each open approval: its tool, and the answer that denies it."""

    def child_opened(self, child: Session) -> None:
        if child.origin == "workers":
            self._workers[child.id] = child.agent
            self._publish("dispatch_started", runId=child.id, agentId=child.agent)

    def child_closed(self, session_id: str) -> None:
        self._worker_ended(session_id, "dispatch_failed", reason="interrupted")

    def _worker_ended(self, session_id: str, name: str, **details: Any) -> None:
        if session_id in self._workers:
            self._publish(name, runId=session_id, agentId=self._workers.pop(session_id), **details)

    def prompt_sent(self, gate: SubmitPrompt) -> None:
        if gate.starts_turn and gate.session.id == self._root.id:
            self._turn_id = gate.turn_id
            self._publish("turn_start", prompt=gate.text, turnId=gate.turn_id)

    async def observe(self, event: SessionEvent) -> None:
        match event:
            case RequestSent():
                self._warm()
            case Recorded(entry=AssistantMessage() as message):
                self._model = message.model or self._model
                self._tools |= {call.id: call.name for call in message.calls}
            case Recorded(entry=ToolMessage() as message):
                self._tool_ended(message)
            case TurnEnded():
                await self._turn_ended(event)
            case Compacting(state="done"):
                self._publish("compaction_end", outcome="ok")
                with suppress(UserError):  # The session may have closed meanwhile.
                    await self._hooks.pin_again(event.session_id)
            case Compacting(state="failed"):
                self._publish("compaction_end", outcome="failed")
            case QuestionAsked() if event.question.kind == "approval":
                tool = self._tools.get(event.question.call_id or "", "")
                denial = event.question.fields[0].options[-1].value
                self._approvals[event.question_id] = tool, denial
                self._publish("permission_requested", tool=tool)
            case QuestionSettled() if event.question_id in self._approvals:
                tool, denial = self._approvals.pop(event.question_id)
                chosen = {value for values in event.answer.values.values() for value in values}
                decision = "allowed" if chosen and denial not in chosen else "denied"
                self._publish("permission_resolved", tool=tool, decision=decision)

    def _tool_ended(self, message: ToolMessage) -> None:
        self._tools.pop(message.call_id, None)
        self._hooks.forget_call(message.call_id)
        outcome = "error" if message.result.is_error else "ok"
        if message.status == "blocked":
            outcome = "blocked"
            self._publish("safety_blocked", tool=message.name)
        took = round(message.seconds * 1000)
        self._publish(
            "tool_end", turnId=self._turn_id, tool=message.name, outcome=outcome, durationMs=took
        )

    async def _turn_ended(self, event: TurnEnded) -> None:
        self._warm()
        turn, session = event.outcome, self._family[event.session_id]
        outcome, usage = OUTCOMES.get(turn.ending, "error"), self._usage(turn.usage)
        if turn.ending == "cost_limit":
            with suppress(UserError):
                tally = await self._bus.request(GetSessionTotals(self._root.id))
                self._publish("budget_alert", costUsd=tally.known_cost_usd)
        if session.id == self._root.id:
            self._publish(
                "turn_end", answer=turn.text, turnId=event.turn_id, outcome=outcome, usage=usage
            )
        elif turn.ending == "done":
            took = round(turn.seconds * 1000)
            self._worker_ended(session.id, "dispatch_completed", durationMs=took, usage=usage)
        else:
            self._worker_ended(session.id, "dispatch_failed", reason=turn.ending)
        # A turn that completed has been through these hooks already, at its gate.
        if turn.ending != "done":
            # A note for the model has nowhere to go if the session has closed meanwhile.
            with suppress(UserError):
                await self._hooks.end_turn(OnTurnEnd(session, event.turn_id, outcome, turn.text))

    def _usage(self, usage: Usage) -> dict[str, Any] | None:
        target, _, model = self._model.partition("/")
        counts = {
            "inputTokens": usage.input,
            "outputTokens": usage.output,
            "cacheReadTokens": usage.cache_read,
            "cacheWriteTokens": usage.cache_write,
            "costUsd": usage.cost_usd,
        }
        return {**counts, "model": model, "target": target} if usage.api_calls else None

    def _publish(
        self, name: str, prompt: str | None = None, answer: str | None = None, **details: Any
    ) -> None:
        if name in self.wanted:
            self._bus.publish(Observed(self._root, name, details, prompt, answer))
