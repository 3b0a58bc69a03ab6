"""The `mcp` commands, which list, test and trust servers, and sign in to them."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clio_coder.builtin_plugins.common import console
from clio_coder.builtin_plugins.common.console import AsJson
from clio_coder.builtin_plugins.common.fs import display_path, resolved
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.mcp import service
from clio_coder.builtin_plugins.mcp.connection import local_name
from clio_coder.builtin_plugins.mcp.declarations import ActionClass, ServerConfig, expanded
from clio_coder.builtin_plugins.mcp.trust import Approval, Approvals, digest_of, named_files
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.settings import LoadSettings, Settings

Id = Annotated[str, Argument(metavar="ID", help="The server's id.")]


async def _server_set(bus: Bus) -> service.ServerSet:
    workspace = resolved(Path.cwd())
    confinement = Confinement(await bus.request(LoadSettings(workspace)), workspace)
    return await service.find_server_set(bus, confinement)


async def list_servers(bus: Bus, as_json: AsJson = False) -> int:
    """List the MCP servers of this folder, starting none. Exit 1 if an entry can't be used."""
    server_set = await _server_set(bus)
    rows = [service.row_of(connection) for connection in server_set.connections.values()]
    if as_json:
        console.say_json({"servers": rows, "problems": server_set.problems})
    elif rows:
        console.say_table([service.COLUMNS, *(row.cells() for row in rows)])
    elif not server_set.problems:
        console.say(service.NONE_DECLARED)
    for problem in server_set.problems:
        console.remark(problem)
    return 1 if server_set.problems else 0


async def try_server(bus: Bus, server_id: Id, as_json: AsJson = False) -> None:
    """Start a server, list its tools and stop it. No tool is called."""
    connection = (await _server_set(bus)).named(server_id)
    await connection.start()
    await connection.stop()
    server = connection.server
    rows = [
        (local_name(server, tool.name), server.class_of(tool.name), tool.description)
        for tool in connection.tools or ()
    ]
    if as_json:
        tools = [dict(zip(("name", "actionClass", "description"), r, strict=True)) for r in rows]
        console.say_json({"id": server.id, "tools": tools, "dropped": connection.dropped})
        return
    console.say(f"{server.id} answers, with {counted(len(rows), 'tool')}.")
    console.say_table([(name, action, one_line(text, 70)) for name, action, text in rows])
    for tool in connection.dropped:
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
    connection = (await _server_set(bus)).named(server_id)
    server, settings = connection.server, connection.confinement.settings
    if not server.needs_trust:
        raise UserError(f"{server.id} is your own and needs no trust. Edit it in {server.source}.")
    folders, secrets = (
        tuple(os.path.abspath(os.path.expanduser(name)) for name in given or ())
        for given in (writable, secret)
    )
    digest = digest_of(server, settings.project_root)
    approval = Approval(digest, action_class, network, folders, secrets, unsandboxed)
    console.say(_review(server, settings.project_root, approval))
    if console.is_interactive() and not yes and not await console.confirm("Trust it?"):
        raise UserError(f"Did not trust {server.id}.")
    Approvals(settings).record(server, approval)
    console.say(f"Trusted {server.id}. In a running session, use /mcp reload.")


async def untrust(bus: Bus, server_id: Id) -> None:
    """Withdraw the approval of a server."""
    connection = (await _server_set(bus)).named(server_id)
    if not connection.server.needs_trust:
        raise UserError(f"{server_id} is your own. Remove it from {connection.server.source}.")
    Approvals(connection.confinement.settings).record(connection.server, None)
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
    connection = (await _server_set(bus)).named(server_id)
    if not connection.server.launch.url:
        raise UserError(f"{server_id} is a program on this computer, so it has no sign-in.")
    if connection.obstacle:
        raise UserError(connection.obstacle)
    await console.require_extra("mcp", "mcp")
    return connection.confinement.settings, expanded(connection.server).url


def _review(server: ServerConfig, root: Path, approval: Approval) -> str:
    launch = server.launch
    facts = [
        ("declared in", server.source),
        ("contacts", launch.url),
        ("runs", launch.command and shlex.join([launch.command, *launch.args])),
        ("in", launch.cwd),
        *(("variable", f"{name}={value}") for name, value in launch.env.items()),
        *(("header", f"{name}: {value}") for name, value in launch.headers.items()),
        *(("pinned file", display_path(path, root)) for path in named_files(server, root)),
        ("class", approval.action_class),
        *(("may write", folder) for folder in approval.writable),
        *(("may read", secret) for secret in approval.secrets),
    ]
    lines = [f"  {label:<12}{one_line(fact, len(fact))}" for label, fact in facts if fact]
    if launch.command and approval.unsandboxed:
        lines.append("It runs with your permissions, unless your safety settings contain it.")
    return "\n".join([server.id, *lines])
