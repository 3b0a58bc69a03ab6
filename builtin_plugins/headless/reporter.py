"""Reports a run as it goes: progress, the answer, or the JSON lines of `--json`."""

import json
import sys
from collections.abc import Callable
from typing import Any, Literal

from clio_coder import __version__
from clio_coder.builtin_plugins.common.console import remark, say
from clio_coder.builtin_plugins.common.text import one_line, timestamp
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Compacting, TurnEnded, TurnStarted
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    Usage,
    UserMessage,
)
from clio_coder.schemas.models import Delta, Progress, Retrying, Route, Waiting
from clio_coder.schemas.sessions import Notice, Recorded, Session, SessionEvent
from clio_coder.schemas.tools import Action, ToolStarted

SCHEMA_VERSION = 1
OUTCOMES = {0: "succeeded", 124: "timed_out", 129: "canceled", 130: "canceled", 143: "canceled"}
IN_TERMINAL_FORM = {"session", "agent_end", "notice"}
Json = dict[str, Any]
Format = Literal["text", "full", "terminal", "result"]
WAITING_EVERY_SECONDS = 30
PROGRESS_STEPS = 10


class Effects:
    """What the run's calls have done, which decides whether it counts as a noop."""

    def __init__(self) -> None:
        self.has_written = self.has_acted = False
        self.blocking_rule = ""
        """The rule that last blocked a call, unless the agent then found a way that was allowed."""
        self._blocked_action: Action | None = None

    def count(self, action: Action, message: ToolMessage) -> None:
        if message.status == "blocked":
            self.blocking_rule, self._blocked_action = message.rule, action
        elif message.status == "done" and not message.result.is_error:
            self.has_written |= action == "write"
            self.has_acted |= action != "read"
            if action != "read" or self._blocked_action == "read":
                self.blocking_rule = ""


class JsonStream:
    """The JSON lines of `run --json`. Programs read them, so fields are added, never changed."""

    def __init__(self, form: Format, stop: Callable[[], None]) -> None:
        self._form, self._stop = form, stop
        self._failure: OSError | None = None
        self._started_at = timestamp()
        self._session_id: str | None = None
        self._early_notices: list[Json] = []
        self._message_count = 0
        self._failure_kind = "failed"
        self._usage = Usage()
        self._reply: AssistantMessage | None = None
        self._is_in_step = self._is_streaming = False

    def begin(self, session: Session, route: Route | None) -> None:
        self._session_id = session.id
        frame = {"schemaVersion": SCHEMA_VERSION, "mode": "main", "id": session.id}
        frame |= {"timestamp": self._started_at, "cwd": str(session.workspace)}
        frame |= {"target": route.target, "model": route.model} if route else {}
        self._emit("session", **frame, clioCoderVersion=__version__)
        if self._form == "terminal":
            self._print({"type": "turn_start", "startedAt": self._started_at})
        for notice in self._early_notices:
            self._emit("notice", **notice)

    def notice(self, text: str, level: str) -> None:
        if self._session_id:
            self._emit("notice", level=level, message=text)
        else:
            self._early_notices.append({"level": level, "message": text})

    def follow(self, event: SessionEvent) -> None:
        match event:
            case TurnStarted():
                self._emit("agent_start")
            case Delta():
                self._start_reply()
                self._emit(f"{event.kind}_delta", contentIndex=event.index, delta=event.text)
            case ToolStarted(call=call):
                via = {"via": "gateway"} if event.via_gateway else {}
                self._emit(
                    "tool_execution_start",
                    toolCallId=call.id,
                    toolName=call.name,
                    args=call.arguments,
                    **via,
                )
            case Recorded(entry=UserMessage() | AssistantMessage() | ToolMessage() as message):
                self._on_message(message)
            case TurnEnded():
                self._end_step()
                self._usage = event.outcome.usage
                if event.outcome.ending == "checks_failed":
                    self._failure_kind = "checks_failed"
                self._emit("agent_end", messageCount=self._message_count, usage=_usage(self._usage))

    def finish(self, exit_code: int, error: str, answer: str) -> None:
        frame: Json = {"startedAt": self._started_at, "endedAt": timestamp(), "exitCode": exit_code}
        frame["outcome"] = OUTCOMES.get(exit_code, self._failure_kind)
        frame |= {"error": error} if exit_code else {}
        if self._form == "result":
            frame |= {"sessionId": self._session_id, "usage": _usage(self._usage)}
        if self._form != "full":
            frame["text"] = answer
        self._print({"type": "turn_end" if self._form == "terminal" else "run_end", **frame})
        if self._failure:
            raise self._failure

    def _on_message(self, message: UserMessage | AssistantMessage | ToolMessage) -> None:
        self._message_count += 1
        match message:
            case UserMessage():
                self._start_step()
                whole = {"role": "user", "content": [{"type": "text", "text": message.text}]}
                self._emit("message_start", message=whole)
                self._emit("message_end", message=whole)
            case AssistantMessage():
                self._start_reply()
                self._emit("message_end", message=_reply(message, with_text=False))
                self._reply, self._is_streaming = message, False
            case ToolMessage(result=result):
                details = {**result.details, "status": message.status}
                details |= {"rule": message.rule} if message.rule else {}
                self._emit(
                    "tool_execution_end",
                    toolCallId=message.call_id,
                    toolName=message.name,
                    result={"content": [{"type": "text", "text": result.text}], "details": details},
                    isError=result.is_error,
                )

    def _start_step(self) -> None:
        """A step, which the stream calls a turn, is one reply with the results of its calls."""
        self._end_step()
        if not self._is_in_step:
            self._is_in_step = True
            self._emit("turn_start")

    def _end_step(self) -> None:
        if self._reply:
            self._emit("turn_end", message=_reply(self._reply, with_text=True))
            self._reply, self._is_in_step = None, False

    def _start_reply(self) -> None:
        if not self._is_streaming:
            self._start_step()
            self._is_streaming = True
            self._emit("message_start", message={"role": "assistant", "content": []})

    def _emit(self, kind: str, **fields: object) -> None:
        if self._form == "full" or (self._form == "terminal" and kind in IN_TERMINAL_FORM):
            self._print({"type": kind, **fields})

    def _print(self, frame: Json) -> None:
        try:
            # In ASCII, so that no reader splits a line at U+2028 and no terminal obeys one.
            print(json.dumps(frame, default=str), flush=True)
        except OSError as error:
            # Whoever started the run has gone or can't follow it, so it must not work on.
            self._failure = error
            self._stop()


