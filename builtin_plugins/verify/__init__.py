"""Runs the project's checks."""

from functools import cache, partial
from typing import TYPE_CHECKING

from clio_coder.builtin_plugins.verify.declared import Verify
from clio_coder.schemas.checks import (
    AddCheck,
    CheckWork,
    FindGoal,
    FreezeCheck,
    ListChecks,
    RunCheck,
)
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.rewind import CopyTurnStart
from clio_coder.schemas.sandbox import ReviewAftermath, RunToEnd
from clio_coder.schemas.sessions import Notice, ReadJournal, Session
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.tools import CallTool, Tool
from clio_coder.schemas.worktrees import CreateWorktree, RemoveWorktree

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.verify.service import Checks
    from clio_coder.kernel.bus import Bus


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(RunToEnd, ReviewAftermath, LoadSettings, CreateWorktree, RemoveWorktree),
            *(ListChecks, CallTool, ReadJournal, Notice),
        ),
        sends_if_served=(CopyTurnStart,),
        handles=(Verify, AddCheck, ListChecks, FreezeCheck, RunCheck, FindGoal, CheckWork),
    )
    return Manifest("Runs the project's checks", envelope)


@hookimpl
def tools(session: Session) -> list[Tool]:
    return [Tool("verify", Verify)]


@hookimpl
def commands() -> list[Command]:
    return [
        Command("verifiers", "cli:inspect", "Declare and run the project's checks"),
        Command("verifiers inspect", "cli:inspect", "List the declared and discovered checks"),
        Command("verifiers discover", "cli:discover", "List the checks that the project suggests"),
        Command("verifiers validate", "cli:validate", "Check the catalog and the files it names"),
        Command("verifiers dry-run", "cli:dry_run", "Run one check, with no model"),
        Command("verifiers baseline", "cli:baseline", "Record a check's baseline or reference"),
        Command("verifiers author", "editing:author", "Declare the discovered checks"),
        Command("verifiers add", "editing:add", "Declare a check"),
        Command("verifiers edit", "editing:edit", "Change a check"),
        Command("verifiers rename", "editing:rename", "Give a check another id"),
        Command("verifiers remove", "editing:remove", "Remove a check"),
    ]


@hookimpl
def connect(bus: "Bus") -> None:
    from clio_coder.builtin_plugins.verify.completion import check_work, find_goal

    @cache
    def checks() -> "Checks":
        from clio_coder.builtin_plugins.verify.service import Checks

        return Checks(bus)

    bus.handle(Verify, lambda request: checks().verify(request))
    bus.handle(AddCheck, lambda request: checks().add(request))
    bus.handle(ListChecks, lambda request: checks().list_checks(request))
    bus.handle(FreezeCheck, lambda request: checks().freeze(request))
    bus.handle(RunCheck, lambda request: checks().run(request))
    bus.handle(FindGoal, partial(find_goal, bus))
    bus.handle(CheckWork, partial(check_work, bus))
