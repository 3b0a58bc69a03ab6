"""`/extensions dev`: reviews a package from its author's folder, and loads it for one session."""

from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.paths import spelled
from clio_coder.builtin_plugins.extensions.catalog import DRAFTS_FOLDER
from clio_coder.builtin_plugins.extensions.checking import read_checked
from clio_coder.builtin_plugins.extensions.review import confinement_line, review
from clio_coder.builtin_plugins.extensions.suite import Suite
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.digest import tree_digest
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.views import Act, Box, Button, Buttons, Label, Node, Response, View


async def offer(bus: Bus, suite: Suite, named: str) -> Response:
    session = suite.session
    folder = spelled(session.workspace, named) if named else _only_draft(session.workspace)
    package = suite.reviewed = await trio.to_thread.run_sync(read_checked, folder)
    name = package.manifest.id
    running = suite.loaded.get(name)
    warnings = list(package.warnings)
    if running and running.entry.scope != "session":
        warnings.append(f"In this session it takes the place of the installed {name}.")
    # The button names the bytes that were shown, and those are what will run.
    load = Button(tree_digest(package.nodes), "Load for this session", "l")
    parts: tuple[Node, ...] = (
        Label(review(package, running.package if running else None)),
        *(Label(warning, tone="warning") for warning in warnings),
        Label(await confinement_line(bus, session.settings, session.workspace), dim=True),
        Buttons((Button("close", "Close", primary=True), load)),
    )
    return Response(view=View(bus.name, "draft", Box(parts, gap=1), f"Try {name}", slot="panel"))


async def decide(suite: Suite, act: Act) -> Response:
    package, suite.reviewed = suite.reviewed, None
    if act.action == "close":
        return Response()
    if package is None or act.action != tree_digest(package.nodes):
        raise UserError("Loaded nothing, as that review is out of date. Use /extensions dev again.")
    return Response("\n".join(await suite.try_out(package)))


def _only_draft(workspace: Path) -> Path:
    found = [path for path in (workspace / DRAFTS_FOLDER).glob("[!.]*") if path.is_dir()]
    if len(found) != 1:
        raise UsageError(
            f"{DRAFTS_FOLDER} has {len(found)} packages. Name one: /extensions dev FOLDER"
        )
    return found[0]
