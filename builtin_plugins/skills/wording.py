"""What the model is told of skills and prompts."""

import re
from bisect import bisect
from collections.abc import Sequence

from clio_coder.builtin_plugins.common.paths import SHARED_FOLDERS
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.skills.pages import Page

INDEX_BYTES = 8000
"""The most that skills add to the system prompt."""
LEAD = "Skills. When one fits the task, load it with the skill tool and follow it:"
SHORTEST_DESCRIPTION, LONGEST_DESCRIPTION = 30, 1024
MOST_FOUND = 20


def index(pages: Sequence[Page]) -> str:
    """List the skills within the cap: descriptions are shortened first, then skills left out."""
    widths = range(SHORTEST_DESCRIPTION, LONGEST_DESCRIPTION + 1)
    fitting = bisect(widths, INDEX_BYTES, key=lambda width: _size(pages, len(pages), width))
    if fitting:
        return _index(pages, len(pages), widths[fitting - 1])
    count = bisect(range(1, len(pages)), INDEX_BYTES, key=lambda n: _size(pages, n, widths[0]))
    return _index(pages, count, widths[0])


def _size(pages: Sequence[Page], count: int, width: int) -> int:
    return len(_index(pages, count, width).encode())


def _index(pages: Sequence[Page], count: int, width: int) -> str:
    lines = [f"- {page.name}: {one_line(page.description, width)}" for page in pages[:count]]
    more = [f"The tool finds {len(pages) - count} more."] if pages[count:] else []
    return "\n".join([LEAD, *lines, *more])


def search(pages: Sequence[Page], query: str) -> str:
    words = re.findall(r"[^\W_]+", query.lower())

    def score(page: Page) -> int:
        return sum(2 * (w in page.name.lower()) + (w in page.description.lower()) for w in words)

    found = sorted(filter(score, pages), key=score, reverse=True) or pages
    lines = [f"- {page.name}: {one_line(page.description)}" for page in found[:MOST_FOUND]]
    return "\n".join([f"No skill has the name {one_line(query, 80)!r}. The nearest:", *lines])


def instructions(page: Page, task: str = "") -> str:
    lead = f"The {page.kind} {page.name}. Its relative paths start at {page.path.parent}."
    return f"{lead}\n\n{filled(page, task or '(the task at hand)')}"


def filled(page: Page, arguments: str) -> str:
    """In other agents' commands `$1` is the first word too, unless they count from `$0`."""
    words = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', arguments)]
    is_shared = page.kind == "prompt" and not set(SHARED_FOLDERS).isdisjoint(page.path.parts)
    numbered = enumerate(words * is_shared, 0 if "$0" in page.body else 1)
    values = {"$ARGUMENTS": arguments, **{f"${number}": word for number, word in numbered}}
    return re.sub(r"\$ARGUMENTS|\$\d\b", lambda found: values.get(found[0], found[0]), page.body)
