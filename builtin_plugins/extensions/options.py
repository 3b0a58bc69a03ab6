"""What the `extensions` commands have in common."""

from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from clio_coder.builtin_plugins.common.paths import is_under, resolved
from clio_coder.builtin_plugins.extensions.catalog import Catalog, Scope, read_catalog
from clio_coder.builtin_plugins.extensions.shelf import Shelf
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.settings import LoadSettings, Settings

User = Annotated[bool, Option("--user", help="Your own extensions, for every project.")]
Project = Annotated[bool, Option("--project", help="This project's extensions.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Folder = Annotated[Path, Argument(help="The package's folder.")]
Name = Annotated[str, Argument(metavar="ID")]


class Here(NamedTuple):
    workspace: Path
    settings: Settings
    catalog: Catalog

    def shelf_to_change(self, scope: Scope) -> Shelf:
        shelf, root = self.catalog.shelves[scope], resolved(self.settings.project_root)
        paths = (shelf.folder, shelf.state_file, shelf.folder / ".state.json.lock")
        if scope == "project" and not all(is_under(resolved(path), [root]) for path in paths):
            raise UserError(f"Changed nothing: a link in {shelf.folder} leads out of the project.")
        return shelf


async def look_around(bus: Bus) -> Here:
    workspace = Path.cwd()
    settings = await bus.request(LoadSettings(workspace))
    return Here(workspace, settings, await read_catalog(bus, settings, workspace))


def chosen_scope(user: bool, project: bool) -> Scope | None:
    if user and project:
        raise UsageError("Give --user or --project, not both.")
    return "user" if user else "project" if project else None
