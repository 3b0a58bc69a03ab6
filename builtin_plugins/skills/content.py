"""Skills, prompts and playbooks: their files, their folders, and reading them."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.secrets import is_secret
from clio_coder.builtin_plugins.common.text import counted, decoded, one_line, read_front_matter
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER, SHARED_FOLDERS, find_upwards
from clio_coder.schemas import reader
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import Document, FileError, load_bytes
from clio_coder.schemas.settings import Directories, Settings

Kind = Literal["skill", "prompt", "playbook"]
KINDS: tuple[Kind, ...] = ("skill", "prompt", "playbook")
SHARED: dict[str, Kind] = {
    f"{folder}/{name}": kind
    for folder in SHARED_FOLDERS
    for name, kind in (("skills", KINDS[0]), ("commands", KINDS[1]), ("prompts", KINDS[1]))
}
MAX_NAME_LENGTH = 64
MAX_FRONT_MATTER = 32_000
_NAME = re.compile(r"\w[\w:.-]*")
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
MAX_IN_A_FOLDER = 1000
MAX_FOLDERS = 5000
MAX_DEPTH = 4
MAX_TOTAL_BYTES = 32 << 20


class Location(NamedTuple):
    """A folder or file to read content of one kind from."""

    kind: Kind
    path: Path
    origin: str
    boundary: Path | None = None
    """For content that others wrote: the folder that no link may lead out of."""
    package: str = ""


def own_locations(settings: Settings, workspace: Path) -> list[Location]:
    """Return the user's folders and then the project's, so that a clone can't take a name."""
    root, config = settings.project_root, settings.directories.config
    own = [Location(kind, config / f"{kind}s", "user") for kind in KINDS]
    own += [Location(kind, Path.home() / name, "user") for name, kind in SHARED.items()]
    names = {f"{PROJECT_FOLDER}/{kind}s": kind for kind in KINDS} | SHARED
    projects = [(kind, find_upwards(name, root, workspace)) for name, kind in names.items()]
    return [
        *(location for location in own if os.path.exists(location.path)),
        *(Location(kind, path, "project", root) for kind, path in projects if path),
    ]


class FrontMatter(Data, rename="kebab"):
    name: Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] | None = None
    description: Annotated[str, Meta(max_length=1024)] | None = None
    argument_hint: Any = None
    disallowed_tools: str | list[str] | None = None
    disable_model_invocation: bool = False


class Item(Data):
    """One skill, prompt or playbook."""

    kind: Kind
    name: str
    description: str
    body: str
    path: Path
    origin: str
    hint: str = ""
    denied_tools: frozenset[str] = frozenset()
    is_for_model: bool = True

    @property
    def label(self) -> str:
        return f"/{self.name}" if self.kind == "prompt" else self.name


def read_item(path: Path, name: str, location: Location, directories: Directories) -> Item:
    """`name` is the one that the file's path gives it. A skill may state another."""
    if location.boundary:
        _check_stays_inside(path, location.boundary, directories)
    text = decoded(load_bytes(resolved(path))).replace("\r", "\n")
    head, body = _split(text, path)
    front = head.convert(FrontMatter) if head.value is not None else FrontMatter()
    if location.kind == "skill" and not (front.description or "").strip():
        raise head.at("description").error("is needed, to say when the skill applies")
    name = (front.name or name) if location.kind == "skill" else name
    if not _NAME.fullmatch(name) or len(name) > MAX_NAME_LENGTH:
        rule = f"up to {MAX_NAME_LENGTH} letters, digits, - . and _"
        raise FileError(str(path), f"its name {one_line(name, 80)!r} must be {rule}")
    hint = front.argument_hint or ""
    return Item(
        location.kind,
        f"{location.package}:{name}" if location.package and location.kind == "prompt" else name,
        one_line(front.description or body.partition("\n")[0].lstrip("# "), 1024),
        body.replace("${pluginRoot}", str(location.boundary)) if location.package else body,
        path,
        location.origin,
        one_line(f"[{', '.join(map(str, hint))}]" if isinstance(hint, list) else str(hint), 80),
        _tool_patterns(front.disallowed_tools or ""),
        not front.disable_model_invocation,
    )


