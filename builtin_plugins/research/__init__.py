"""Climbs a measured number, and keeps only the gains that hold up."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.builtin_plugins.research.contract import SlurmSettings
from clio_coder.schemas import research, worktrees
from clio_coder.schemas.agent import Assign
from clio_coder.schemas.checks import FindOutputs, FreezeCheck, RunCheck
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.sandbox import DescribeSandbox
from clio_coder.schemas.sessions import CloseSession, GetSessionTotals, OpenSession
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.views import SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        research.ListCampaigns: "service:Campaigns.all",
        research.GetCampaign: "service:Campaigns.get",
        research.ReportCampaign: "service:Campaigns.report",
        research.DiffAttempt: "service:Campaigns.diff",
        research.StartCampaign: "service:Campaigns.start",
        research.ResumeCampaign: "service:Campaigns.resume",
        research.WaitForCampaign: "service:Campaigns.wait",
        research.StopCampaign: "service:Campaigns.stop",
        Diagnose: "campaign.slurm:diagnose",
        SlashCommand(
            "research", "Show or stop a research campaign", "[list | stop] [id]"
        ): "service:Campaigns.slash",
        Command("research", "Improve a measured number, attempt by attempt"): "cli:list_campaigns",
        Command("research list", "List the project's campaigns"): "cli:list_campaigns",
        Command("research start", "Start a campaign"): "cli:start",
        Command("research resume", "Go on with a campaign that was cut short"): "cli:resume",
        Command("research stop", "Stop a running campaign"): "cli:stop",
        Command("research status", "Show where a campaign stands"): "cli:status",
        Command("research report", "Check every verdict against its samples"): "cli:report",
        Command("research job", "Do one step in a Slurm job", hidden=True): "campaign.slurm:run",
    },
    sends=(
        *(research.ListCampaigns, research.GetCampaign, research.ReportCampaign),
        *(research.StartCampaign, research.ResumeCampaign, research.WaitForCampaign),
        *(research.StopCampaign, research.CampaignProgress),
        *(LoadSettings, ResolveRoute, DescribeSandbox, FreezeCheck, RunCheck, FindOutputs),
        *(OpenSession, Assign, GetSessionTotals, CloseSession),
        *(worktrees.FindRepository, worktrees.DiffCommits, worktrees.ApplyPatch),
        *(worktrees.CreateWorktree, worktrees.CommitWorktree, worktrees.CleanWorktree),
        *(worktrees.RemoveWorktree, worktrees.ReadRef, worktrees.MoveRef, worktrees.SearchCommit),
    ),
    sends_if_served=(research.ReviewGain,),
    settings=[SlurmSettings],
    wired_by_commands=(research.CampaignProgress,),
)
