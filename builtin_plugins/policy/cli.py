"""`clio-coder safety explain`."""

from pathlib import Path
from typing import Annotated

import typer

from clio_coder.builtin_plugins.common.console import AsJson, remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.conversation import is_split
from clio_coder.builtin_plugins.policy.context import CallContext, Findings
from clio_coder.builtin_plugins.policy.project import load_rules
from clio_coder.builtin_plugins.policy.routing import route
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.sandbox import DescribeSandbox, confinement_of
from clio_coder.schemas.sessions import Autonomy, Session
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.tools import Footprint


async def explain(
    bus: Bus,
    command: Annotated[str, typer.Argument(help="Shell text, in quotes.")],
    autonomy: Annotated[Autonomy, typer.Option(help="The level to assume.")] = "default",
    as_json: AsJson = False,
) -> None:
    """Show the route that a shell command would take in this folder, and why. Nothing runs."""
    if not command.strip():
        raise UsageError('The command is empty. Try: clio-coder safety explain "git push"')
    here = Path.cwd()
    settings = await bus.request(LoadSettings(here))
    session = Session("", here, settings.project_root, here, bus.name, settings, autonomy=autonomy)
    rules = await load_rules(bus, settings.project_root, here)
    if rules.warning:
        remark(rules.warning)
    containment = await bus.request(DescribeSandbox(confinement_of(session)))
    context = CallContext(session, containment, rules)
    found = route("bash", Footprint("execute", command=command, can_split=True), context)
    causes = [found.refusal] if found.refusal else list(found.asks)
    sandbox = None if found.unsandboxed or found.refusal else containment.backend
    rule = causes[0].rule if causes else _why_it_runs(found, sandbox, autonomy)
    deletes = [context.shown(path) for path in found.deletes]
    name = _route_name(found)
    if as_json:
        reasons = [{"rule": cause.rule, "reason": cause.reason} for cause in causes]
        facts = {"sandbox": sandbox, "snapshot": found.destructive, "deletes": deletes}
        say_json({"version": 1, "route": name, "rule": rule, "reasons": reasons} | facts)
        return
    rows = [("route", name), ("rule", rule), *(("why", cause.reason) for cause in causes)]
    if is_split(found.segments):
        places = {True: "outside", False: f"in {containment.backend}"}
        rows += [("runs", f"{places[one.unsandboxed]}: {one.command}") for one in found.segments]
    elif not found.refusal:
        rows.append(("runs", f"in the sandbox ({sandbox})" if sandbox else "outside any sandbox"))
    if found.destructive:
        rows.append(("snapshot", "taken first"))
    if deletes:
        rows.append(("removes", ", ".join(deletes)))
    say_table(rows)
    for note in found.notes:
        say(note)


def _route_name(found: Findings) -> str:
    if found.refusal:
        return "block"
    if any(ask.of == "user" for ask in found.asks):
        return "user"
    return "judge" if found.asks else "run"


def _why_it_runs(found: Findings, sandbox: str | None, autonomy: Autonomy) -> str:
    if found.destructive:
        return "snapshot-recoverable"
    if sandbox:
        return "contained"
    return "unconfined" if autonomy == "unconfined" else "recognized"
