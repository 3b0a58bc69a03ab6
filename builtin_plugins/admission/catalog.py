"""Which tools a session has."""

from typing import NamedTuple

from clio_coder.builtin_plugins.admission.declared import Gateway
from clio_coder.builtin_plugins.admission.specs import spec_of
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import hooks
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.tools import DiscoverTools, ListTools, Tool, Toolset


class Offered(NamedTuple):
    plugin: str
    tool: Tool


def may_call(session: Session, name: str) -> bool:
    allowed, denied = session.authority.tools, session.authority.denied_tools
    return name not in denied and (allowed is None or name in allowed)


class Catalog:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def _offered(self, session: Session) -> dict[str, Offered]:
        offered: dict[str, Offered] = {}
        for plugin, tool in self._bus.gather(hooks.tools, session=session):
            # Built-ins come first, so nothing can take the name of one.
            offered.setdefault(tool.name, Offered(plugin, tool))
        return offered

    def usable(self, session: Session) -> list[Tool]:
        return [tool for _, tool in self._offered(session).values() if may_call(session, tool.name)]

    async def toolset(self, request: ListTools) -> Toolset:
        usable = self.usable(request.session)
        has_gateway = any(tool.request is Gateway for tool in usable)
        later = [tool.name for tool in usable if tool.on_demand and has_gateway]
        direct = [spec_of(tool) for tool in usable if tool.name not in later]
        return Toolset(
            tuple(sorted(direct, key=lambda spec: spec.name == Gateway.name)),
            tuple(later),
            {tool.name: tool.gist for tool in usable if tool.gist},
            frozenset(tool.name for tool in usable if tool.is_concurrent),
        )

    async def discover(self, session: Session, query: str) -> None:
        await self._bus.poll(DiscoverTools(session, query))

    async def find(self, session: Session, name: str) -> Offered:
        if found := self._offered(session).get(name):
            return found
        await self.discover(session, name)
        if found := self._offered(session).get(name):
            return found
        names = one_line(", ".join(tool.name for tool in self.usable(session)), 1000)
        raise UserError(
            f"There is no tool {one_line(name, 80)!r}. The tools are: {names or 'none'}."
        )
