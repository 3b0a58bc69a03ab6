"""Alt+U: what the session has spent, and what goes on in the background."""

from clio_coder.builtin_plugins.common.conversation import dollars
from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.terminal import ink
from clio_coder.builtin_plugins.terminal.display import Display
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import Usage
from clio_coder.schemas.sessions import Session, TallySession
from clio_coder.schemas.views import Box, Label, Meter, Node, Pair, Pairs, View


async def dashboard(bus: Bus, display: Display, session: Session) -> View:
    usage = (await bus.request(TallySession(session.id))).with_children
    workers = [Pair(worker.name, worker.progress) for worker in display.activity.workers.values()]
    sections: list[tuple[str, list[Node]]] = [
        ("Usage", _usage(display, usage)),
        ("Workers", [Pairs(tuple(workers))] if workers else []),
        *((view.title, [view.body]) for view in display.slots.within("dashboard")),
        ("Notices", [Label(text) for text in display.notices]),
    ]
    nothing = Label("None", dim=True)
    boxes = tuple(Box(tuple(nodes or [nothing]), title=name) for name, nodes in sections)
    body = Box(boxes, gap=1)
    return View(bus.name, "dashboard", body, "Dashboard", display.footer.model, "panel")


def _usage(display: Display, usage: Usage) -> list[Node]:
    requests, cost = counted(usage.api_calls, "request"), f"cost {dollars(usage)}"
    nodes: list[Node] = [Label(ink.dotted(requests, ink.tokens(usage), cost))]
    used, window = display.footer.used, display.footer.window
    if window:
        nodes.append(Meter(used, window, f"{used:,} of {window:,} tokens of context"))
    return nodes
