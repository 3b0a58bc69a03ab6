"""Offers each session the skills and prompts of its workspace, and answers the slash commands."""

import re
from bisect import bisect
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import trio

from clio_coder.builtin_plugins.common.fs import absolute_path
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.common.workspace import SHARED_FOLDERS
from clio_coder.builtin_plugins.skills.content import (
    Content,
    Item,
    Location,
    files_in,
    own_locations,
)
from clio_coder.builtin_plugins.skills.contract import (
    EXTRA_SKILL,
    NO_SKILLS,
    PART_ENVELOPE,
    UseSkill,
)
from clio_coder.builtin_plugins.skills.packages import Packages, find_packages
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import hooks
from clio_coder.schemas.agent import PromptSection, TurnEnded
from clio_coder.schemas.bus import Refuse
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Manifest
from clio_coder.schemas.sessions import Notice, Session, SessionClosed
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.tools import AdmitCall, Tool
from clio_coder.schemas.views import (
    Box,
    Label,
    Node,
    Response,
    RunSlashCommand,
    SlashCommand,
    Table,
    View,
)

INDEX_BYTES = 8000
"""The most that skills add to the system prompt."""
INDEX_HEADING = "Skills. When one fits the task, load it with the skill tool and follow it:"
MIN_DESCRIPTION, MAX_DESCRIPTION = 30, 1024
MAX_FOUND = 20
TOOL = "skill"
PACKAGE_COLUMNS = ("plugin", "version", "scope", "state")
ITEM_COLUMNS = ("name", "kind", "from", "description")
NONE_FOUND = "There are no skills. Add skills/NAME/SKILL.md to the config folder or .clio-coder."
NONE_INSTALLED = "No plugin package is installed. To add one: clio-coder library install FOLDER"
MAX_NOTICES = 3


def prompt_index(items: Sequence[Item]) -> str:
    """List the skills within the cap: descriptions are shortened first, then skills left out."""
    widths = range(MIN_DESCRIPTION, MAX_DESCRIPTION + 1)
    fitting = bisect(widths, INDEX_BYTES, key=lambda width: _size(items, len(items), width))
    if fitting:
        return _index(items, len(items), widths[fitting - 1])
    count = bisect(range(1, len(items)), INDEX_BYTES, key=lambda n: _size(items, n, widths[0]))
    return _index(items, count, widths[0])


def _size(items: Sequence[Item], count: int, width: int) -> int:
    return len(_index(items, count, width).encode())


def _index(items: Sequence[Item], count: int, width: int) -> str:
    lines = [f"- {item.name}: {one_line(item.description, width)}" for item in items[:count]]
    more = [f"The tool finds {len(items) - count} more."] if len(items) > count else []
    return "\n".join([INDEX_HEADING, *lines, *more])


def search(items: Sequence[Item], query: str) -> str:
    words = re.findall(r"[^\W_]+", query.lower())

    def score(item: Item) -> int:
        return sum(2 * (w in item.name.lower()) + (w in item.description.lower()) for w in words)

    found = sorted(filter(score, items), key=score, reverse=True) or items
    lines = [f"- {item.name}: {one_line(item.description)}" for item in found[:MAX_FOUND]]
    return "\n".join([f"No skill has the name {one_line(query, 80)!r}. The nearest:", *lines])


def instructions(item: Item, task: str = "") -> str:
    lead = f"The {item.kind} {item.name}. Its relative paths start at {item.path.parent}."
    return f"{lead}\n\n{filled(item, task or '(the task at hand)')}"


def filled(item: Item, arguments: str) -> str:
    """Fill in `$ARGUMENTS`, and in other agents' commands `$1`… (from `$0`, if they use that)."""
    words = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', arguments)]
    is_shared = item.kind == "prompt" and not set(SHARED_FOLDERS).isdisjoint(item.path.parts)
    numbered = enumerate(words if is_shared else [], 0 if "$0" in item.body else 1)
    values = {"$ARGUMENTS": arguments, **{f"${number}": word for number, word in numbered}}
    return re.sub(r"\$ARGUMENTS|\$\d\b", lambda found: values.get(found[0], found[0]), item.body)


