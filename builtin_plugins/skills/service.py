"""Answers the plugin's messages."""

from clio_coder.builtin_plugins.skills import showing
from clio_coder.builtin_plugins.skills.library import Library, described, read_library
from clio_coder.builtin_plugins.skills.offering import Offering
from clio_coder.builtin_plugins.skills.packages import find_packages
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.library import ContentPackage, ListPackages
from clio_coder.schemas.sessions import Notice, Session
from clio_coder.schemas.views import Response, RunSlashCommand, View

MOST_NOTICES = 3


class Service:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._offering = bus, Offering()
        bus.attach(f"{bus.name}:content", self._offering)

    async def prepare(self, session: Session) -> None:
        problems = (await self._read(session)).problems
        for text in () if session.parent_id else _first_few(problems):
            self._bus.publish(Notice(session.id, text, "warning"))

    async def list_packages(self, request: ListPackages) -> list[ContentPackage]:
        packages = await find_packages(self._bus, request.settings, request.workspace)
        return [described(package) for package in packages.active]

    async def command(self, request: RunSlashCommand) -> Response:
        session, offering = request.session, self._offering
        library = offering.libraries.get(session.id)
        if library is None or request.name == "reload library":
            library = await self._read(session)
        if request.name == "reload library":
            done = f"Read {showing.tally(library.content.pages)}."
            return Response("\n".join([done, *_first_few(library.problems)]))
        if request.name == "skill":
            return await offering.use(session, request.arguments)
        if request.name == "skills":
            title, body = "Skills", showing.skills_view(library)
        else:
            title, body = "Library", showing.library_view(library, offering.taken_names(session))
        return Response(view=View(self._bus.name, title.lower(), body, title))

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        return showing.findings(await read_library(self._bus, request.settings, request.workspace))

    async def _read(self, session: Session) -> Library:
        library = await read_library(self._bus, session.settings, session.workspace)
        self._offering.libraries[session.id] = library
        return library


def _first_few(problems: list[str]) -> list[str]:
    if more := problems[MOST_NOTICES:]:
        return [*problems[:MOST_NOTICES], f"And {len(more)} more. See: clio-coder library list"]
    return problems
