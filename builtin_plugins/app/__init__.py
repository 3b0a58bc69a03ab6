"""`clio-coder gui`: the desktop app, a front end that a browser window draws."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas import addons, agent, arena, browser, models, research, sessions, views
from clio_coder.schemas.bus import Fault
from clio_coder.schemas.checks import AddCheck, ListChecks
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.settings import FindDirectories, LoadSettings
from clio_coder.schemas.worktrees import FindRepository

PLUGIN = Plugin(
    __name__,
    {
        Command("gui", "Open the desktop app"): "cli:gui",
    },
    sends=(
        *(sessions.OpenSession, sessions.ChangeSession, sessions.CloseSession),
        *(sessions.ListSessions, sessions.DeleteSession, sessions.GetSession),
        *(sessions.ReadJournal, sessions.GetSessionTotals),
        *(agent.Prompt, agent.Steer, agent.Interrupt, agent.MeasureContext),
        *(agent.Withdraw, sessions.WarnOfClosing),
        *(views.RunSlashCommand, views.Act, views.FetchDetail, views.AnswerQuestion),
        *(models.ResolveRoute, models.ListModels, models.FindOffers, models.AdoptOffer),
        *(FindDirectories, LoadSettings),
    ),
    sends_if_served=(
        *(addons.DescribeAddon, addons.SwitchAddon, ListChecks, AddCheck, FindRepository),
        *(browser.OpenPage, browser.ClosePage, browser.UsePage, browser.NextFrame),
        *(browser.TrustCertificate, browser.ListPermits, browser.RemovePermit),
        *(browser.ReadBrowserSetup, browser.SaveBrowserSettings, browser.ForbidPort),
        *(research.ListCampaigns, research.GetCampaign, research.StartCampaign),
        *(research.StopCampaign, research.ResumeCampaign, research.DiffAttempt),
        *(arena.ListMatches, arena.ShowMatch, arena.RunMatch, arena.CastVote),
        *(arena.GetStandings, arena.ApplyEntry),
    ),
    wired_by_commands=(
        *(sessions.SessionEvent, models.Progress, Fault),
        *(browser.PermitsChanged, research.CampaignProgress, arena.MatchProgress),
    ),
)
