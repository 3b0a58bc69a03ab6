"""Research's message handlers and `/research`. It owns the campaigns that this process runs."""

from contextlib import ExitStack, suppress
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.fs import resolved
from clio_coder.builtin_plugins.common.locks import holding
from clio_coder.builtin_plugins.common.text import cut_diff
from clio_coder.builtin_plugins.research import journal
from clio_coder.builtin_plugins.research.campaign import planning
from clio_coder.builtin_plugins.research.campaign.runner import CampaignRunner
from clio_coder.builtin_plugins.research.campaign.slurm import SlurmExecutor
from clio_coder.builtin_plugins.research.reporting import formatting, report
from clio_coder.builtin_plugins.research.store import (
    NO_CAMPAIGNS,
    CampaignContext,
    CampaignStore,
    campaign_folders,
    find_folder,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import research
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.research import Status
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.views import Response, RunSlashCommand, View

POLL_SECONDS, SHOWN_DIFF_BYTES = 0.2, 400_000


class Campaigns:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._runners: dict[Path, CampaignRunner] = {}
        bus.on_close(self.close)

    async def _find(self, workspace: Path, id_: str | None) -> CampaignContext:
        settings = await self._bus.request(LoadSettings(workspace))
        store = CampaignStore(find_folder(settings.project_root, id_))
        return CampaignContext(self._bus, settings, store)

    async def all(self, request: research.ListCampaigns) -> list[Status]:
        settings, found = await self._bus.request(LoadSettings(request.workspace)), []
        for folder in campaign_folders(settings.project_root):
            try:
                found.append(CampaignStore(folder).status(with_samples=False))
            except (UserError, OSError) as error:
                self._bus.publish(research.CampaignProgress(folder.name, f"Not listed: {error}"))
        return found

    async def get(self, request: research.GetCampaign) -> Status:
        return (await self._find(request.workspace, request.id)).store.status()

    async def report(self, request: research.ReportCampaign) -> research.Report:
        context, tip = await self._find(request.workspace, request.id), None
        with suppress(UserError):
            tip = await context.read_ref(context.campaign.ref)
        return await trio.to_thread.run_sync(report.audit, context.store, tip)

    async def diff(self, request: research.DiffAttempt) -> str:
        context = await self._find(request.workspace, request.id)
        if not (one := context.store.state.iterations.get(request.iteration)):
            raise UserError(f"{request.id} has no attempt {request.iteration}.")
        return cut_diff((await context.diff(one)).text, SHOWN_DIFF_BYTES)

    async def start(self, request: research.StartCampaign) -> Status:
        plan, workspace = planning.validated(request.plan), resolved(request.workspace)
        settings = await self._bus.request(LoadSettings(workspace))
        context = await planning.create(self._bus, settings, workspace, plan)
        with await _lock(context.store) as held:
            return self._launch(context, journal.Opened(), held)

    async def resume(self, request: research.ResumeCampaign) -> Status:
        context = await self._find(request.workspace, request.id)
        with await _lock(context.store) as held:
            context.store.take_over()
            await planning.check_resumable(context)
            return self._launch(context, journal.Resumed(), held)

    def _launch(self, context: CampaignContext, entry: journal.Entry, held: ExitStack) -> Status:
        store = context.store
        store.record(entry)
        runner = self._runners[store.folder] = CampaignRunner(context)
        lock = held.pop_all()

        async def work() -> None:
            try:
                with lock:
                    await runner.run()
            finally:
                del self._runners[store.folder]
                runner.ended.set()

        self._bus.spawn(work)
        campaign = store.campaign
        context.announce(f"Campaign {campaign.id}. Gains go to {formatting.branch(campaign)}.")
        return store.status()

    async def wait(self, request: research.WaitForCampaign) -> Status:
        return await self._status_once_ended(
            (await self._find(request.workspace, request.id)).store
        )

    async def stop(self, request: research.StopCampaign) -> Status:
        context = await self._find(request.workspace, request.id)
        store = context.store
        if store.folder in self._runners:
            self._runners[store.folder].stop()
        elif store.is_running():
            # A file reaches a campaign on another host too, where a signal would not.
            store.stop_request.touch()
        elif store.campaign.executor == "slurm" and not store.state.stop:
            await SlurmExecutor(context).cancel()
        return await self._status_once_ended(store)

    async def _status_once_ended(self, store: CampaignStore) -> Status:
        if store.folder in self._runners:
            await self._runners[store.folder].ended.wait()
        while store.is_running():  # noqa: ASYNC110
            await trio.sleep(POLL_SECONDS)
        store.read()
        return store.status()

    async def close(self) -> None:
        running = list(self._runners.values())
        for runner in running:
            runner.stop()
        for runner in running:
            await runner.ended.wait()

    async def slash(self, request: RunSlashCommand) -> Response:
        workspace = request.session.workspace
        if not campaign_folders(request.session.settings.project_root):
            return Response(NO_CAMPAIGNS)
        match request.arguments.split():
            case ["list"]:
                found = await self.all(research.ListCampaigns(workspace))
                body = report.listing(found)
                return Response(view=View(self._bus.name, "list", body, "Research campaigns"))
            case ["stop", *named]:
                status = await self.stop(research.StopCampaign(workspace, " ".join(named) or None))
            case named:
                status = await self.get(research.GetCampaign(workspace, " ".join(named) or None))
        title = f"Research {status.id}"
        return Response(view=View(self._bus.name, status.id, report.overview(status), title))


async def _lock(store: CampaignStore) -> ExitStack:
    held = ExitStack()
    # Whoever asks for the status holds the lock for a moment too.
    for _ in range(5):
        with suppress(BlockingIOError):
            held.enter_context(holding(store.lock))
            return held
        await trio.sleep(POLL_SECONDS)
    id_ = store.campaign.id
    raise UserError(f"{id_} is running already. To stop it: clio-coder research stop {id_}")
