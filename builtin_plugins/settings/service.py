"""Answers the other plugins' requests."""

from functools import cached_property

import trio

from clio_coder.builtin_plugins.settings.layers import (
    Catalog,
    find_directories,
    find_files,
    settings_file,
)
from clio_coder.builtin_plugins.settings.loading import load_settings
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.extensions import KeepApproved
from clio_coder.schemas.settings import (
    CheckTrust,
    Directories,
    FindDirectories,
    GrantTrust,
    LoadSettings,
    SaveSettings,
    Settings,
    Trust,
)
from clio_coder.schemas.views import Act, Response, RunSlashCommand


class SettingsService:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog.of(self._bus)

    async def find_directories(self, _: FindDirectories) -> Directories:
        return find_directories()

    async def load(self, request: LoadSettings) -> Settings:
        return load_settings(request, self.catalog)

    async def save(self, request: SaveSettings) -> None:
        from clio_coder.builtin_plugins.settings.saving import save_settings

        ours = find_directories()
        path, locks = (
            request.project_file or settings_file(ours),
            request.project_file and ours.state,
        )
        await trio.to_thread.run_sync(save_settings, path, request.values, self.catalog, locks)

    async def check_trust(self, request: CheckTrust) -> Trust:
        place = request.project_root, request.surface, request.workspace
        # Most projects have no such file, and their sessions start without loading the rest.
        if not (find_files(*place) or (find_directories().config / "workspace-trust").exists()):
            return Trust("absent", "", ())
        from clio_coder.builtin_plugins.settings.trust import Review

        return Review(find_directories(), *place).trust

    async def grant_trust(self, request: GrantTrust) -> None:
        from clio_coder.builtin_plugins.settings.trust import Review

        review = Review(
            find_directories(), request.project_root, request.surface, request.workspace
        )
        await trio.to_thread.run_sync(review.approve, request.digest)
        if request.surface == "extensions" and self._bus.serves(KeepApproved):
            await self._bus.request(KeepApproved(request.workspace or request.project_root))

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        from clio_coder.builtin_plugins.settings.cli import diagnose

        return await trio.to_thread.run_sync(
            diagnose, request, self.catalog, abandon_on_cancel=True
        )

    async def run_command(self, request: RunSlashCommand) -> Response:
        from clio_coder.builtin_plugins.settings import panels

        if request.name == "trust":
            return await panels.show_trust(self._bus, request.session, request.arguments)
        if request.name == "reload settings":
            return await panels.reload(self._bus, request.session)
        return panels.show_settings(request.session, self.catalog, request.arguments)

    async def act(self, request: Act) -> Response:
        from clio_coder.builtin_plugins.settings import panels

        if request.view_id == panels.VIEW:
            return await panels.act_on_trust(self._bus, request)
        return await panels.act_on_settings(self._bus, self.catalog, request)
