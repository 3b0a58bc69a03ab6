"""What the `extensions` commands have in common."""

import sys
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from clio_coder.builtin_plugins.common.paths import is_under, resolved
from clio_coder.builtin_plugins.common.text import harmless
from clio_coder.builtin_plugins.extensions.catalog import Catalog, Entry, Scope, read_catalog
from clio_coder.builtin_plugins.extensions.shelf import Shelf
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.settings import LoadSettings, Settings

User = Annotated[bool, Option("--user", help="Your own extensions, for every project.")]
Project = Annotated[bool, Option("--project", help="This project's extensions.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Folder = Annotated[Path, Argument(help="The package's folder.")]
Python = Annotated[Path | None, Option(metavar="PATH", help="The Python environment to run it in.")]
Name = Annotated[str, Argument(metavar="ID")]


class Here(NamedTuple):
    workspace: Path
    settings: Settings
    catalog: Catalog

    def shelf_to_change(self, scope: Scope) -> Shelf:
        shelf, root = self.catalog.shelves[scope], resolved(self.settings.project_root)
        paths = (shelf.folder, shelf.state_file)
        if scope == "project" and not all(is_under(resolved(path), [root]) for path in paths):
            raise UserError(f"Changed nothing: a link in {shelf.folder} leads out of the project.")
        return shelf

    def copies(self, name: str, scope: Scope | None = None) -> list[Entry]:
        """Return the user's copy and then the project's, as far as they exist."""
        found = [e for e in self.catalog.entries if e.id == name and scope in (None, e.scope)]
        if not found:
            where = f" for the {scope}" if scope else ""
            raise UserError(
                f"No extension {name} is installed{where}. See: clio-coder extensions list"
            )
        return found

    def in_effect(self, name: str) -> Entry:
        copies = self.copies(name)
        return next((entry for entry in copies if entry.state == "eligible"), copies[-1])


async def look_around(bus: Bus) -> Here:
    workspace = Path.cwd()
    settings = await bus.request(LoadSettings(workspace))
    return Here(workspace, settings, await read_catalog(bus, settings, workspace))


def chosen_scope(user: bool, project: bool) -> Scope | None:
    if user and project:
        raise UsageError("Give --user or --project, not both.")
    return "user" if user else "project" if project else None


def show_log(text: str) -> None:
    print(harmless(text), end="", file=sys.stderr)
