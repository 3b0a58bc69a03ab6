"""The options of `clio-coder run`."""

import math
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import remark
from clio_coder.builtin_plugins.common.options import (
    check_names,
    check_one_session,
    chosen_target,
    tool_list,
)
from clio_coder.builtin_plugins.headless.job import Job, Plan
from clio_coder.builtin_plugins.headless.reporter import Format
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import CheckWork
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.sessions import Authority, ModelChoice, OpenSession, ThinkingLevel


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
    go_on: Annotated[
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
    check_one_session(session, continues=go_on)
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
    opening = OpenSession(cwd, session, autonomy=autonomy, authority=authority, choice=choice)
    formats: dict[str, Format] = {"text": "text", "json": "result", "stream-json": "full"}
    form = json_events or ("full" if as_json else formats[output_format])
    plan = Plan(
        " ".join(task or ()), opening, go_on, yes, seconds, fail_on_noop, output, verify or ""
    )
    return await Job(bus, plan, form).run()
