"""Talks to Slurm: submits, lists and cancels jobs, and says whether a cluster is there.

The queue is read with `squeue`: submitit asks `sacct`, which needs an accounting database.
"""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import trio

from clio_coder.builtin_plugins.common.extras import require_extra
from clio_coder.builtin_plugins.common.programs import find_program
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.research.declared import SlurmSettings
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import Settings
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


class Job(NamedTuple):
    id: str
    name: str
    waits_for: str
    """Slurm's reason, if it is pending."""


async def list_jobs(settings: Settings) -> list[Job]:
    """Return the user's jobs that have not ended."""
    queue = await _ask(settings, "squeue", "--me", "--all", "--noheader", "--format=%i|%t|%r|%j")
    rows = (line.split("|", 3) for line in queue.splitlines() if line.count("|") >= 3)
    return [Job(id_, name, reason if state == "PD" else "") for id_, state, reason, name in rows]


async def cancel_jobs(settings: Settings, ids: list[str]) -> None:
    await _ask(settings, "scancel", "--quiet", *ids)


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


async def _ask(settings: Settings, name: str, *arguments: str) -> str:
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
            partitions = (await _ask(settings, "sinfo", "--noheader", "--format=%R")).split()
    except trio.TooSlowError:
        return [Finding("WARN", "Slurm", "its controller doesn't answer. Try: scontrol ping")]
    except (UserError, OSError) as error:
        return [Finding("WARN", "Slurm", f"{error} --executor slurm won't work.")]
    listed, wanted = ", ".join(partitions), settings.of(SlurmSettings).partition
    if wanted and not set(wanted.split(",")) <= set(partitions):
        return [Finding("WARN", "Slurm", f"research.slurm.partition is {wanted}, not in: {listed}")]
    return [Finding("OK", "Slurm", f"partitions: {listed}")]
