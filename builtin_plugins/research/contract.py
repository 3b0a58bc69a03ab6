"""The settings of research."""

from typing import Annotated

from msgspec import Meta

from clio_coder.schemas.settings import Section

# These go into a batch script.
SlurmName = Annotated[str, Meta(pattern=r"^[\w.,@:+-]*$(?!\n)")]


class SlurmSettings(Section):
    path = "research.slurm"

    partition: SlurmName = ""
    """The partition for the jobs of `--executor slurm`, if not the cluster's default."""
    account: SlurmName = ""
    """The account that they are charged to, if not your default."""
    time_minutes: Annotated[int, Meta(ge=1)] = 60
    """The time limit of each job: one attempt, or all the gates and trials of one change."""
    cpus: Annotated[int, Meta(ge=1)] = 1
    """CPUs for each job."""
    gpus: Annotated[int, Meta(ge=0)] = 0
    """GPUs for each job."""
    memory_gb: Annotated[int, Meta(ge=0)] = 0
    """Memory for each job. 0 takes the cluster's default."""
    exclusive: bool = False
    """Whether a job that measures has its node to itself."""
