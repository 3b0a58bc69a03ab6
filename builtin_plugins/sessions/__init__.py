"""Opens sessions, and keeps each one's conversation in an append-only journal."""

from typing import TYPE_CHECKING

from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.settings import FindDirectories, LoadSettings, Section
from clio_coder.schemas.views import Act, RunSlashCommand, SlashCommand

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.sessions.archive import Archive
    from clio_coder.builtin_plugins.sessions.slash import SlashCommands

STORED = (
    sessions.ListSessions,
    sessions.ForkSession,
    sessions.ExportSession,
    sessions.DeleteSession,
)


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(FindDirectories, LoadSettings, sessions.PrepareSession, sessions.Notice),
            *(sessions.SessionOpened, sessions.SessionChanged, sessions.SessionClosed),
            *(sessions.SessionDeleted, sessions.Recorded, sessions.TallySession, *STORED),
            sessions.ReadJournal,
        ),
        sends_if_served=(sessions.GrantAutonomy,),
        handles=(
            *(sessions.OpenSession, sessions.GetSession, sessions.ChangeSession),
            *(sessions.CloseSession, sessions.Record, sessions.RecordFact, sessions.ReadJournal),
            *(sessions.TallySession, *STORED, RunSlashCommand, Act),
        ),
    )
    return Manifest("Sessions and their journals", envelope)


@hookimpl
def connect(bus: Bus) -> None:
    from clio_coder.builtin_plugins.sessions.opened import OpenSessions

    opened = OpenSessions(bus)

    # A new session's first model request needs neither of these.
    def archive() -> "Archive":
        from clio_coder.builtin_plugins.sessions.archive import Archive

        return Archive(bus, opened)

    def slash() -> "SlashCommands":
        from clio_coder.builtin_plugins.sessions.slash import SlashCommands

        return SlashCommands(bus)

    bus.handle(sessions.OpenSession, opened.open)
    bus.handle(sessions.GetSession, opened.get)
    bus.handle(sessions.ChangeSession, opened.change)
    bus.handle(sessions.CloseSession, opened.close)
    bus.handle(sessions.Record, opened.record)
    bus.handle(sessions.RecordFact, opened.record_fact)
    bus.handle(sessions.ReadJournal, opened.read)
    bus.handle(sessions.TallySession, opened.tally)
    bus.handle(sessions.ListSessions, lambda request: archive().summaries(request))
    bus.handle(sessions.ForkSession, lambda request: archive().fork(request))
    bus.handle(sessions.ExportSession, lambda request: archive().export(request))
    bus.handle(sessions.DeleteSession, lambda request: archive().delete(request))
    bus.handle(RunSlashCommand, lambda request: slash().run(request))
    bus.handle(Act, lambda request: slash().choose(request))


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [sessions.AutonomySettings]


@hookimpl
def commands() -> list[Command]:
    return [
        Command("session", "cli:list_sessions", "List, export, fork or delete conversations"),
        Command("session list", "cli:list_sessions", "List this folder's conversations"),
        Command("session export", "cli:export", "Print a conversation"),
        Command("session fork", "cli:fork", "Copy a conversation"),
        Command("session delete", "cli:delete", "Delete a conversation"),
    ]


@hookimpl
def slash_commands() -> list[SlashCommand]:
    return [
        SlashCommand("new", "Start a new conversation"),
        SlashCommand("clear", "Start a new conversation", yields=True),
        SlashCommand("copy", "Copy the last answer, or its last code", "[code]", yields=True),
        SlashCommand("resume", "Go back to an earlier conversation", "[id]"),
        SlashCommand("fork", "Go on in a copy of this conversation"),
        SlashCommand("export", "Save this conversation as Markdown or .jsonl", "[path]"),
        SlashCommand("cost", "Show the tokens and money spent"),
        SlashCommand("usage", "Show the tokens and money spent"),
    ]
