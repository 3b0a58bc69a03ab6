"""`/extensions dev`: reviews a package from its author's folder, and loads it for one session."""

from functools import partial
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.paths import is_under, resolved, spelled
from clio_coder.builtin_plugins.extensions.catalog import DRAFTS_FOLDER, Entry
from clio_coder.builtin_plugins.extensions.checking import read_checked
from clio_coder.builtin_plugins.extensions.review import confinement_line, new_powers, review
from clio_coder.builtin_plugins.extensions.setup import setup_of
from clio_coder.builtin_plugins.extensions.suite import Suite
from clio_coder.extension_host.package import Package
from clio_coder.extension_host.watching import watch
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.digest import tree_digest
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sessions import Notice
from clio_coder.schemas.views import (
    Act,
    Box,
    Button,
    Buttons,
    Label,
    Node,
    Response,
    View,
    ViewShown,
)


class Drafts:
    """Saved changes load by themselves, for as long as they ask for no more than was approved."""

    def __init__(self, bus: Bus, suite: Suite) -> None:
        self.suite, self._bus = suite, bus
        self._reviewed: Package | None = None
        self._approved: dict[Path, Package] = {}
        self._seen: dict[Path, str] = {}
        """The digest of each folder's files as they were last loaded or offered."""

    async def offer(self, named: str) -> Response:
        workspace = self.suite.session.workspace
        folder = spelled(workspace, named) if named else _only_draft(workspace)
        return Response(
            view=await self._review(await trio.to_thread.run_sync(read_checked, folder))
        )

    async def decide(self, act: Act) -> Response:
        package, self._reviewed = self._reviewed, None
        if act.action == "close":
            return Response()
        if package is None or act.action != tree_digest(package.nodes):
            raise UserError(
                "Loaded nothing, as that review is out of date. Use /extensions dev again."
            )
        if package.folder not in self._approved:
            self._bus.spawn(partial(self._follow, package.folder))
        self._approved[package.folder], self._seen[package.folder] = package, act.action
        return Response("\n".join(await self.suite.try_out(package)))

    async def reload(self, *, is_asked_for: bool) -> Response:
        """Load what has changed in each folder, or return the review that it needs first."""
        lines, view = [], None
        for folder, approved in list(self._approved.items()):
            try:
                package = await trio.to_thread.run_sync(read_checked, folder)
            except (UserError, OSError) as error:
                lines.append(f"{approved.manifest.id} stays as it was. {error}")
                continue
            digest, running = (
                tree_digest(package.nodes),
                self.suite.loaded.get(approved.manifest.id),
            )
            is_replaced = running and running.entry.scope != "session"
            is_running = running and running.package.nodes == package.nodes
            if is_replaced or is_running or (digest == self._seen[folder] and not is_asked_for):
                continue
            self._seen[folder] = digest
            if package.manifest.id != approved.manifest.id or new_powers(package, approved):
                lines.append(f"{package.manifest.id} asks for more now, and waits for your review.")
                view = await self._review(package)
            elif not is_asked_for and self._exposes_a_secret(package):
                lines.append(
                    f"{package.manifest.id} has changed. It has a secret, and the agent can write "
                    "its folder, so look at the change, then /reload extensions."
                )
            else:
                lines += await self.suite.try_out(package)
        return Response("\n".join(lines), view)

    def _exposes_a_secret(self, package: Package) -> bool:
        entry = Entry(package.manifest.id, "session", "", package=package)
        session = self.suite.session
        writable = [session.project_root, *session.added_folders, *map(Path, ("/tmp", "/var/tmp"))]
        is_exposed = is_under(resolved(package.folder), map(resolved, writable))
        return is_exposed and bool(setup_of(session.settings, entry).secrets)

    async def _follow(self, folder: Path) -> None:
        session_id = self.suite.session.id

        async def changed(_: list[str]) -> None:
            response = await self.reload(is_asked_for=False)
            if response.text:
                self._bus.publish(Notice(session_id, response.text))
            if response.view:
                self._bus.publish(ViewShown(session_id, response.view))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch, folder, ["**"], changed)
            await self.suite.closed.wait()
            nursery.cancel_scope.cancel()

    async def _review(self, package: Package) -> View:
        session, name, self._reviewed = self.suite.session, package.manifest.id, package
        running, warnings = self.suite.loaded.get(name), list(package.warnings)
        if running and running.entry.scope != "session":
            warnings.append(f"In this session it takes the place of the installed {name}.")
        # The button names the bytes that were shown, and those are what will run.
        load = Button(tree_digest(package.nodes), "Load for this session", "l")
        confinement = await confinement_line(self._bus, session.settings, session.workspace)
        parts: tuple[Node, ...] = (
            Label(review(package, running.package if running else None)),
            *(Label(warning, tone="warning") for warning in warnings),
            Label(
                f"{confinement} What you save there loads too, unless it asks for more.", dim=True
            ),
            Buttons((Button("close", "Close", primary=True), load)),
        )
        return View(self._bus.name, "draft", Box(parts, gap=1), f"Try {name}", slot="panel")


def _only_draft(workspace: Path) -> Path:
    found = [path for path in (workspace / DRAFTS_FOLDER).glob("[!.]*") if path.is_dir()]
    if len(found) != 1:
        raise UsageError(
            f"{DRAFTS_FOLDER} has {len(found)} packages. Name one: /extensions dev FOLDER"
        )
    return found[0]
