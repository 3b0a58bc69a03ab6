"""One skill, prompt or playbook: a Markdown file with front matter."""

import re
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from clio_coder.builtin_plugins.common.front_matter import read_front_matter
from clio_coder.builtin_plugins.common.paths import is_under, resolved
from clio_coder.builtin_plugins.common.secrets import is_secret
from clio_coder.builtin_plugins.common.text import decoded, one_line
from clio_coder.builtin_plugins.skills.places import Kind, Place
from clio_coder.schemas.bus import Data
from clio_coder.schemas.reader import Document, FileError, load_bytes
from clio_coder.schemas.settings import Directories

LONGEST_NAME = 64
LONGEST_FRONT_MATTER = 32_000
_NAME = re.compile(r"\w[\w:.-]*")
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)


class FrontMatter(Data, rename="kebab"):
    name: Annotated[str, Meta(max_length=LONGEST_NAME)] | None = None
    description: Annotated[str, Meta(max_length=1024)] | None = None
    argument_hint: Any = None
    disallowed_tools: str | list[str] | None = None
    disable_model_invocation: bool = False


class Page(Data):
    kind: Kind
    name: str
    description: str
    body: str
    path: Path
    origin: str
    hint: str = ""
    denied_tools: frozenset[str] = frozenset()
    is_for_model: bool = True


def read_page(path: Path, name: str, place: Place, directories: Directories) -> Page:
    """`name` is the one that the file's place gives it. A skill may state another."""
    if place.fence:
        _check_stays_inside(path, place.fence, directories)
    text = decoded(load_bytes(resolved(path))).replace("\r", "\n")
    head, body = _split(text, path)
    front = head.convert(FrontMatter) if head.value is not None else FrontMatter()
    if place.kind == "skill" and not (front.description or "").strip():
        raise head.at("description").error("is needed, to say when the skill applies")
    name = (front.name or name) if place.kind == "skill" else name
    if not _NAME.fullmatch(name) or len(name) > LONGEST_NAME:
        rule = f"up to {LONGEST_NAME} letters, digits, - . and _"
        raise FileError(str(path), f"its name {one_line(name, 80)!r} must be {rule}")
    hint = front.argument_hint or ""
    return Page(
        place.kind,
        f"{place.package}:{name}" if place.package and place.kind == "prompt" else name,
        one_line(front.description or body.partition("\n")[0].lstrip("# "), 1024),
        body.replace("${pluginRoot}", str(place.fence)) if place.package else body,
        path,
        place.origin,
        one_line(f"[{', '.join(map(str, hint))}]" if isinstance(hint, list) else str(hint), 80),
        _tool_patterns(front.disallowed_tools or ""),
        not front.disable_model_invocation,
    )


def _tool_patterns(given: str | list[str]) -> frozenset[str]:
    """Read `Bash(git:*), Write` as the whole tools: ruling out too much is the safe mistake."""
    text = given if isinstance(given, str) else " ".join(given)
    return frozenset(re.findall(r"[\w*.-]+", re.sub(r"\([^()]*\)", "", text).lower()))


def _check_stays_inside(path: Path, fence: Path, directories: Directories) -> None:
    """What others wrote must not be able to put a file of the user's in the prompt."""
    target = resolved(path)
    is_plain = is_under(target, [resolved(fence)]) and target.suffix.lower() == ".md"
    if not is_plain or is_secret(path, directories):
        raise FileError(str(path), f"links to something other than Markdown inside {fence}")


def _split(text: str, path: Path) -> tuple[Document, str]:
    if not (opening := _OPENING.match(text)):
        return Document(str(path), None), text.strip()
    if not (closing := _CLOSING.search(text, opening.end())):
        raise FileError(str(path), "its front matter has no closing --- line")
    head, first_line = text[opening.end() : closing.start()], opening[0].count("\n") + 1
    if len(head) > LONGEST_FRONT_MATTER:
        raise FileError(str(path), f"its front matter is over {LONGEST_FRONT_MATTER:,} characters")
    return read_front_matter(head, path, first_line), text[closing.end() :].strip()
