"""`clio-coder run`: its options, its input, and one run from session to exit code."""

import math
import os
import select
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import trio
from msgspec.structs import replace
from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import (
    as_message,
    ask,
    check_names,
    check_one_session,
    chosen_target,
    is_interactive,
    is_slash_command,
    latest_session,
    remark,
    response_text,
    run_slash_command,
    tool_list,
)
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.text import decoded
from clio_coder.builtin_plugins.headless.reporter import Format, Reporter
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe, root_cause
from clio_coder.schemas.agent import Prompt, TurnOutcome
from clio_coder.schemas.checks import CheckWork
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import AdoptOffer, FindOffers, NoModel, Offer, ResolveRoute, Route
from clio_coder.schemas.sessions import (
    Authority,
    ChangeSession,
    CloseSession,
    ModelChoice,
    OpenSession,
    Session,
    ThinkingLevel,
)
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.tools import ListTools

MAX_BYTES = 8 << 20
FIRST_BYTE_SECONDS = 3
IDLE_SECONDS = 60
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


async def read_piped(*, is_needed: bool) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    handle, data = sys.stdin.fileno(), bytearray()
    while len(data) <= MAX_BYTES:
        seconds = math.inf if is_needed else IDLE_SECONDS if data else FIRST_BYTE_SECONDS
        if not await _is_readable(handle, seconds):
            remark(f"clio-coder run: standard input was silent for {seconds} s. Going on.")
            break
        if not (chunk := _read(handle)):
            break
        data += chunk
    else:
        raise UsageError(
            f"The piped input is over {MAX_BYTES >> 20} MiB. Name a file in the task instead."
        )
    return decoded(bytes(data)).strip()


async def _is_readable(handle: int, seconds: float) -> bool:
    # Files and /dev/null are always ready, and epoll refuses them.
    if select.select([handle], [], [], 0)[0]:
        return True
    with trio.move_on_after(seconds):
        await trio.lowlevel.wait_readable(handle)
        return True
    return False


def _read(handle: int) -> bytes:
    try:
        return os.read(handle, 1 << 16)
    except OSError:
        # nohup leaves a standard input that can only be written.
        return b""


class RunFailed(UserError):
    def __init__(self, exit_code: int, message: str) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class RunOptions(NamedTuple):
    task: str
    open_session: OpenSession
    continues: bool
    takes_first_offer: bool
    timeout: float | None
    fails_on_noop: bool
    output: Path | None
    must_pass: str


