"""All the content that one workspace has."""

from pathlib import Path
from typing import NamedTuple

import trio

from clio_coder.builtin_plugins.common.paths import spelled
from clio_coder.builtin_plugins.skills.collection import Collection, files_in
from clio_coder.builtin_plugins.skills.contract import EXTRA_SKILL, NO_SKILLS
from clio_coder.builtin_plugins.skills.packages import Package, Packages, find_packages
from clio_coder.builtin_plugins.skills.places import Place, loose_places
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.library import ContentPackage
from clio_coder.schemas.settings import Settings


class Library(NamedTuple):
    packages: Packages
    content: Collection

    @property
    def problems(self) -> list[str]:
        return [*self.packages.problems, *self.content.problems]


async def read_library(bus: Bus, settings: Settings, workspace: Path) -> Library:
    packages = await find_packages(bus, settings, workspace)
    places = loose_places(settings, workspace)
    places += [place for package in packages.active for place in package.places]
    if NO_SKILLS.names[0] in bus.flags:
        places = [place for place in places if place.kind == "prompt"]
    named = [_named_place(name) for name in bus.flags.get(EXTRA_SKILL.names[0], ())]
    content = await trio.to_thread.run_sync(Collection, [*named, *places], settings.directories)
    return Library(packages, content)


def _named_place(name: str) -> Place:
    # A flag is typed in the process's folder, whatever the session's.
    place = Place("skill", spelled(Path.cwd(), name), EXTRA_SKILL.names[0])
    if next(files_in(place), None) is None:
        raise UsageError(f"--skill {name}: there is no SKILL.md in or below that path.")
    return place


def described(package: Package) -> ContentPackage:
    places = (place for place in package.places if place.kind == "prompt")
    prompts = tuple(name for place in places for _, name in files_in(place))
    return ContentPackage(package.name, package.folder, package.digest, prompts)
