"""Settings: how a plugin declares its keys, and what it gets back."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal, TypeVar, cast

from clio_coder.schemas.bus import Data, Request

Tighter = Literal["lower", "superset"] | tuple[object, ...]
"""What makes a value tighter: a lower limit (0 is none), more items, or a later place in a list."""


class Section(Data, rename="camel"):
    """Keys of `settings.yaml` with their types and defaults. Several sections may share a path."""

    path: ClassVar[str]
    guarded: ClassVar[bool] = False
    """Whether a project may set only the keys in `tightens`, and those only to tighter values."""
    tightens: ClassVar[Mapping[str, Tighter]] = {}
    pins_route: ClassVar[bool] = False
    """Whether its `target` and `model` name a route that no project may redirect, even by way of
    the chat route that it falls back on."""


AnySection = TypeVar("AnySection", bound=Section)


class Directories(Data):
    config: Path
    data: Path
    state: Path
    cache: Path


class IgnoredKey(Data):
    key: str
    file: str
    why: str


class Settings(Data):
    """Every layer merged and checked. A session keeps the settings that it opened with."""

    directories: Directories
    project_root: Path
    sections: Mapping[type[Section], Section]
    origins: Mapping[str, str] = {}
    """For each dotted key that is set, its layer: user, project, local or flags. A target's
    keys are named by its id, as in `targets.box.url`."""
    ignored: tuple[IgnoredKey, ...] = ()
    notices: tuple[str, ...] = ()
    """What the user should hear at the start of a session, such as an untrusted project file."""

    def of(self, section: type[AnySection]) -> AnySection:
        return cast(AnySection, self.sections[section])


class FindDirectories(Request[Directories]):
    """Works even when the settings files are broken."""


class LoadSettings(Request[Settings]):
    workspace: Path
    overrides: Mapping[str, object] = {}
    """Values by dotted key that beat every file, as flags do."""
    project_root: Path | None = None
    """Where project files come from, if not from the workspace's own project."""


class SaveSettings(Request[None]):
    """Change keys of the user's `settings.yaml`, keeping its comments and all other keys."""

    values: Mapping[str, object]
    """By dotted key; None removes one. `targets.box` is the item of `targets` whose id is box."""
    project_file: Path | None = None
    """To change in place of the user's."""


Surface = Literal["settings", "hooks", "safety", "extensions", "plugins"]


class Trust(Data):
    verdict: Literal["trusted", "untrusted", "changed", "absent"]
    digest: str
    paths: tuple[Path, ...]
    """The project files that the verdict is about."""
    approved: Mapping[Path, bytes] = {}
    """Their bytes as checked, if trusted. Parse these, for the files may have changed since."""
    earlier: Mapping[Path, bytes] = {}
    """For hooks and settings that have changed or gone: the bytes that were last approved."""
    packages: Mapping[str, tuple[str | None, str | None]] = {}
    """The digests of files and envelope of each listed package that is approved."""
    has_lapsed: bool = False
    """Whether a package that was approved is no longer listed as it was."""


class CheckTrust(Request[Trust]):
    project_root: Path
    surface: Surface
    workspace: Path | None = None
    """Where to start looking for the nearest `.clio-coder`, if below the project root."""


class GrantTrust(Request[None]):
    """Record the user's approval, or refuse if the surface no longer has this digest."""

    project_root: Path
    surface: Surface
    digest: str
    workspace: Path | None = None