class HeadlessRun:
    """One run: it opens a session, sends the task, and reports how that ended."""

    def __init__(self, bus: Bus, options: RunOptions, form: Format) -> None:
        self._bus, self._options = bus, options
        self._scope = trio.move_on_after(options.timeout or math.inf)
        self._reporter = Reporter(bus, form, self._scope.cancel)
        self._session: Session | None = None

    async def run(self) -> int:
        code, error = TIMED_OUT, f"Stopped at the timeout of {self._options.timeout or 0:g} s."
        try:
            with self._scope:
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
        task = self._options.task.strip()
        piped = await read_piped(is_needed=not task)
        if not (task or piped):
            raise UsageError(
                'There is no task. Give one, as in: clio-coder run "fix the failing test"'
            )
        open_session = self._options.open_session
        if self._options.continues:
            latest = await latest_session(self._bus, open_session.workspace)
            open_session = replace(open_session, resume=latest)
        session = self._session = await self._bus.request(open_session)
        prompt = Prompt(session.id, as_message(task), piped) if task else Prompt(session.id, piped)
        if is_slash_command(task):
            self._reporter.begin(session, None)
            if not (submit := await self._run_command(session, task)):
                return 0, ""
            prompt = Prompt(session.id, task, f"{submit}\n\n{piped}".strip())
        else:
            self._reporter.begin(session, await self._route(session))
            await self._apply_options(session)
        outcome = await self._bus.request(replace(prompt, must_pass=self._options.must_pass))
        await self._bus.caught_up()
        self._set_answer(outcome.text)
        return self._exit_status(outcome)

    async def _route(self, session: Session) -> Route:
        # The agent asks for the limits, once it knows how large its request is.
        request = ResolveRoute(session.settings, session.choice, request_tokens=0)
        with suppress(NoModel):
            return await self._bus.request(request)
        takes_first = self._options.takes_first_offer
        await _set_up_first_model(self._bus, session.settings, takes_first=takes_first)
        session = await self._bus.request(ChangeSession(session.id, reload_settings=True))
        return await self._bus.request(replace(request, settings=session.settings))

    async def _apply_options(self, session: Session) -> None:
        if self._options.open_session.choice != ModelChoice():
            # Or else `--continue` would take a local conversation to the default provider.
            await self._bus.request(ChangeSession(session.id, choice=session.choice))
        if wanted := session.authority.tools:
            tools = await self._bus.request(ListTools(session))
            if unknown := wanted - {*tools.on_demand, *(spec.name for spec in tools.direct)}:
                names = ", ".join(sorted(unknown))
                self._reporter.notice(f"--allow-tools: this run has no {names}.", "warning")

    async def _run_command(self, session: Session, line: str) -> str | None:
        """Run a slash command, and return the text that it wants sent to the model, if any."""
        response = await run_slash_command(self._bus, session, line)
        if not response.submit:
            self._set_answer(response_text(response))
        return response.submit

    def _set_answer(self, answer: str) -> None:
        self._reporter.answer = answer
        if self._options.output and answer:
            write_atomically(self._options.output, f"{answer}\n".encode())

    def _exit_status(self, outcome: TurnOutcome) -> tuple[int, str]:
        if outcome.ending != "done":
            return EXIT_CODES[outcome.ending], outcome.error or "The run was interrupted."
        effects = self._reporter.effects
        if effects.blocking_rule and not effects.has_written:
            what = "No file was edited" if effects.has_acted else "Nothing was changed"
            return 1, f"{what} (noop): a call was blocked by rule {effects.blocking_rule}."
        if self._options.fails_on_noop and not effects.has_acted:
            return 1, "Nothing was changed (noop), and --fail-on-noop was given."
        return 0, ""


async def _set_up_first_model(bus: Bus, settings: Settings, *, takes_first: bool) -> None:
    """Get a user who has set nothing up to a working model, with their consent."""
    offers = await bus.request(FindOffers(settings))
    if not offers:
        raise UsageError("No model is set up, and none was found. Run: clio-coder configure")
    offer = offers[0] if takes_first else await _choose_offer(offers)
    await bus.request(AdoptOffer(offer))
    remark(f"clio-coder run: using {offer.label}. To change that, run: clio-coder configure")


async def _choose_offer(offers: list[Offer]) -> Offer:
    if not is_interactive():
        # Even a server on this machine may be another user's, and it would see the project.
        raise UsageError(
            f"No model is set up. On offer: {'; '.join(offer.label for offer in offers)}. "
            "Add --yes to take the first or --local for the built-in one, or run: "
            "clio-coder configure"
        )
    numbered = {str(number): offer for number, offer in enumerate(offers, 1)}
    remark("No model is set up. You can use:")
    for number, offer in numbered.items():
        remark(f"  {number}. {offer.label}")
    answer = await ask("Which one? Anything else stops here.", "1")
    if answer not in numbered:
        raise UsageError("No model was chosen. To set one up, run: clio-coder configure")
    return numbered[answer]


