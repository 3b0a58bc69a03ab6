"""Asks every plugin about its health, all at once, so that none can hide the others' answers."""

from collections.abc import Awaitable, Callable
from functools import partial

import trio

from clio_coder.builtin_plugins.common.paths import git_root
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe
from clio_coder.schemas import hooks
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import FindDirectories, LoadSettings, Settings

PASSIVE_SECONDS = 30.0
ACTIVE_SECONDS = 600.0
"""For a check that may install a program or wait for a model."""
LIVE_SECONDS = 1800


async def examine(
    bus: Bus, load: LoadSettings, *, fix: bool = False, deep: bool = False, live: bool = False
) -> list[Finding]:
    try:
        settings, first = await _load_settings(bus, load)
    except UserError as error:
        return [Finding("FAIL", "folders", str(error))]
    request = Diagnose(settings, load.workspace, fix, deep, live)
    seconds = LIVE_SECONDS if live else ACTIVE_SECONDS if fix or deep else PASSIVE_SECONDS
    answers: dict[str, list[Finding]] = {
        name: [] for name, found in bus.manifests.items() if Diagnose in found.envelope.handles
    }

    async def ask(name: str) -> None:
        answers[name] = await _contained(name, partial(bus.request, request, name), seconds)

    async with trio.open_nursery() as nursery:
        for name in answers:
            nursery.start_soon(ask, name)
    return [first, *(finding for answer in answers.values() for finding in answer)]


async def _load_settings(bus: Bus, load: LoadSettings) -> tuple[Settings, Finding]:
    directories = await bus.request(FindDirectories())
    try:
        settings = await bus.request(load)
    except UserError as error:
        defaults = {kind: kind() for _, kind in bus.gather(hooks.settings_sections)}
        root = load.project_root or git_root(load.workspace) or load.workspace
        detail = f"{error} The other rows assume the default settings."
        return Settings(directories, root, defaults), Finding("FAIL", "settings", detail)
    layers = ", ".join(dict.fromkeys(["defaults", *settings.origins.values()]))
    return settings, Finding("OK", "settings", f"valid ({layers})")


async def _contained(
    name: str, check: Callable[[], Awaitable[list[Finding]]], seconds: float
) -> list[Finding]:
    with trio.move_on_after(seconds):
        try:
            return await check()
        except Exception as error:
            return [Finding("FAIL", name, f"its check failed: {describe(error)}")]
    return [Finding("FAIL", name, f"its check gave no answer in {seconds:g} s")]
