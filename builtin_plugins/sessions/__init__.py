"""Opens sessions, and keeps each one's conversation in an append-only journal."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas import sessions
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.settings import FindDirectories, LoadSettings
from clio_coder.schemas.views import Act, SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        sessions.OpenSession: "opened:OpenSessions.open",
        sessions.GetSession: "opened:OpenSessions.get",
        sessions.ChangeSession: "opened:OpenSessions.change",
        sessions.CloseSession: "opened:OpenSessions.close",
        sessions.Record: "opened:OpenSessions.record",
        sessions.RecordFact: "opened:OpenSessions.record_fact",
        sessions.ReadJournal: "opened:OpenSessions.read",
        sessions.TallySession: "opened:OpenSessions.tally",
        sessions.ListSessions: "archive:Archive.summaries",
        sessions.ForkSession: "archive:Archive.fork",
        sessions.ExportSession: "archive:Archive.export",
        sessions.DeleteSession: "archive:Archive.delete",
        Act: "archive:SlashCommands.choose",
        SlashCommand("new", "Start a new conversation"): "archive:SlashCommands.run",
        SlashCommand("clear", "Start a new conversation", yields=True): "archive:SlashCommands.run",
        SlashCommand(
            "copy", "Copy the last answer, or its last code", "[code]", yields=True
        ): "archive:SlashCommands.run",
        SlashCommand(
            "resume", "Go back to an earlier conversation", "[id]"
        ): "archive:SlashCommands.run",
        SlashCommand("fork", "Go on in a copy of this conversation"): "archive:SlashCommands.run",
        SlashCommand(
            "export", "Save this conversation as Markdown or .jsonl", "[path]"
        ): "archive:SlashCommands.run",
        SlashCommand("cost", "Show the tokens and money spent"): "archive:SlashCommands.run",
        SlashCommand("usage", "Show the tokens and money spent"): "archive:SlashCommands.run",
        Command("session", "List, export, fork or delete conversations"): "archive:list_sessions",
        Command("session list", "List this folder's conversations"): "archive:list_sessions",
        Command("session export", "Print a conversation"): "archive:export",
        Command("session fork", "Copy a conversation"): "archive:fork",
        Command("session delete", "Delete a conversation"): "archive:delete",
    },
    sends=(
        *(FindDirectories, LoadSettings, sessions.PrepareSession, sessions.Notice),
        *(sessions.SessionOpened, sessions.SessionChanged, sessions.SessionClosed),
        *(sessions.SessionDeleted, sessions.Recorded, sessions.TallySession),
        *(sessions.ReadJournal, sessions.ListSessions, sessions.ForkSession),
        *(sessions.ExportSession, sessions.DeleteSession),
    ),
    sends_if_served=(sessions.GrantAutonomy,),
    settings=[sessions.AutonomySettings],
)
