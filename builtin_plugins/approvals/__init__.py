"""Cards, questions, both kinds of yolo, and the record of decisions."""

from math import inf

from clio_coder.builtin_plugins.approvals.contract import ApprovalSettings, AskUserTool
from clio_coder.builtin_plugins.common.plugin import Guard, IfLoaded, Plugin, When
from clio_coder.schemas import sessions, views
from clio_coder.schemas.agent import AddNote
from clio_coder.schemas.policy import AddGrant, IsGranted
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.settings import LoadSettings, SaveSettings
from clio_coder.schemas.tools import AdmitCall, Tool

PLUGIN = Plugin(
    __name__,
    {
        views.AskUser: "questions:QuestionQueue.ask",
        views.AnswerQuestion: "questions:QuestionQueue.answer",
        IfLoaded(sessions.SessionClosed): "questions:QuestionQueue.withdraw",
        # The card keeps its own time, which the user may set to forever.
        Guard(AdmitCall, "user", seconds=inf): "questions:admit",
        sessions.GrantAutonomy: "yolo:grant_autonomy",
        When(lambda session: session.attended, Tool("ask_user", AskUserTool)): "questions:ask_user",
        IsGranted: "grants:is_granted",
        AddGrant: "grants:add_grant",
        views.Act: "grants:remove_grant",
        views.SlashCommand("decisions", "List what was decided for you"): "grants:show_decisions",
        views.SlashCommand("grants", "List and remove what you have allowed"): "grants:show_grants",
        views.SlashCommand("add-dir", "Make a folder writable", "PATH"): "grants:add_folder",
    },
    sends=(
        *(views.QuestionAsked, views.QuestionSettled, sessions.Notice),
        *(sessions.GetSession, sessions.RecordFact, sessions.ReadJournal),
        *(LoadSettings, SaveSettings, Redact, AddGrant, sessions.ChangeSession, AddNote),
    ),
    settings=[ApprovalSettings],
)
