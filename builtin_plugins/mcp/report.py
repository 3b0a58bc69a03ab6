"""The state of the servers, as `/mcp`, `mcp list` and `doctor` show it."""

from importlib.util import find_spec

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.mcp.link import Link
from clio_coder.builtin_plugins.mcp.roster import Roster
from clio_coder.schemas.bus import Data
from clio_coder.schemas.doctor import Finding
from clio_coder.schemas.views import Box, Label, Node, Table

COLUMNS = ("server", "from", "transport", "class", "tools", "state")
MOST_SHOWN = 20
NONE_DECLARED = "No MCP server is declared. Add one to mcp.yaml in the config folder."


class Row(Data, rename="camel"):
    id: str
    origin: str
    source: str
    transport: str
    action_class: str
    trust: str
    tools: int | None
    state: str

    def cells(self) -> tuple[str, ...]:
        tools = "?" if self.tools is None else str(self.tools)
        return self.id, self.origin, self.transport, self.action_class, tools, self.state


def row_of(link: Link) -> Row:
    server = link.server
    at_rest = "failed" if link.failure else "starts when needed"
    return Row(
        server.id,
        server.origin,
        server.source,
        "http" if server.launch.url else "stdio",
        server.launch.action_class or "unknown",
        server.trust,
        None if link.tools is None else len(link.tools),
        link.obstacle or ("running" if link.is_running else at_rest),
    )


def overview(roster: Roster) -> Node:
    links = roster.links.values()
    rows = tuple(row_of(link).cells() for link in links)
    troubles = [*roster.problems, *(link.failure for link in links if link.failure)]
    troubles += [
        f"{link.server.id}: left out {tool}."
        for link in links
        for tool in link.dropped[:MOST_SHOWN]
    ]
    table = Table(COLUMNS, rows) if rows else Label(NONE_DECLARED)
    return Box((table, *(Label(text, tone="warning") for text in troubles)))


def findings(roster: Roster) -> list[Finding]:
    found = [Finding("WARN", "mcp", one_line(problem, 500)) for problem in roster.problems]
    found += [
        Finding("WARN", "mcp", f"{name}: {link.obstacle}")
        for name, link in roster.links.items()
        if link.obstacle
    ]
    if roster.links and not find_spec("mcp"):
        found.append(Finding("WARN", "mcp", 'The SDK is missing. To add it: pip install ".[mcp]"'))
    if usable := [link.server.id for link in roster.usable()]:
        detail = f"{counted(len(usable), 'server')}, not started: {', '.join(usable)}"
        found.append(Finding("OK", "mcp", detail))
    return found or [Finding("INFO", "mcp", "no server is declared", dull=True)]
