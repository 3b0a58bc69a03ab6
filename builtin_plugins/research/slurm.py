"""Runs each step as a Slurm job, and waits for the file that it leaves.

A job is known by its name, so a resumed campaign finds one that it had no time to write down.
"""

import os
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.research import cluster
from clio_coder.builtin_plugins.research.attempt import AttemptOrder, AttemptResult
from clio_coder.builtin_plugins.research.executor import Executor, StepLost
from clio_coder.builtin_plugins.research.job import Ticket, command_for
from clio_coder.builtin_plugins.research.measuring import MeasureOrder, MeasureResult
from clio_coder.builtin_plugins.research.store import load, save
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import SandboxSettings

Result = TypeVar("Result")
FILE_POLL_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 30
OUTAGE_SECONDS = 900
CANCEL_SECONDS = 40
"""Slurm's default KillWait, and a little more."""
LAG_SECONDS = 3
"""How long a shared file system may take to show what a finished job wrote."""


class SlurmExecutor(Executor):
    async def attempt(self, order: AttemptOrder) -> AttemptResult:
        return await self._run(order, AttemptResult)

    async def measure(self, order: MeasureOrder) -> MeasureResult:
        try:
            result = await self._run(order, MeasureResult)
        except StepLost as lost:
            self._site.tell(f"{lost} Measuring once more.", order.iteration)
            result = await self._run(order, MeasureResult)
        self._site.step_file(order.step, "result").unlink()
        return result

    async def is_under_way(self, step: str) -> bool:
        was_sent = self._site.step_file(step, "ticket").exists()
        return was_sent and await self._job_of(step) is not None

    async def cancel(self) -> None:
        with trio.move_on_after(CANCEL_SECONDS):
            if ids := [job.id for job in await self._jobs()]:
                await cluster.cancel_jobs(self._site.settings, ids)
                self._site.tell(f"Cancelled Slurm job {', '.join(ids)}.")
                while await self._jobs():  # noqa: ASYNC110
                    await trio.sleep(1)
            return
        self._site.tell("Slurm has not confirmed that the jobs ended. See: squeue --me")

    async def _run(self, order: AttemptOrder | MeasureOrder, kind: type[Result]) -> Result:
        site, step = self._site, order.step
        result = site.step_file(step, "result")
        if not await self.is_under_way(step) and not result.exists():
            site.tell(f"Submitted Slurm job {await self._submit(order)}.", order.iteration)
        # Slurm takes a job that can never start, as one over its partition's time limit.
        pause, reasons_told = 1.0, {"", "None"}
        while not await _appears(result, pause):
            pause = min(pause * 1.3, LONGEST_PAUSE_SECONDS)
            job = await self._job_of(step)
            if job is None and not await _appears(result, LAG_SECONDS):
                raise StepLost(f"Its Slurm job ended with no result. {self._last_words(step)}")
            if job and job.waits_for not in reasons_told:
                reasons_told.add(job.waits_for)
                site.tell(f"Slurm job {job.id} waits: {job.waits_for}.", order.iteration)
        # What is left of the job would disturb the next measurement, or be taken for it.
        while await self.is_under_way(step):  # noqa: ASYNC110
            await trio.sleep(min(pause / 4, 5))
        return load(result, kind)

    async def _job_of(self, step: str) -> cluster.Job | None:
        return next((job for job in await self._jobs() if job.name == self._site.name(step)), None)

    async def _jobs(self) -> list[cluster.Job]:
        """Return the campaign's jobs in the queue, waiting out a controller's outage."""
        site, give_up = self._site, trio.current_time() + OUTAGE_SECONDS
        while True:
            try:
                jobs = await cluster.list_jobs(site.settings)
                return [job for job in jobs if job.name.startswith(site.name(""))]
            except UserError as error:
                if trio.current_time() > give_up:
                    raise
                site.tell(f"{error} Trying again.")
                await trio.sleep(LONGEST_PAUSE_SECONDS)

    async def _submit(self, order: AttemptOrder | MeasureOrder) -> str:
        settings, step = self._site.settings, order.step
        ticket = self._site.step_file(step, "ticket")
        # Nobody sees a compute node's warning that it has no sandbox.
        sandbox = "off" if settings.of(SandboxSettings).sandbox == "off" else "required"
        save(ticket, Ticket(str(settings.project_root), sandbox, order))
        submit = partial(cluster.submit, is_measuring=isinstance(order, MeasureOrder))
        return await trio.to_thread.run_sync(
            submit, settings, self._site.name(step), command_for(ticket), self._logs(step)
        )

    def _logs(self, step: str) -> Path:
        return self._site.store.folder / "slurm" / step

    def _last_words(self, step: str) -> str:
        logs = sorted(self._logs(step).glob("*.err"), key=lambda log: log.stat().st_mtime)
        text = logs[-1].read_text(errors="replace") if logs else ""
        lines = text.strip().splitlines()
        ours = [line for line in lines if line.startswith("clio-coder:") and "Stopped." not in line]
        return f"{one_line(' '.join(ours or lines[-2:]), 400)} See {self._logs(step)}.".strip()


async def _appears(path: Path, seconds: float) -> bool:
    with trio.move_on_after(seconds):
        # Listing the folder makes NFS forget that the file wasn't there.
        while path.name not in os.listdir(path.parent):  # noqa: ASYNC110
            await trio.sleep(FILE_POLL_SECONDS)
    return path.exists()