class Library(NamedTuple):
    """The packages and the content of one workspace."""

    packages: Packages
    content: Content

    @property
    def problems(self) -> list[str]:
        return [*self.packages.problems, *self.content.problems]


async def read_library(bus: Bus, settings: Settings, workspace: Path) -> Library:
    packages = await find_packages(bus, settings, workspace)
    locations = own_locations(settings, workspace)
    locations += [location for package in packages.active for location in package.locations]
    if NO_SKILLS.names[0] in bus.flags:
        locations = [location for location in locations if location.kind == "prompt"]
    named = [_flag_location(name) for name in bus.flags.get(EXTRA_SKILL.names[0], ())]
    content = await trio.to_thread.run_sync(Content, [*named, *locations], settings.directories)
    return Library(packages, content)


def _flag_location(name: str) -> Location:
    # A flag is typed in the process's folder, whatever the session's.
    location = Location("skill", absolute_path(Path.cwd(), name), EXTRA_SKILL.names[0])
    if next(files_in(location), None) is None:
        raise UsageError(f"--skill {name}: there is no SKILL.md in or below that path.")
    return location


class ContentProvider:
    """The part of the plugin that gives sessions the skill tool, and their prompts as commands."""

    _bus: Bus

    def __init__(self) -> None:
        self.libraries: dict[str, Library] = {}
        self._in_use: dict[str, list[Item]] = {}
        """The skills that each session has loaded in its present turn."""
        self._is_gathering = False
        """Set while we ask all plugins for their commands, so as not to answer ourselves."""

    @hookimpl
    def manifest(self) -> Manifest:
        return Manifest("Skills and prompts", PART_ENVELOPE)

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
        items = self._for_model(session) if may_load else []
        return [PromptSection("skills", prompt_index(items))] if items else []

    @hookimpl
    def slash_commands(self, session: Session) -> list[SlashCommand]:
        library = self.libraries.get(session.id)
        if self._is_gathering or not (library and library.content.prompts):
            return []
        taken = self.taken_names(session)
        prompts = (item for item in library.content.prompts.values() if item.name not in taken)
        return [SlashCommand(p.name, one_line(p.description, 80), p.hint) for p in prompts]

    def taken_names(self, session: Session) -> set[str]:
        """Return the commands of built-ins and extensions, to all of which a prompt gives way."""
        self._is_gathering = True
        try:
            offered = self._bus.gather(hooks.slash_commands, session=session)
        finally:
            self._is_gathering = False
        return {command.name.split()[0] for _, command in offered if not command.yields}

    async def use(self, session: Session, arguments: str) -> Response:
        name, task = [*arguments.split(maxsplit=1), "", ""][:2]
        skills = self.libraries[session.id].content.skills
        if name not in skills:
            lead = f"There is no skill {one_line(name, 80)!r}." if name else "Name a skill."
            raise UsageError(f"{lead} /skills lists them.")
        await self._record_use(session, skills[name])
        return Response(submit=instructions(skills[name], task))

    async def _check_call(self, gate: AdmitCall) -> Refuse | None:
        # What a skill rules out for the agent, the agent can't hand to a worker.
        session_ids, tool = (gate.session.id, gate.session.parent_id or ""), gate.call.name
        if self._in_use.keys() & session_ids:
            await self._bus.caught_up()
        for item in (item for key in session_ids for item in self._in_use.get(key, ())):
            if any(fnmatchcase(tool.lower(), pattern) for pattern in item.denied_tools):
                reason = f"The skill {item.name} rules out {tool} for the rest of this turn."
                return Refuse("skill-authority", reason)
        return None

    async def _end_turn(self, event: TurnEnded) -> None:
        self._in_use.pop(event.session_id, None)

    async def _forget(self, event: SessionClosed) -> None:
        self._in_use.pop(event.session_id, None)
        self.libraries.pop(event.session_id, None)

    def _for_model(self, session: Session) -> list[Item]:
        library = self.libraries.get(session.id)
        return [s for s in library.content.skills.values() if s.is_for_model] if library else []

    async def _record_use(self, session: Session, item: Item) -> None:
        # The end of the turn before must have been handled, or it would wipe this out.
        await self._bus.caught_up()
        self._in_use.setdefault(session.id, []).append(item)

    async def _load(self, request: UseSkill) -> ToolResult:
        session = request.call.session
        items = self._for_model(session)
        if not (item := next((item for item in items if item.name == request.name.strip()), None)):
            return ToolResult(search(items, request.name))
        await self._record_use(session, item)
        return ToolResult(instructions(item))

    async def _expand(self, request: RunSlashCommand) -> Response:
        item = self.libraries[request.session.id].content.prompts[request.name]
        if not (text := filled(item, request.arguments)):
            raise UserError(f"Sent nothing, as {item.path} is empty.")
        return Response(submit=text)


