"""The `extensions` commands, and the options and context that they share."""

import sys
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.text import escape_controls
from clio_coder.builtin_plugins.extensions.catalog import (
    Catalog,
    CatalogEntry,
    InstallStore,
    Scope,
    read_catalog,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.settings import LoadSettings, Settings

User = Annotated[bool, Option("--user", help="Your own extensions, for every project.")]
Project = Annotated[bool, Option("--project", help="This project's extensions.")]
Folder = Annotated[Path, Argument(help="The package's folder.")]
Python = Annotated[Path | None, Option(metavar="PATH", help="The Python environment to run it in.")]
Name = Annotated[str, Argument(metavar="ID")]


class Context(NamedTuple):
    """The folder that a command runs in, with its settings and extensions."""

    workspace: Path
    settings: Settings
    catalog: Catalog

    @property
    def confinement(self) -> Confinement:
        return Confinement(self.settings, self.workspace)

    def store_to_change(self, scope: Scope) -> InstallStore:
        store, root = self.catalog.stores[scope], resolved(self.settings.project_root)
        is_inside = all(is_under(resolved(p), [root]) for p in (store.folder, store.state_file))
        if scope == "project" and not is_inside:
            raise UserError(f"Changed nothing: a link in {store.folder} leads out of the project.")
        return store

    def copies(self, name: str, scope: Scope | None = None) -> list[CatalogEntry]:
        """Return the user's copy and then the project's, as far as they exist."""
        found = [e for e in self.catalog.entries if e.id == name and scope in (None, e.scope)]
        if not found:
            where = f" for the {scope}" if scope else ""
            raise UserError(
                f"No extension {name} is installed{where}. See: clio-coder extensions list"
            )
        return found

    def in_effect(self, name: str) -> CatalogEntry:
        copies = self.copies(name)
        return next((entry for entry in copies if entry.state == "eligible"), copies[-1])


async def load_context(bus: Bus) -> Context:
    workspace = Path.cwd()
    settings = await bus.request(LoadSettings(workspace))
    return Context(workspace, settings, await read_catalog(bus, settings, workspace))


def chosen_scope(user: bool, project: bool) -> Scope | None:
    if user and project:
        raise UsageError("Give --user or --project, not both.")
    return "user" if user else "project" if project else None


def show_log(text: str) -> None:
    print(escape_controls(text), end="", file=sys.stderr)
