"""The library as `/skills`, `/library` and `doctor` show it."""

from collections.abc import Collection, Sequence

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.skills.library import Library
from clio_coder.builtin_plugins.skills.pages import Page
from clio_coder.builtin_plugins.skills.places import KINDS
from clio_coder.schemas.doctor import Finding
from clio_coder.schemas.views import Box, Label, Node, Table

PACKAGE_COLUMNS = ("plugin", "version", "scope", "state")
PAGE_COLUMNS = ("name", "kind", "from", "description")
NO_SKILLS = "There are no skills. Add skills/NAME/SKILL.md to the config folder or .clio-coder."
NO_PACKAGES = "No plugin package is installed. To add one: clio-coder library install FOLDER"


def tally(pages: Sequence[Page]) -> str:
    return ", ".join(counted(sum(page.kind == kind for page in pages), kind) for kind in KINDS)


def package_rows(library: Library) -> tuple[tuple[str, ...], ...]:
    return tuple((p.name, p.version, p.scope, p.state) for p in library.packages.all)


def page_rows(pages: Collection[Page]) -> tuple[tuple[str, ...], ...]:
    return tuple(
        ("/" * (p.kind == "prompt") + p.name, p.kind, p.origin, one_line(p.description, 80))
        for p in pages
    )


def skills_view(library: Library) -> Node:
    rows = page_rows(library.content.skills.values())
    return _with_problems([Table(PAGE_COLUMNS, rows) if rows else Label(NO_SKILLS)], library, ())


def library_view(library: Library, taken: Collection[str]) -> Node:
    packages, prompts = package_rows(library), page_rows(library.content.prompts.values())
    parts: list[Node] = [Table(PACKAGE_COLUMNS, packages) if packages else Label(NO_PACKAGES)]
    parts += [Table(PAGE_COLUMNS, prompts)] if prompts else []
    return _with_problems([*parts, Label(tally(library.content.pages))], library, taken)


def _with_problems(parts: list[Node], library: Library, taken: Collection[str]) -> Node:
    shadowed = (
        f"{page.path} is not used: another command is /{name}."
        for name, page in library.content.prompts.items()
        if name in taken
    )
    return Box((*parts, *(Label(text, tone="warning") for text in (*library.problems, *shadowed))))


def findings(library: Library) -> list[Finding]:
    pages = library.content.pages
    found = [Finding("WARN", "library", one_line(text, 500)) for text in library.problems]
    return [*found, Finding("OK" if pages else "INFO", "library", tally(pages), dull=not pages)]
