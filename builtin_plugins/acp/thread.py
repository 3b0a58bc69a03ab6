"""One of the editor's conversations: its start, and one prompt at a time."""

from contextlib import suppress

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.acp import updates
from clio_coder.builtin_plugins.acp.follower import Follower
from clio_coder.builtin_plugins.acp.rpc import Peer
from clio_coder.builtin_plugins.common.slash import (
    as_message,
    is_slash_command,
    offered_commands,
    run_slash_command,
)
from clio_coder.builtin_plugins.common.view_text import response_text
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.sessions import (
    AutonomySettings,
    ChangeSession,
    CloseSession,
    GetSession,
    Session,
)

STOP_REASONS = {
    "refusal": "refusal",
    "length": "max_tokens",
    "interrupted": "cancelled",
    "call_limit": "max_turn_requests",
    "cost_limit": "max_turn_requests",
}
EDITORS_OWN = ("new", "clear", "resume")
"""Slash commands that switch conversations, which here only the editor can do."""


class Thread:
    def __init__(self, bus: Bus, peer: Peer, session: Session) -> None:
        self._bus, self._session = bus, session
        self.follower = Follower(bus, peer, session)
        self._ready, self._busy = trio.Event(), trio.Lock()
        self._beginning, self._work = trio.CancelScope(), trio.CancelScope()
        self._is_woken = False

    async def begin(self) -> None:
        """Do what had to wait until the editor knew of the session."""
        session = self._session
        try:
            await self.follower.release()
            offered = (command for _, command in offered_commands(self._bus, session).values())
            usable = [c for c in offered if " " not in c.name and c.name not in EDITORS_OWN]
            await self.follower.send(updates.commands(usable))
            if session.settings.of(AutonomySettings).autonomy == "yolo":
                with self._beginning:
                    await self._bus.request(ChangeSession(session.id, autonomy="yolo"))
        except Exception as error:
            await self.follower.send(updates.aside(describe(error)))
        finally:
            self._ready.set()

    def cancel(self) -> None:
        self._beginning.cancel()
        self._work.cancel()

    async def close(self) -> None:
        self.cancel()
        async with self._busy:
            await self._bus.request(CloseSession(self._session.id))

    async def wake(self, text: str) -> None:
        """Run a turn that the editor did not ask for. The user's next prompt ends it."""
        async with self._busy:
            self._is_woken = True
            try:
                with trio.CancelScope() as self._work, suppress(UserError):
                    await self._bus.request(Prompt(self._session.id, "", text))
            finally:
                self._is_woken = False

    async def prompt(self, prompt: Prompt) -> str:
        """Run a turn or a slash command, and return why it stopped."""
        if self._is_woken and is_slash_command(prompt.typed):
            if not (submit := await self._run_command(prompt.typed)):
                return "end_turn"
            prompt = replace(prompt, typed=f"\\{prompt.typed}", attached=submit)
        while self._is_woken:
            self._work.cancel()
            async with self._busy:
                pass
        if self._busy.locked():
            raise UsageError("The session is still at work. Wait for it, or cancel first.")
        self._work = trio.CancelScope()
        self._busy.acquire_nowait()
        try:
            with self._work:
                await self._ready.wait()
                return await self._run(prompt)
        except Exception as error:
            # The protocol wants this answer to a cancel, whatever went wrong in the stopping.
            if not self._work.cancel_called:
                raise
            await self.follower.send(updates.aside(describe(error)))
        finally:
            self._busy.release()
            # Every update of a turn must come before its answer.
            await self._bus.caught_up()
        return "cancelled"

    async def _run(self, prompt: Prompt) -> str:
        if not is_slash_command(prompt.typed):
            prompt = replace(prompt, typed=as_message(prompt.typed))
        elif submit := await self._run_command(prompt.typed):
            prompt = replace(prompt, attached=f"{submit}\n\n{prompt.attached}".strip())
        else:
            return "end_turn"
        outcome = await self._bus.request(prompt)
        await self._bus.caught_up()
        if outcome.ending == "failed" and not outcome.stop:
            # With no model set up this raises the error at which an editor offers to set one up.
            session = await self._bus.request(GetSession(self._session.id))
            await self._bus.request(ResolveRoute(session.settings, session.choice, passive=True))
            raise UserError(outcome.error)
        if outcome.error:
            await self.follower.send(updates.aside(outcome.error))
        return STOP_REASONS.get(outcome.stop or outcome.ending, "end_turn")

    async def _run_command(self, line: str) -> str | None:
        """Run a slash command, and return the text that it wants sent to the model, if any."""
        session = await self._bus.request(GetSession(self._session.id))
        response = await run_slash_command(self._bus, session, line)
        lines = [response_text(response), response.fill]
        if response.copy is not None:
            lines = ["An editor keeps its clipboard to itself, so copy this:", response.copy]
        if response.switch_to is not None:
            lines.append("To switch conversations, use the editor's own list of them.")
        if text := "\n".join(filter(None, lines)):
            await self.follower.send(updates.aside(text))
        return response.submit