async def run(
    bus: Bus,
    task: Annotated[list[str] | None, Argument(help="The task. @file attaches a file.")] = None,
    cwd: Annotated[Path, Option(help="The folder to work in.")] = Path(),
    target: Annotated[str | None, Option(help="The target to use.")] = None,
    model: Annotated[str | None, Option(help="A model, or target/model.")] = None,
    local: Annotated[bool, Option("--local", help="Use the built-in local model.")] = False,
    yes: Annotated[
        bool, Option("--yes", help="With no model set up, take the first found.")
    ] = False,
    thinking: Annotated[ThinkingLevel | None, Option(help="How long the model reasons.")] = None,
    autonomy: Annotated[Literal["default", "yolo"], Option(help="How much is asked.")] = "default",
    allow: Annotated[
        list[str] | None, Option(help="A command's leading words; it skips the judge.")
    ] = None,
    read_only: Annotated[bool, Option("--read-only", help="Change nothing.")] = False,
    turn_mode: Annotated[
        Literal["answer", "proposal", "change"], Option(help="All but change are read-only.")
    ] = "change",
    allow_tools: Annotated[str | None, Option(help="The only tools to offer: a,b or none.")] = None,
    no_delegate: Annotated[bool, Option("--no-delegate", help="Start no workers.")] = False,
    session: Annotated[str | None, Option(help="Go on with this session.")] = None,
    continues: Annotated[
        bool, Option("--continue", help="Go on with this folder's last session.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print a stream of JSON lines.")] = False,
    json_events: Annotated[
        Literal["full", "terminal"] | None, Option(help="Which JSON lines to print.")
    ] = None,
    output_format: Annotated[
        Literal["text", "json", "stream-json"], Option(help="json is the last line alone.")
    ] = "text",
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also save the answer here.")
    ] = None,
    seconds: Annotated[
        float | None, Option("--timeout", min=0.001, help="Stop after so many seconds.")
    ] = None,
    max_cost_usd: Annotated[float | None, Option(min=0, help="Stop at this cost.")] = None,
    fail_on_noop: Annotated[
        bool, Option("--fail-on-noop", help="Fail if the agent only read.")
    ] = False,
    verify: Annotated[
        str | None, Option(metavar="COMMAND", help="Go on until this command passes.")
    ] = None,
    temperature: Annotated[float | None, Option(min=0, help="For sampling.")] = None,
    top_p: Annotated[float | None, Option(min=0, max=1, help="For sampling.")] = None,
    top_k: Annotated[int | None, Option(min=0, help="For sampling.")] = None,
    min_p: Annotated[float | None, Option(min=0, max=1, help="For sampling.")] = None,
    max_context_tokens: Annotated[int | None, Option(min=1024, help="Use no more context.")] = None,
    agent: Annotated[str | None, Option(hidden=True)] = None,
    answers: Annotated[str | None, Option(hidden=True)] = None,
) -> int:
    """Do one task and print the answer. Piped input is the task, or comes with it."""
    check_one_session(session, continues=continues)
    check_names(session=session, target=target, model=model)
    numbers = filter(None, (seconds, max_cost_usd, temperature, top_p, min_p))
    if not all(map(math.isfinite, numbers)):
        raise UsageError("An option was given nan or inf. Give it a number, or leave it out.")
    for flag, value in (("--agent", agent), ("--answers", answers)):
        if value is not None:
            remark(f"clio-coder run: {flag} is not supported, and is ignored.")
    if verify is not None and not (verify.strip() and bus.serves(CheckWork)):
        raise UsageError('--verify needs the verify plugin and a command, such as "make test".')
    authority = Authority(
        read_only=read_only or turn_mode != "change",
        tools=tool_list(allow_tools),
        denied_tools=frozenset({"dispatch"} if no_delegate else ()),
        allowed_commands=tuple(allow or ()),
        max_cost_usd=max_cost_usd,
    )
    sampling = (temperature, top_p, top_k, min_p, max_context_tokens)
    choice = ModelChoice(chosen_target(target, local=local), model, thinking, *sampling)
    open_session = OpenSession(cwd, session, autonomy=autonomy, authority=authority, choice=choice)
    formats: dict[str, Format] = {"text": "text", "json": "result", "stream-json": "full"}
    form = json_events or ("full" if as_json else formats[output_format])
    options = RunOptions(
        task=" ".join(task or ()),
        open_session=open_session,
        continues=continues,
        takes_first_offer=yes,
        timeout=seconds,
        fails_on_noop=fail_on_noop,
        output=output,
        must_pass=verify or "",
    )
    return await HeadlessRun(bus, options, form).run()
