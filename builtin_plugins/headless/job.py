"""One headless run, from opening its session to its exit code."""

import math
from pathlib import Path
from typing import NamedTuple

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.options import latest_session
from clio_coder.builtin_plugins.common.slash import as_message, is_slash_command, run_slash_command
from clio_coder.builtin_plugins.headless.piped import read_piped
from clio_coder.builtin_plugins.headless.reporter import Format, Reporter
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe, root_cause
from clio_coder.schemas.agent import Prompt, TurnOutcome
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import NoModel, ResolveRoute, Route
from clio_coder.schemas.sessions import (
    ChangeSession,
    CloseSession,
    ModelChoice,
    OpenSession,
    Session,
)
from clio_coder.schemas.tools import ListTools

EXIT_CODES = {
    "done": 0,
    "failed": 1,
    "checks_failed": 1,
    "interrupted": 1,
    "halted": 3,
    "cost_limit": 4,
    "call_limit": 4,
}
TIMED_OUT = 124
FLUSH_SECONDS = 2


class RunFailed(UserError):
    def __init__(self, exit_code: int, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Plan(NamedTuple):
    task: str
    opening: OpenSession
    continues: bool
    takes_first_offer: bool
    timeout: float | None
    fails_on_noop: bool
    output: Path | None
    must_pass: str


class Job:
    def __init__(self, bus: Bus, plan: Plan, form: Format) -> None:
        self._bus, self._plan = bus, plan
        self._working = trio.move_on_after(plan.timeout or math.inf)
        self._reporter = Reporter(bus, form, self._working.cancel)
        self._session: Session | None = None

    async def run(self) -> int:
        code, error = TIMED_OUT, f"Stopped at the timeout of {self._plan.timeout or 0:g} s."
        try:
            with self._working:
                code, error = await self._work()
        except Exception as failure:
            code, error = getattr(root_cause(failure), "exit_code", 1), describe(failure)
        finally:
            if self._bus.stop_signal:
                code, error = 128 + self._bus.stop_signal, "Stopped."
            with trio.move_on_after(FLUSH_SECONDS, shield=True):
                await self._bus.caught_up()
            if self._session:
                await self._bus.request(CloseSession(self._session.id))
            self._reporter.finish(code, error)
        if code:
            raise RunFailed(code, error)
        return 0

    async def _work(self) -> tuple[int, str]:
        task = self._plan.task.strip()
        piped = await read_piped(is_needed=not task)
        if not (task or piped):
            raise UsageError(
                'There is no task. Give one, as in: clio-coder run "fix the failing test"'
            )
        session = self._session = await self._bus.request(await self._opening())
        prompt = Prompt(session.id, as_message(task), piped) if task else Prompt(session.id, piped)
        if is_slash_command(task):
            self._reporter.begin(session, None)
            if not (submit := await self._run_command(session, task)):
                return 0, ""
            prompt = Prompt(session.id, task, f"{submit}\n\n{piped}".strip())
        else:
            self._reporter.begin(session, await self._route(session))
            await self._apply_options(session)
        outcome = await self._bus.request(replace(prompt, must_pass=self._plan.must_pass))
        await self._bus.caught_up()
        self._deliver(outcome.text)
        return self._verdict(outcome)

    async def _opening(self) -> OpenSession:
        opening = self._plan.opening
        if not self._plan.continues:
            return opening
        return replace(opening, resume=await latest_session(self._bus, opening.workspace))

    async def _route(self, session: Session) -> Route:
        try:
            return await self._bus.request(_name_route(session))
        except NoModel:
            from clio_coder.builtin_plugins.headless.first_model import adopt_a_model

        await adopt_a_model(self._bus, session.settings, takes_first=self._plan.takes_first_offer)
        session = await self._bus.request(ChangeSession(session.id, reload_settings=True))
        return await self._bus.request(_name_route(session))

    async def _apply_options(self, session: Session) -> None:
        if self._plan.opening.choice != ModelChoice():
            # Or else `--continue` would take a local conversation to the default provider.
            await self._bus.request(ChangeSession(session.id, choice=session.choice))
        if wanted := session.authority.tools:
            tools = await self._bus.request(ListTools(session))
            if unknown := wanted - {*tools.on_demand, *(spec.name for spec in tools.direct)}:
                names = ", ".join(sorted(unknown))
                self._reporter.notice(f"--allow-tools: this run has no {names}.", "warning")

    async def _run_command(self, session: Session, line: str) -> str | None:
        """Run a slash command, and return the text that it wants sent to the model, if any."""
        from clio_coder.builtin_plugins.common.view_text import response_text

        response = await run_slash_command(self._bus, session, line)
        if not response.submit:
            self._deliver(response_text(response))
        return response.submit

    def _deliver(self, answer: str) -> None:
        self._reporter.answer = answer
        if self._plan.output and answer:
            write_atomically(self._plan.output, f"{answer}\n".encode())

    def _verdict(self, outcome: TurnOutcome) -> tuple[int, str]:
        if outcome.ending != "done":
            return EXIT_CODES[outcome.ending], outcome.error or "The run was interrupted."
        effects = self._reporter.effects
        if effects.open_block and not effects.has_written:
            what = "No file was edited" if effects.has_acted else "Nothing was changed"
            return 1, f"{what} (noop): a call was blocked by rule {effects.open_block}."
        if self._plan.fails_on_noop and not effects.has_acted:
            return 1, "Nothing was changed (noop), and --fail-on-noop was given."
        return 0, ""


def _name_route(session: Session) -> ResolveRoute:
    """The agent asks for the limits, once it knows how large its request is."""
    return ResolveRoute(session.settings, session.choice, request_tokens=0)
