"""`/decisions`."""

from clio_coder.builtin_plugins.common.decisions import decision_in
from clio_coder.builtin_plugins.common.text import local_time
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.approvals import Decision
from clio_coder.schemas.sessions import ReadJournal
from clio_coder.schemas.views import Item, Items, Response, RunSlashCommand, View

DECIDERS = {
    "user": "by you",
    "judge": "by the judge",
    "timeout": "as you didn't answer in time",
    "nobody": "as nobody was there",
    "autonomy": "by yolo",
}


async def show_decisions(bus: Bus, request: RunSlashCommand) -> Response:
    entries = await bus.request(ReadJournal(request.session.id))
    decisions = list(filter(None, map(decision_in, entries)))
    if not decisions:
        return Response("Nothing has been decided in this conversation.")
    items = tuple(_item(str(n), decision) for n, decision in enumerate(decisions, 1))
    meta = f"{sum(decision.by != 'user' for decision in decisions)} decided without you"
    return Response(view=View(bus.name, "decisions", Items(items), "Decisions", meta))


def _item(key: str, decision: Decision) -> Item:
    verdict = f"{decision.outcome.capitalize()} {DECIDERS[decision.by]}"
    return Item(
        key,
        f"{verdict}: {decision.subject}",
        decision.detail,
        local_time(decision.at),
        tone="warning" if decision.outcome == "refused" else None,
    )
