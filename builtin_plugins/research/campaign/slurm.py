"""Runs a campaign's steps as Slurm jobs: the side that submits and waits, and the job's own."""

import os
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import trio

from clio_coder.builtin_plugins.common.console import require_extra
from clio_coder.builtin_plugins.common.process import find_program
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.research.campaign import attempt, measuring
from clio_coder.builtin_plugins.research.campaign.attempt import AttemptOrder, AttemptResult
from clio_coder.builtin_plugins.research.campaign.measuring import MeasureOrder, MeasureResult
from clio_coder.builtin_plugins.research.contract import SlurmSettings
from clio_coder.builtin_plugins.research.store import CampaignContext, CampaignStore, load, save
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import SandboxSettings
from clio_coder.schemas.settings import LoadSettings, Settings
from clio_coder.schemas.worktrees import WorktreeSettings

PROGRAMS = ("sbatch", "srun", "squeue", "scancel")
USUAL_CONFIGURATIONS = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")
DOCTOR_SECONDS = 8
OPTION_PREFIXES = ("SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_")
HONOURED_VARIABLES = frozenset(
    {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"}
    | {"SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SBATCH_RESERVATION"}
    | {"SBATCH_CONSTRAINT", "SBATCH_GRES", "SBATCH_WCKEY"}
)
"""They say where a job may run, and nothing of how it is named, started or ended."""
Result = TypeVar("Result")
MAIN = "import sys; from clio_coder.kernel.main import main; sys.exit(main())"
SIGNAL_SECONDS = 3
FILE_POLL_SECONDS = 0.25
MAX_PAUSE_SECONDS = 30
OUTAGE_SECONDS = 900
CANCEL_SECONDS = 40
"""Slurm's default KillWait, and a little more."""
LAG_SECONDS = 3
"""How long a shared file system may take to show what a finished job wrote."""


class Job(NamedTuple):
    id: str
    name: str
    waits_for: str
    """Slurm's reason, if it is pending."""


async def list_jobs(settings: Settings) -> list[Job]:
    """Return the user's jobs that have not ended."""
    # Not through submitit, which asks `sacct`, and that needs an accounting database.
    queue = await _output_of(
        settings, "squeue", "--me", "--all", "--noheader", "--format=%i|%t|%r|%j"
    )
    rows = (line.split("|", 3) for line in queue.splitlines() if line.count("|") >= 3)
    return [Job(id_, name, reason if state == "PD" else "") for id_, state, reason, name in rows]


def submit(
    settings: Settings, name: str, command: list[str], logs: Path, *, is_measuring: bool
) -> str:
    """Queue a command, and return the job's id. It blocks."""
    import submitit

    unset = [word for variable in _misleading_variables(settings) for word in ("-u", variable)]

    class Submitter(submitit.SlurmExecutor):
        def _make_submission_command(self, submission_file_path: Path) -> list[str]:
            return ["/usr/bin/env", *unset, "sbatch", str(submission_file_path)]

    try:
        submitter = Submitter(logs, python=f"{shlex.quote(sys.executable)} -P")
        options = _job_options(settings.of(SlurmSettings), logs, is_measuring=is_measuring)
        submitter.update_parameters(job_name=name, **options)
        # The command takes submitit's place, which would ignore the SIGTERM that cancels a job.
        return str(submitter.submit(os.execv, command[0], command).job_id)
    except RuntimeError as error:
        cause = one_line(str(error), 400)
        raise UserError(f"Slurm refused a job: {cause} See research.slurm.") from None


def _job_options(chosen: SlurmSettings, folder: Path, *, is_measuring: bool) -> dict[str, object]:
    return {
        "partition": chosen.partition or None,
        "account": chosen.account or None,
        "time": chosen.time_minutes,
        "cpus_per_task": chosen.cpus,
        "gpus_per_node": chosen.gpus or None,
        "mem": f"{chosen.memory_gb}GB" if chosen.memory_gb else None,
        "exclusive": (chosen.exclusive and is_measuring) or None,
        "wckey": None,
        # Some releases of srun don't inherit this from the job.
        "srun_args": [f"--cpus-per-task={chosen.cpus}"],
        # A requeued attempt would be paid for twice, and submitit's own signal would end it early.
        "additional_parameters": {"no-requeue": True, "signal": "CONT", "chdir": str(folder)},
    }


def _misleading_variables(settings: Settings) -> list[str]:
    """Slurm's variables outrank a batch script's options, and a job's own reach its children."""
    chosen = settings.of(SlurmSettings)
    in_settings = {"SBATCH_ACCOUNT": chosen.account, "SBATCH_PARTITION": chosen.partition}
    honoured = {name for name in HONOURED_VARIABLES if not in_settings.get(name)}
    return [name for name in os.environ.keys() - honoured if name.startswith(OPTION_PREFIXES)]


def _program(settings: Settings, name: str) -> str:
    if program := find_program(name, settings.project_root):
        return program
    raise UserError(f"--executor slurm needs {name} on PATH. Run it on a login node.")


async def _output_of(settings: Settings, name: str, *arguments: str) -> str:
    command, misleading = (_program(settings, name), *arguments), _misleading_variables(settings)
    env = {variable: value for variable, value in os.environ.items() if variable not in misleading}
    done = await trio.run_process(
        command, env=env, capture_stdout=True, capture_stderr=True, check=False
    )
    if done.returncode:
        raise UserError(f"{name} failed: {one_line(done.stderr.decode(errors='replace'))}.")
    return done.stdout.decode(errors="replace")


async def require_slurm(settings: Settings) -> None:
    for name in PROGRAMS:
        # submitit takes the first on PATH, and runs it with no sandbox.
        if (first := shutil.which(name)) != _program(settings, name):
            raise UserError(f"{first} is in the project. Take its folder off PATH, or remove it.")
    if (root := settings.of(WorktreeSettings).root) in ("tmpfs", "auto"):
        raise UserError(
            f"fleet.worktrees.root is {root}, which other nodes can't see. Set it to disk."
        )
    await require_extra("slurm", "submitit")


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    settings = request.settings
    found = [find_program(name, settings.project_root) for name in PROGRAMS]
    if not all(found):
        return [Finding("INFO", "Slurm", "not on PATH. Research runs on this host.", dull=True)]
    # With no configuration, Slurm's commands would go looking for a cluster in DNS.
    if not any(map(os.path.exists, (os.environ.get("SLURM_CONF", ""), *USUAL_CONFIGURATIONS))):
        detail = f"{found[0]}; not asked, as SLURM_CONF and /etc/slurm name no cluster"
        return [Finding("INFO", "Slurm", detail, dull=True)]
    try:
        with trio.fail_after(DOCTOR_SECONDS):
            partitions = (await _output_of(settings, "sinfo", "--noheader", "--format=%R")).split()
    except trio.TooSlowError:
        return [Finding("WARN", "Slurm", "its controller doesn't answer. Try: scontrol ping")]
    except (UserError, OSError) as error:
        return [Finding("WARN", "Slurm", f"{error} --executor slurm won't work.")]
    listed, wanted = ", ".join(partitions), settings.of(SlurmSettings).partition
    if wanted and not set(wanted.split(",")) <= set(partitions):
        return [Finding("WARN", "Slurm", f"research.slurm.partition is {wanted}, not in: {listed}")]
    return [Finding("OK", "Slurm", f"partitions: {listed}")]


class SlurmExecutor(measuring.Executor):
    """Runs each step as a Slurm job, and waits for the file that it leaves.

    A job is known by its name, so a resumed campaign finds one that it had no time to record.
    """

    async def attempt(self, order: AttemptOrder) -> AttemptResult:
        return await self._run(order, AttemptResult)

    async def measure(self, order: MeasureOrder) -> MeasureResult:
        try:
            result = await self._run(order, MeasureResult)
        except measuring.StepLost as lost:
            self._context.announce(f"{lost} Measuring once more.", order.iteration)
            result = await self._run(order, MeasureResult)
        self._context.step_file(order.step, "result").unlink()
        return result

    async def is_under_way(self, step: str) -> bool:
        was_sent = self._context.step_file(step, "ticket").exists()
        return was_sent and await self._job_of(step) is not None

    async def cancel(self) -> None:
        with trio.move_on_after(CANCEL_SECONDS):
            if ids := [job.id for job in await self._jobs()]:
                await _output_of(self._context.settings, "scancel", "--quiet", *ids)
                self._context.announce(f"Cancelled Slurm job {', '.join(ids)}.")
                while await self._jobs():  # noqa: ASYNC110
                    await trio.sleep(1)
            return
        self._context.announce("Slurm has not confirmed that the jobs ended. See: squeue --me")

    async def _run(self, order: AttemptOrder | MeasureOrder, kind: type[Result]) -> Result:
        context, step = self._context, order.step
        result = context.step_file(step, "result")
        if not await self.is_under_way(step) and not result.exists():
            context.announce(f"Submitted Slurm job {await self._submit(order)}.", order.iteration)
        # Slurm takes a job that can never start, as one over its partition's time limit.
        pause, reasons_shown = 1.0, {"", "None"}
        while not await _appears(result, pause):
            pause = min(pause * 1.3, MAX_PAUSE_SECONDS)
            job = await self._job_of(step)
            if job is None and not await _appears(result, LAG_SECONDS):
                raise measuring.StepLost(
                    f"Its Slurm job ended with no result. {self._last_errors(step)}"
                )
            if job and job.waits_for not in reasons_shown:
                reasons_shown.add(job.waits_for)
                context.announce(f"Slurm job {job.id} waits: {job.waits_for}.", order.iteration)
        # What is left of the job would disturb the next measurement, or be taken for it.
        while await self.is_under_way(step):  # noqa: ASYNC110
            await trio.sleep(min(pause / 4, 5))
        return load(result, kind)

    async def _job_of(self, step: str) -> Job | None:
        name = self._context.name(step)
        return next((job for job in await self._jobs() if job.name == name), None)

    async def _jobs(self) -> list[Job]:
        """Return the campaign's jobs in the queue, waiting out a controller's outage."""
        context, give_up = self._context, trio.current_time() + OUTAGE_SECONDS
        while True:
            try:
                jobs = await list_jobs(context.settings)
                return [job for job in jobs if job.name.startswith(context.name(""))]
            except UserError as error:
                if trio.current_time() > give_up:
                    raise
                context.announce(f"{error} Trying again.")
                await trio.sleep(MAX_PAUSE_SECONDS)

    async def _submit(self, order: AttemptOrder | MeasureOrder) -> str:
        settings, step = self._context.settings, order.step
        ticket = self._context.step_file(step, "ticket")
        # Nobody sees a compute node's warning that it has no sandbox.
        sandbox = "off" if settings.of(SandboxSettings).sandbox == "off" else "required"
        save(ticket, Ticket(str(settings.project_root), sandbox, order))
        command = [sys.executable, "-P", "-c", MAIN, "research", "job", str(ticket)]
        name, logs = self._context.name(step), self._logs(step)
        queue = partial(submit, is_measuring=isinstance(order, MeasureOrder))
        return await trio.to_thread.run_sync(queue, settings, name, command, logs)

    def _logs(self, step: str) -> Path:
        return self._context.store.folder / "slurm" / step

    def _last_errors(self, step: str) -> str:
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


class Ticket(Data):
    """The file that tells a job which step to do."""

    project_root: str
    sandbox: str
    order: AttemptOrder | MeasureOrder


async def run(bus: Bus, ticket_file: Path) -> None:
    """Do the step of a campaign that a ticket describes."""
    ticket, store = load(ticket_file, Ticket), CampaignStore(ticket_file.parents[1])
    overrides: dict[str, object] = {"safety.sandbox": ticket.sandbox}
    settings = await bus.request(LoadSettings(Path(ticket.project_root), overrides))
    context, order = CampaignContext(bus, settings, store, overrides), ticket.order
    if isinstance(order, AttemptOrder):
        await attempt.run_attempt(context, order)
        return
    result = await measuring.measure(context, order)
    if result.failure:
        # Slurm signals a cancelled job's processes one by one. If that is what ended the check,
        # our turn comes within this pause, and the step counts as lost rather than as failed.
        await trio.sleep(SIGNAL_SECONDS)
    save(context.step_file(order.step, "result"), result)