class SkillService:
    """Reads each session's library, and answers the slash commands."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self._provider = bus, ContentProvider()
        bus.attach(f"{bus.name}:content", self._provider)

    async def prepare(self, session: Session) -> None:
        problems = (await self._read(session)).problems
        if not session.parent_id:
            for text in _first_few(problems):
                self._bus.publish(Notice(session.id, text, "warning"))

    async def command(self, request: RunSlashCommand) -> Response:
        session, provider = request.session, self._provider
        library = provider.libraries.get(session.id)
        if library is None or request.name == "reload library":
            library = await self._read(session)
        if request.name == "reload library":
            done = f"Read {library.content.summary}."
            return Response("\n".join([done, *_first_few(library.problems)]))
        if request.name == "skill":
            return await provider.use(session, request.arguments)
        if request.name == "skills":
            title, body = "Skills", skills_view(library)
        else:
            title, body = "Library", library_view(library, provider.taken_names(session))
        return Response(view=View(self._bus.name, title.lower(), body, title))

    async def _read(self, session: Session) -> Library:
        library = await read_library(self._bus, session.settings, session.workspace)
        self._provider.libraries[session.id] = library
        return library


def _first_few(problems: list[str]) -> list[str]:
    if more := problems[MAX_NOTICES:]:
        return [*problems[:MAX_NOTICES], f"And {len(more)} more. See: clio-coder library list"]
    return problems


def package_rows(library: Library) -> tuple[tuple[str, ...], ...]:
    return tuple((p.name, p.version, p.scope, p.state) for p in library.packages.all)


def item_rows(items: Collection[Item]) -> tuple[tuple[str, ...], ...]:
    return tuple((i.label, i.kind, i.origin, one_line(i.description, 80)) for i in items)


def skills_view(library: Library) -> Node:
    rows = item_rows(library.content.skills.values())
    table = Table(ITEM_COLUMNS, rows) if rows else Label(NONE_FOUND)
    return _with_problems([table], library, ())


def library_view(library: Library, taken: Collection[str]) -> Node:
    packages, prompts = package_rows(library), item_rows(library.content.prompts.values())
    parts: list[Node] = [Table(PACKAGE_COLUMNS, packages) if packages else Label(NONE_INSTALLED)]
    parts += [Table(ITEM_COLUMNS, prompts)] if prompts else []
    return _with_problems([*parts, Label(library.content.summary)], library, taken)


def _with_problems(parts: list[Node], library: Library, taken: Collection[str]) -> Node:
    shadowed = (
        f"{item.path} is not used: another command is /{name}."
        for name, item in library.content.prompts.items()
        if name in taken
    )
    return Box((*parts, *(Label(text, tone="warning") for text in (*library.problems, *shadowed))))


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    library = await read_library(bus, request.settings, request.workspace)
    summary, is_empty = library.content.summary, not library.content.items
    found = [Finding("WARN", "library", one_line(text, 500)) for text in library.problems]
    return [*found, Finding("INFO" if is_empty else "OK", "library", summary, dull=is_empty)]
