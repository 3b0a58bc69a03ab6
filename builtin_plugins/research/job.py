"""One step of a campaign inside a Slurm job: clio-coder again, with the same sandbox and guards."""

import sys
from pathlib import Path

import trio

from clio_coder.builtin_plugins.research.attempt import AttemptOrder, run_attempt
from clio_coder.builtin_plugins.research.measuring import MeasureOrder, measure
from clio_coder.builtin_plugins.research.site import Site
from clio_coder.builtin_plugins.research.store import Store, load, save
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.settings import LoadSettings

MAIN = "import sys; from clio_coder.kernel.main import main; sys.exit(main())"
SIGNAL_SECONDS = 3


class Ticket(Data):
    project_root: str
    sandbox: str
    order: AttemptOrder | MeasureOrder


def command_for(ticket_file: Path) -> list[str]:
    return [sys.executable, "-P", "-c", MAIN, "research", "job", str(ticket_file)]


async def run(bus: Bus, ticket_file: Path) -> None:
    """Do the step of a campaign that a ticket describes."""
    ticket, store = load(ticket_file, Ticket), Store(ticket_file.parents[1])
    overrides: dict[str, object] = {"safety.sandbox": ticket.sandbox}
    settings = await bus.request(LoadSettings(Path(ticket.project_root), overrides))
    site, order = Site(bus, settings, store, overrides), ticket.order
    if isinstance(order, AttemptOrder):
        await run_attempt(site, order)
        return
    result = await measure(site, order)
    if result.failure:
        # Slurm signals a cancelled job's processes one by one. If that is what ended the check,
        # our turn comes within this pause, and the step counts as lost rather than as failed.
        await trio.sleep(SIGNAL_SECONDS)
    save(site.step_file(order.step, "result"), result)
