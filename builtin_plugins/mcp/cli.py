"""`clio-coder mcp`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clio_coder.builtin_plugins.common import console
from clio_coder.builtin_plugins.common.console import require_extra
from clio_coder.builtin_plugins.common.fs import resolved, shown
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.mcp.connection import local_name
from clio_coder.builtin_plugins.mcp.declarations import ActionClass, ServerConfig
from clio_coder.builtin_plugins.mcp.service import (
    COLUMNS,
    NONE_DECLARED,
    ServerSet,
    find_server_set,
    row_of,
)
from clio_coder.builtin_plugins.mcp.trust import (
    Approval,
    Approvals,
    digest_of,
    expanded,
    named_files,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.settings import LoadSettings, Settings

Id = Annotated[str, Argument(metavar="ID", help="The server's id.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


async def _server_set(bus: Bus) -> ServerSet:
    workspace = resolved(Path.cwd())
    place = Confinement(await bus.request(LoadSettings(workspace)), workspace)
    return await find_server_set(bus, place)


async def list_servers(bus: Bus, as_json: AsJson = False) -> int:
    """List the MCP servers of this folder, starting none. Exit 1 if an entry can't be used."""
    server_set = await _server_set(bus)
    rows = [row_of(link) for link in server_set.links.values()]
    if as_json:
        console.say_json({"servers": rows, "problems": server_set.problems})
    elif rows:
        console.say_table([COLUMNS, *(row.cells() for row in rows)])
    elif not server_set.problems:
        console.say(NONE_DECLARED)
    for problem in server_set.problems:
        console.remark(problem)
    return int(bool(server_set.problems))


async def try_server(bus: Bus, server_id: Id, as_json: AsJson = False) -> None:
    """Start a server, list its tools and stop it. No tool is called."""
    link = (await _server_set(bus)).named(server_id)
    await link.start()
    await link.stop()
    server = link.server
    rows = [
        (local_name(server, tool.name), server.class_of(tool.name), tool.description)
        for tool in link.tools or ()
    ]
    if as_json:
        tools = [dict(zip(("name", "actionClass", "description"), r, strict=True)) for r in rows]
        console.say_json({"id": server.id, "tools": tools, "dropped": link.dropped})
        return
    console.say(f"{server.id} answers, with {counted(len(rows), 'tool')}.")
    console.say_table([(name, action, one_line(text, 70)) for name, action, text in rows])
    for tool in link.dropped:
        console.remark(f"Left out {tool}.")


async def trust(
    bus: Bus,
    server_id: Id,
    action_class: Annotated[
        ActionClass, Option(help="The class of its tools. Only `read` runs with no review.")
    ] = "unknown",
    network: Annotated[
        bool | None,
        Option("--network/--no-network", help="It goes online, or is to be sandboxed offline."),
    ] = None,
    writable: Annotated[
        list[str] | None, Option(help="A further folder that it may write.")
    ] = None,
    secret: Annotated[list[str] | None, Option(help="A hidden file that it may read.")] = None,
    unsandboxed: Annotated[
        bool, Option("--unsandboxed", help="Run it with all your access.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Don't ask on a terminal.")] = False,
) -> None:
    """Approve a project's or a plugin's server, until its entry or a file that it names changes."""
    link = (await _server_set(bus)).named(server_id)
    server, settings = link.server, link.place.settings
    if not server.needs_trust:
        raise UserError(f"{server.id} is your own and needs no trust. Edit it in {server.source}.")
    paths = [
        tuple(os.path.abspath(os.path.expanduser(n)) for n in given or ())
        for given in (writable, secret)
    ]
    approval = Approval(
        digest_of(server, settings.project_root),
        action_class,
        network,
        paths[0],
        paths[1],
        unsandboxed,
    )
    console.say(_review(server, settings.project_root, approval))
    if console.is_interactive() and not yes and not await console.confirm("Trust it?"):
        raise UserError(f"Did not trust {server.id}.")
    Approvals(settings).record(server, approval)
    console.say(f"Trusted {server.id}. In a running session, use /mcp reload.")


async def untrust(bus: Bus, server_id: Id) -> None:
    """Withdraw the approval of a server."""
    link = (await _server_set(bus)).named(server_id)
    if not link.server.needs_trust:
        raise UserError(f"{server_id} is your own. Remove it from {link.server.source}.")
    Approvals(link.place.settings).record(link.server, None)
    console.say(f"{server_id} is not trusted. In a running session, use /mcp reload.")


async def login(bus: Bus, server_id: Id) -> None:
    """Sign in to an HTTP server with OAuth. It works over SSH too."""
    settings, address = await _address(bus, server_id)
    from clio_coder.builtin_plugins.mcp.transports import sign_in

    await sign_in(settings, address)
    console.say(f"Signed in to {server_id}. In a running session, use /mcp reload.")


async def logout(bus: Bus, server_id: Id) -> None:
    """Delete a server's tokens, and ask its issuer to revoke them."""
    settings, address = await _address(bus, server_id)
    from clio_coder.builtin_plugins.mcp.transports import stored_auth

    if not (auth := await stored_auth(settings, address)):
        raise UserError(f"You are not signed in to {server_id}.")
    await auth.delete_tokens()
    console.say(f"Signed out of {server_id}.")


async def _address(bus: Bus, server_id: str) -> tuple[Settings, str]:
    link = (await _server_set(bus)).named(server_id)
    if not link.server.launch.url:
        raise UserError(f"{server_id} is a program on this computer, so it has no sign-in.")
    if link.obstacle:
        raise UserError(link.obstacle)
    await require_extra("mcp", "mcp")
    return link.place.settings, expanded(link.server).url


def _review(server: ServerConfig, root: Path, approval: Approval) -> str:
    launch = server.launch
    facts = [
        ("declared in", server.source),
        ("contacts", launch.url),
        ("runs", launch.command and shlex.join([launch.command, *launch.args])),
        ("in", launch.cwd),
        *(("variable", f"{name}={value}") for name, value in launch.env.items()),
        *(("header", f"{name}: {value}") for name, value in launch.headers.items()),
        *(("pinned file", shown(path, root)) for path in named_files(server, root)),
        ("class", approval.action_class),
        *(("may write", folder) for folder in approval.writable),
        *(("may read", secret) for secret in approval.secrets),
    ]
    lines = [f"  {label:<12}{one_line(fact, len(fact))}" for label, fact in facts if fact]
    if launch.command and approval.unsandboxed:
        lines.append("It runs with your permissions, unless your safety settings contain it.")
    return "\n".join([server.id, *lines])
