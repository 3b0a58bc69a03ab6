"""Snapshots of the workspace, and going back to one."""

from math import inf

from clio_coder.builtin_plugins.common.plugin import Guard, IfLoaded, Plugin
from clio_coder.schemas.agent import AddNote, PrepareForPrompt, RewindConversation, TurnEnded
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.rewind import CopyTurnStart, RecordChanges, SnapshotLimits, SnapshotSettings
from clio_coder.schemas.sandbox import DescribeSandbox
from clio_coder.schemas.sessions import (
    GetSession,
    GetSessionTotals,
    Notice,
    ReadJournal,
    SessionClosed,
    SessionDeleted,
)
from clio_coder.schemas.settings import FindDirectories, LoadSettings
from clio_coder.schemas.tools import AdmitCall, CallFinished
from clio_coder.schemas.views import Act, AskUser, FetchDetail, SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        PrepareForPrompt: "sessions:SessionStates.begin_turn",
        IfLoaded(TurnEnded): "sessions:SessionStates.end_turn",
        # It keeps its own deadline, so that being late asks the judge instead of refusing outright.
        Guard(AdmitCall, "snapshot", seconds=inf): "guard:SnapshotGuard.admit",
        CallFinished: "guard:SnapshotGuard.finish_call",
        RecordChanges: "guard:SnapshotGuard.record",
        CopyTurnStart: "guard:SnapshotGuard.copy_turn_start",
        FirstRequestSent: "guard:SnapshotGuard.warm",
        SessionDeleted: "guard:SnapshotGuard.erase",
        IfLoaded(SessionClosed): "guard:SnapshotGuard.forget",
        Act: "views:answer",
        FetchDetail: "views:answer",
        Diagnose: "cli:diagnose",
        SlashCommand(
            "rewind", "Undo the agent's changes since a message or step", "[number]"
        ): "views:answer",
        SlashCommand("undo", "Undo what the last message led to", yields=True): "views:answer",
        SlashCommand("diff", "Show what this session has changed"): "views:answer",
        Command("rewind list", "List, preview and restore snapshots"): "cli:list_snapshots",
        Command("rewind preview", "Show what restoring a snapshot would change"): "cli:preview",
        Command("rewind restore", "Undo the agent's changes since a snapshot"): "cli:restore",
        Command("rewind export", "Copy a snapshot into the project's repository"): "cli:export",
    },
    sends=(
        GetSession,
        ReadJournal,
        GetSessionTotals,
        Notice,
        RewindConversation,
        AddNote,
        DescribeSandbox,
        FindDirectories,
        LoadSettings,
    ),
    sends_if_served=(AskUser,),
    settings=[SnapshotSettings, SnapshotLimits],
)
