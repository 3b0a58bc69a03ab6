"""Opens sessions, and keeps each one's conversation in an append-only journal."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas import sessions
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.settings import FindDirectories, LoadSettings
from clio_coder.schemas.views import Act, SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        sessions.OpenSession: "open_sessions:OpenSessions.open",
        sessions.GetSession: "open_sessions:OpenSessions.get",
        sessions.ChangeSession: "open_sessions:OpenSessions.change",
        sessions.CloseSession: "open_sessions:OpenSessions.close",
        sessions.Record: "open_sessions:OpenSessions.record",
        sessions.RecordFact: "open_sessions:OpenSessions.record_fact",
        sessions.ReadJournal: "open_sessions:OpenSessions.read",
        sessions.GetSessionTotals: "open_sessions:OpenSessions.totals",
        sessions.ListSessions: "archive:handle_list",
        sessions.ForkSession: "archive:handle_fork",
        sessions.ExportSession: "archive:handle_export",
        sessions.DeleteSession: "archive:handle_delete",
        Act: "archive:switch_to_chosen",
        SlashCommand("new", "Start a new conversation"): "archive:new",
        SlashCommand("clear", "Start a new conversation", yields=True): "archive:new",
        SlashCommand(
            "copy", "Copy the last answer, or its last code", "[code]", yields=True
        ): "archive:copy",
        SlashCommand("resume", "Go back to an earlier conversation", "[id]"): "archive:resume",
        SlashCommand("fork", "Go on in a copy of this conversation"): "archive:fork",
        SlashCommand(
            "export", "Save this conversation as Markdown or .jsonl", "[path]"
        ): "archive:export",
        SlashCommand("cost", "Show the tokens and money spent"): "archive:cost",
        SlashCommand("usage", "Show the tokens and money spent"): "archive:cost",
        Command("session", "List, export, fork or delete conversations"): "archive:list_command",
        Command("session list", "List this folder's conversations"): "archive:list_command",
        Command("session export", "Print a conversation"): "archive:export_command",
        Command("session fork", "Copy a conversation"): "archive:fork_command",
        Command("session delete", "Delete a conversation"): "archive:delete_command",
    },
    sends=(
        *(FindDirectories, LoadSettings, sessions.PrepareSession, sessions.Notice),
        *(sessions.SessionOpened, sessions.SessionChanged, sessions.SessionClosed),
        *(sessions.SessionDeleted, sessions.Recorded, sessions.GetSessionTotals),
        *(sessions.ReadJournal, sessions.ListSessions, sessions.ForkSession),
        *(sessions.ExportSession, sessions.DeleteSession),
    ),
    sends_if_served=(sessions.GrantAutonomy,),
    settings=[sessions.AutonomySettings],
)
