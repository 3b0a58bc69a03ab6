"""Climbs a measured number, and keeps only the gains that hold up."""

from typing import TYPE_CHECKING

from clio_coder.builtin_plugins.research.declared import SlurmSettings
from clio_coder.schemas import research, worktrees
from clio_coder.schemas.agent import Assign
from clio_coder.schemas.checks import FreezeCheck, RunCheck
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.sandbox import DescribeSandbox
from clio_coder.schemas.sessions import CloseSession, OpenSession, Session, TallySession
from clio_coder.schemas.settings import LoadSettings, Section
from clio_coder.schemas.views import RunSlashCommand, SlashCommand

if TYPE_CHECKING:
    from clio_coder.kernel.bus import Bus

REQUESTS = (
    *(research.ListCampaigns, research.GetCampaign, research.ReportCampaign),
    *(research.StartCampaign, research.ResumeCampaign, research.DiffAttempt),
    *(research.WaitForCampaign, research.StopCampaign),
)


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(*REQUESTS, research.CampaignProgress, LoadSettings, ResolveRoute, DescribeSandbox),
            *(OpenSession, Assign, TallySession, CloseSession, FreezeCheck, RunCheck),
            *(worktrees.FindRepository, worktrees.DiffCommits, worktrees.ApplyPatch),
            *(worktrees.CreateWorktree, worktrees.CommitWorktree, worktrees.CleanWorktree),
            *(worktrees.RemoveWorktree, worktrees.ListWorktrees),
            *(worktrees.ReadRef, worktrees.MoveRef, worktrees.SearchCommit),
        ),
        sends_if_served=(research.ReviewGain,),
        handles=(*REQUESTS, RunSlashCommand, Diagnose),
        overhears=(research.CampaignProgress,),
    )
    return Manifest("Climbs a measured number", envelope)


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [SlurmSettings]


@hookimpl
def slash_commands(session: Session) -> list[SlashCommand]:
    return [SlashCommand("research", "Show or stop a research campaign", "[list | stop] [id]")]


@hookimpl
def commands() -> list[Command]:
    return [
        Command("research", "cli:list_campaigns", "Improve a measured number, attempt by attempt"),
        Command("research list", "cli:list_campaigns", "List the project's campaigns"),
        Command("research start", "cli:start", "Start a campaign"),
        Command("research resume", "cli:resume", "Go on with a campaign that was cut short"),
        Command("research stop", "cli:stop", "Stop a running campaign"),
        Command("research status", "cli:status", "Show where a campaign stands"),
        Command("research report", "cli:report", "Check every verdict against its samples"),
        Command("research job", "job:run", "Do one step in a Slurm job", hidden=True),
    ]


@hookimpl
def connect(bus: "Bus") -> None:
    from clio_coder.builtin_plugins.research.service import serve

    serve(bus)