def _tool_patterns(given: str | list[str]) -> frozenset[str]:
    """Read `Bash(git:*), Write` as the whole tools: ruling out too much is the safe mistake."""
    text = given if isinstance(given, str) else " ".join(given)
    return frozenset(re.findall(r"[\w*.-]+", re.sub(r"\([^()]*\)", "", text).lower()))


def _check_stays_inside(path: Path, boundary: Path, directories: Directories) -> None:
    """What others wrote must not be able to put a file of the user's in the prompt."""
    target = resolved(path)
    is_plain = is_under(target, [resolved(boundary)]) and target.suffix.lower() == ".md"
    if not is_plain or is_secret(path, directories):
        raise FileError(str(path), f"links to something other than Markdown inside {boundary}")


def _split(text: str, path: Path) -> tuple[Document, str]:
    if not (opening := _OPENING.match(text)):
        return Document(str(path), None), text.strip()
    if not (closing := _CLOSING.search(text, opening.end())):
        raise FileError(str(path), "its front matter has no closing --- line")
    head, first_line = text[opening.end() : closing.start()], opening[0].count("\n") + 1
    if len(head) > MAX_FRONT_MATTER:
        raise FileError(str(path), f"its front matter is over {MAX_FRONT_MATTER:,} characters")
    return read_front_matter(head, path, first_line), text[closing.end() :].strip()


class Content:
    """The content at some locations. Of items with one name, the first wins."""

    def __init__(self, locations: Iterable[Location], directories: Directories) -> None:
        self.skills: dict[str, Item] = {}
        """Playbooks too, which are used in the same way."""
        self.prompts: dict[str, Item] = {}
        self.problems: list[str] = []
        size = 0
        for location in locations:
            found = list(islice(files_in(location), MAX_IN_A_FOLDER + 1))
            if len(found) > MAX_IN_A_FOLDER:
                self.problems.append(f"{location.path}: read only the first {MAX_IN_A_FOLDER:,}.")
            for path, name in found[:MAX_IN_A_FOLDER]:
                if size > MAX_TOTAL_BYTES:
                    self.problems.append(f"Stopped at {path}: over {MAX_TOTAL_BYTES >> 20} MiB.")
                    return
                try:
                    size += min(path.stat().st_size, reader.MAX_BYTES)
                    self._add(read_item(path, name, location, directories))
                except FileNotFoundError:
                    self.problems.append(f"{path} is a link that leads nowhere.")
                except (UserError, OSError) as error:
                    self.problems.append(str(error))

    @property
    def items(self) -> list[Item]:
        return [*self.skills.values(), *self.prompts.values()]

    @property
    def summary(self) -> str:
        kinds = [item.kind for item in self.items]
        return ", ".join(counted(kinds.count(kind), kind) for kind in KINDS)

    def _add(self, item: Item) -> None:
        first = (self.prompts if item.kind == "prompt" else self.skills).setdefault(item.name, item)
        if first is not item and first.origin != "--skill" and first.body != item.body:
            self.problems.append(f"{item.path} is not used: {first.path} has the same name.")


def files_in(location: Location) -> Iterator[tuple[Path, str]]:
    """Yield each file at a location, with the name that its path gives it."""
    if location.path.is_file():
        is_folders = location.path.name.lower() == "skill.md"
        yield location.path, location.path.parent.name if is_folders else location.path.stem
        return
    for top, folders, names in islice(os.walk(location.path, followlinks=True), MAX_FOLDERS):
        folder = Path(top)
        below = folder.relative_to(location.path).parts
        folders[:] = sorted(f for f in folders if f[0] != "." and len(below) < MAX_DEPTH)
        if location.boundary and not is_under(resolved(folder), [resolved(location.boundary)]):
            # Reading refuses this, and so says why the folder is left out.
            folders.clear()
            yield folder, folder.name
        elif location.kind != "skill":
            for name in sorted(n for n in names if n[0] != "." and n.lower().endswith(".md")):
                yield folder / name, ":".join([*below, name[:-3]])
        elif main := min((n for n in names if n.lower() == "skill.md"), default=None):
            folders.clear()
            yield folder / main, folder.name