def _reply(message: AssistantMessage, *, with_text: bool) -> Json:
    def block(part: Text | Thinking | ToolCall) -> Json:
        if isinstance(part, ToolCall):
            return {
                "type": "toolCall",
                "id": part.id,
                "name": part.name,
                "arguments": part.arguments,
            }
        kind = "text" if isinstance(part, Text) else "thinking"
        streamed = {"type": kind, "streamed": True, f"{kind}Length": len(part.text)}
        return streamed | ({kind: part.text} if with_text and kind == "text" else {})

    content = [block(part) for part in message.blocks]
    about = {"model": message.model, "stopReason": message.stop, "usage": _usage(message.usage)}
    return {"role": "assistant", "content": content, **about}


def _usage(usage: Usage) -> Json:
    return {
        "input": usage.input,
        "output": usage.output,
        "cacheRead": usage.cache_read,
        "cacheWrite": usage.cache_write,
        "reasoning": usage.reasoning,
        "totalTokens": usage.total,
        "costUsd": usage.cost_usd,
        "apiCalls": usage.api_calls,
        "measured": usage.measured,
    }


class Reporter:
    """Listens to a run's events. Progress goes to standard error, and the result to output."""

    def __init__(self, bus: Bus, form: Format, stop: Callable[[], None]) -> None:
        """`stop` is called if the frames can no longer be written."""
        self.answer = ""
        self.effects = Effects()
        self._stream = None if form == "text" else JsonStream(form, stop)
        self._session_id: str | None = None
        self._actions: dict[str, Action] = {}
        self._last_progress: object = None
        bus.listen(SessionEvent, self._on_event)
        bus.listen(Progress, self._on_progress)
        bus.listen(Fault, self._on_fault)

    def begin(self, session: Session, route: Route | None) -> None:
        self._session_id = session.id
        remark(f"clio-coder run: session {session.id}")
        if self._stream:
            self._stream.begin(session, route)
        if ignored := [key.key for key in session.settings.ignored]:
            names = one_line(", ".join(ignored), 120)
            self.notice(f"Ignored settings: {names}. See: clio-coder config inspect", "info")

    def finish(self, exit_code: int, error: str) -> None:
        if self._stream:
            self._stream.finish(exit_code, error, self.answer)
        elif self.answer and sys.stdout.isatty():
            say(self.answer)
        elif self.answer:
            # A pipe gets the answer exactly, and whoever shows it must make it harmless.
            print(self.answer, flush=True)

    async def _on_event(self, event: SessionEvent) -> None:
        is_own = event.session_id == self._session_id
        match event:
            case Notice():
                self.notice(event.text, event.level)
            case Retrying():
                self.notice(
                    f"{event.cause} Trying again in {event.delay_seconds:.0f} s.", "warning"
                )
            case Compacting(state="done") if is_own:
                self.notice("Compacted the conversation.", "info")
            case Waiting() if event.seconds >= WAITING_EVERY_SECONDS:
                step = event.seconds // WAITING_EVERY_SECONDS
                self._progress(step, f"Waiting for the model: {event.seconds:.0f} s")
            case ToolStarted(call=call, footprint=footprint):
                self._actions[call.id] = footprint.action if footprint else "unknown"
                summary = one_line(f"{call.name} {footprint.summary if footprint else ''}", 120)
                remark(f"{'  ' if is_own else '    '}{summary}")
            case Recorded(entry=ToolMessage() as message):
                self._on_result(message, is_own)
        if self._stream and is_own:
            self._stream.follow(event)

    def _on_result(self, message: ToolMessage, is_own: bool) -> None:
        action = self._actions.pop(message.call_id, "unknown")
        if message.status == "blocked":
            self.notice(one_line(message.result.text.partition("\n")[0], 400), "warning")
        if is_own:
            self.effects.count(action, message)

    async def _on_progress(self, event: Progress) -> None:
        if event.total:
            step = (event.done or 0) * PROGRESS_STEPS // event.total
            self._progress((event.label, step), f"{event.label}: {step * 100 // PROGRESS_STEPS}%")
        else:
            self._progress(event.label, event.label)

    async def _on_fault(self, event: Fault) -> None:
        self.notice(f"{event.plugin}: {event.detail}", "error")

    def _progress(self, step: object, text: str) -> None:
        if step != self._last_progress:
            self._last_progress = step
            remark(text)

    def notice(self, text: str, level: str) -> None:
        remark(f"clio-coder run: {text}")
        if self._stream:
            self._stream.notice(text, level)
