"""Offers each session the skills and prompts of its workspace."""

import re
from bisect import bisect
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import trio

from clio_coder.builtin_plugins.common.fs import SHARED_FOLDERS, spelled
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.skills.contract import (
    EXTRA_SKILL,
    NO_SKILLS,
    WITH_CONTENT,
    UseSkill,
)
from clio_coder.builtin_plugins.skills.packages import Package, Packages, find_packages
from clio_coder.builtin_plugins.skills.pages import (
    Page,
    PageCollection,
    Place,
    files_in,
    loose_places,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import hooks
from clio_coder.schemas.agent import PromptSection, TurnEnded
from clio_coder.schemas.bus import Refuse
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.library import ContentPackage
from clio_coder.schemas.plugins import Manifest
from clio_coder.schemas.sessions import Session, SessionClosed
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.tools import AdmitCall, Tool
from clio_coder.schemas.views import Response, RunSlashCommand, SlashCommand

INDEX_BYTES = 8000
"""The most that skills add to the system prompt."""
LEAD = "Skills. When one fits the task, load it with the skill tool and follow it:"
SHORTEST_DESCRIPTION, LONGEST_DESCRIPTION = 30, 1024
MAX_FOUND = 20
TOOL = "skill"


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
    lines = [f"- {page.name}: {one_line(page.description)}" for page in found[:MAX_FOUND]]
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


class Library(NamedTuple):
    packages: Packages
    content: PageCollection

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
    content = await trio.to_thread.run_sync(PageCollection, [*named, *places], settings.directories)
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


class Offering:
    _bus: Bus

    def __init__(self) -> None:
        self.libraries: dict[str, Library] = {}
        self._in_use: dict[str, list[Page]] = {}
        """The skills that each session has loaded in its present turn."""
        self._is_asking_others = False

    @hookimpl
    def manifest(self) -> Manifest:
        return Manifest("Skills and prompts", WITH_CONTENT)

    @hookimpl
    def connect(self, bus: Bus) -> None:
        self._bus = bus
        bus.handle(UseSkill, self._load)
        bus.handle(RunSlashCommand, self._expand)
        bus.guard(AdmitCall, "hooks", self._check_call)
        bus.listen(TurnEnded, self._end_turn)
        bus.listen(SessionClosed, self._forget)

    @hookimpl
    def tools(self, session: Session) -> list[Tool]:
        return [Tool(TOOL, UseSkill)] if self._for_model(session) else []

    @hookimpl
    def prompt_sections(self, session: Session) -> list[PromptSection]:
        allowed, denied = session.authority.tools, session.authority.denied_tools
        may_load = TOOL not in denied and (allowed is None or TOOL in allowed)
        pages = self._for_model(session) if may_load else []
        return [PromptSection("skills", index(pages))] if pages else []

    @hookimpl
    def slash_commands(self, session: Session) -> list[SlashCommand]:
        library = self.libraries.get(session.id)
        if self._is_asking_others or not (library and library.content.prompts):
            return []
        taken = self.taken_names(session)
        prompts = (page for page in library.content.prompts.values() if page.name not in taken)
        return [SlashCommand(p.name, one_line(p.description, 80), p.hint) for p in prompts]

    def taken_names(self, session: Session) -> set[str]:
        """Return the commands of built-ins and extensions, to all of which a prompt gives way."""
        self._is_asking_others = True
        try:
            offered = self._bus.gather(hooks.slash_commands, session=session)
        finally:
            self._is_asking_others = False
        return {command.name.split()[0] for _, command in offered if not command.yields}

    async def use(self, session: Session, arguments: str) -> Response:
        name, task = [*arguments.split(maxsplit=1), "", ""][:2]
        skills = self.libraries[session.id].content.skills
        if name not in skills:
            lead = f"There is no skill {one_line(name, 80)!r}." if name else "Name a skill."
            raise UsageError(f"{lead} /skills lists them.")
        await self._note_use(session, skills[name])
        return Response(submit=instructions(skills[name], task))

    async def _check_call(self, gate: AdmitCall) -> Refuse | None:
        # What a skill rules out for the agent, the agent can't hand to a worker.
        bound, tool = (gate.session.id, gate.session.parent_id or ""), gate.call.name
        if self._in_use.keys() & bound:
            await self._bus.caught_up()
        for page in (page for name in bound for page in self._in_use.get(name, ())):
            if any(fnmatchcase(tool.lower(), pattern) for pattern in page.denied_tools):
                reason = f"The skill {page.name} rules out {tool} for the rest of this turn."
                return Refuse("skill-authority", reason)
        return None

    async def _end_turn(self, event: TurnEnded) -> None:
        self._in_use.pop(event.session_id, None)

    async def _forget(self, event: SessionClosed) -> None:
        self._in_use.pop(event.session_id, None)
        self.libraries.pop(event.session_id, None)

    def _for_model(self, session: Session) -> list[Page]:
        library = self.libraries.get(session.id)
        return [p for p in library.content.skills.values() if p.is_for_model] if library else []

    async def _note_use(self, session: Session, page: Page) -> None:
        # The end of the turn before must have been heard, or it would wipe this out.
        await self._bus.caught_up()
        self._in_use.setdefault(session.id, []).append(page)

    async def _load(self, request: UseSkill) -> ToolResult:
        session = request.call.session
        pages = self._for_model(session)
        if not (page := next((p for p in pages if p.name == request.name.strip()), None)):
            return ToolResult(search(pages, request.name))
        await self._note_use(session, page)
        return ToolResult(instructions(page))

    async def _expand(self, request: RunSlashCommand) -> Response:
        page = self.libraries[request.session.id].content.prompts[request.name]
        if not (text := filled(page, request.arguments)):
            raise UserError(f"Sent nothing, as {page.path} is empty.")
        return Response(submit=text)
