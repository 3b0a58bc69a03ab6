"""Offers each session its skills and prompts."""

from fnmatch import fnmatchcase

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.skills import wording
from clio_coder.builtin_plugins.skills.contract import WITH_CONTENT, UseSkill
from clio_coder.builtin_plugins.skills.library import Library
from clio_coder.builtin_plugins.skills.pages import Page
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import hooks
from clio_coder.schemas.agent import PromptSection, TurnEnded
from clio_coder.schemas.bus import Refuse
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Manifest
from clio_coder.schemas.sessions import Session, SessionClosed
from clio_coder.schemas.tools import AdmitCall, Tool
from clio_coder.schemas.views import Response, RunSlashCommand, SlashCommand

TOOL = "skill"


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
        return [PromptSection("skills", wording.index(pages))] if pages else []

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
        return Response(submit=wording.instructions(skills[name], task))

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
            return ToolResult(wording.search(pages, request.name))
        await self._note_use(session, page)
        return ToolResult(wording.instructions(page))

    async def _expand(self, request: RunSlashCommand) -> Response:
        page = self.libraries[request.session.id].content.prompts[request.name]
        if not (text := wording.filled(page, request.arguments)):
            raise UserError(f"Sent nothing, as {page.path} is empty.")
        return Response(submit=text)
