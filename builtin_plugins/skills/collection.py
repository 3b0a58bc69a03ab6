"""Reads the folders of content into one collection."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from clio_coder.builtin_plugins.common.paths import is_under, resolved
from clio_coder.builtin_plugins.skills.pages import Page, read_page
from clio_coder.builtin_plugins.skills.places import Place
from clio_coder.schemas import reader
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import Directories

MOST_IN_A_FOLDER = 1000
MOST_FOLDERS = 5000
MOST_DEPTH = 4
MOST_BYTES = 32 << 20


class Collection:
    """Of pages with one name, the first stands."""

    def __init__(self, places: Iterable[Place], directories: Directories) -> None:
        self.skills: dict[str, Page] = {}
        """Playbooks too, which are used in the same way."""
        self.prompts: dict[str, Page] = {}
        self.problems: list[str] = []
        size = 0
        for place in places:
            found = list(islice(files_in(place), MOST_IN_A_FOLDER + 1))
            if found[MOST_IN_A_FOLDER:]:
                self.problems.append(f"{place.path}: read only the first {MOST_IN_A_FOLDER:,}.")
            for path, name in found[:MOST_IN_A_FOLDER]:
                if size > MOST_BYTES:
                    self.problems.append(f"Stopped at {path}: over {MOST_BYTES >> 20} MiB.")
                    return
                try:
                    size += min(path.stat().st_size, reader.MAX_BYTES)
                    self._add(read_page(path, name, place, directories))
                except FileNotFoundError:
                    self.problems.append(f"{path} is a link that leads nowhere.")
                except (UserError, OSError) as error:
                    self.problems.append(str(error))

    @property
    def pages(self) -> list[Page]:
        return [*self.skills.values(), *self.prompts.values()]

    def _add(self, page: Page) -> None:
        first = (self.prompts if page.kind == "prompt" else self.skills).setdefault(page.name, page)
        if first is not page and first.origin != "--skill" and first.body != page.body:
            self.problems.append(f"{page.path} is not used: {first.path} has the same name.")


def files_in(place: Place) -> Iterator[tuple[Path, str]]:
    """Yield each file of a place, with the name that its position gives it."""
    if place.path.is_file():
        is_folders = place.path.name.lower() == "skill.md"
        yield place.path, place.path.parent.name if is_folders else place.path.stem
        return
    for top, folders, names in islice(os.walk(place.path, followlinks=True), MOST_FOLDERS):
        folder = Path(top)
        below = folder.relative_to(place.path).parts
        folders[:] = sorted(f for f in folders if f[0] != "." and len(below) < MOST_DEPTH)
        if place.fence and not is_under(resolved(folder), [resolved(place.fence)]):
            # Reading refuses this, and so says why the folder is left out.
            folders.clear()
            yield folder, folder.name
        elif place.kind != "skill":
            for name in sorted(n for n in names if n[0] != "." and n.lower().endswith(".md")):
                yield folder / name, ":".join([*below, name[:-3]])
        elif main := min((n for n in names if n.lower() == "skill.md"), default=None):
            folders.clear()
            yield folder / main, folder.name
