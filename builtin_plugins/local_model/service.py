"""Serves the built-in model on request, and reports on it to `doctor`."""

from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.fs import absolute_path
from clio_coder.builtin_plugins.common.process import find_program, has_gpu, memory_bytes
from clio_coder.builtin_plugins.common.secrets import PRIVATE_FOLDER
from clio_coder.builtin_plugins.local_model.contract import LocalModel
from clio_coder.builtin_plugins.local_model.server_options import options_for
from clio_coder.builtin_plugins.local_model.shared_server import SharedServer
from clio_coder.builtin_plugins.local_model.store import (
    Candidate,
    ModelStore,
    Unavailable,
    candidates,
    parse_name,
    remark_on,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import LocalServer, StartLocalModel
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.toolchain import FindInstalled, InstallPackage


class LocalModelService:
    def __init__(self, bus: Bus) -> None:
        bus.on_close(self.stop)
        self._bus = bus
        self._servers: dict[Path, SharedServer] = {}
        self._starting = trio.Lock()

    async def start(self, request: StartLocalModel) -> LocalServer:
        settings = request.settings
        async with self._starting:
            name, model = await self._model(settings, request.model)
            if model not in self._servers:
                options = await trio.to_thread.run_sync(options_for, model, settings.of(LocalModel))
                private = settings.directories.state / PRIVATE_FOLDER
                self._servers[model] = SharedServer(await self._program(settings), options, private)
            try:
                found = await self._servers[model].connect(name, self._bus.publish)
            except BaseException:
                self._servers.pop(model).leave()
                raise
        return LocalServer(
            found.url, found.key, name, found.context_window, found.knows_tools, found.parameters
        )

    async def stop(self) -> None:
        while self._servers:
            self._servers.popitem()[1].leave()

    async def _model(self, settings: Settings, name: str | None) -> tuple[str, Path]:
        store = _store(settings)
        if not name:
            return await store.get_best(_fitting_models(), self._bus.publish)
        # The name comes from the command line, so a relative one starts where that was typed.
        source = parse_name(name, Path.cwd())
        if isinstance(source, Path):
            return name, source
        try:
            return name, await store.get(source, self._bus.publish)
        except Unavailable as refusal:
            hint = "Check the name; a gated or private model also needs HF_TOKEN."
            raise UserError(f"{refusal} {hint}") from refusal

    async def _program(self, settings: Settings) -> Path:
        """Return our own llama-server, or else the user's, or else install one."""
        can_install, directories = self._bus.serves(InstallPackage), settings.directories
        look_up = FindInstalled(directories, "llama.cpp")
        if can_install and (ours := await self._bus.request(look_up)):
            return ours
        if found := find_program("llama-server", settings.project_root):
            return Path(found)
        if not can_install:
            raise UserError("The built-in model needs llama.cpp's llama-server on PATH.")
        return await self._bus.request(InstallPackage(directories, "llama.cpp"))


def _store(settings: Settings) -> ModelStore:
    return ModelStore(absolute_path(settings.directories.data, settings.of(LocalModel).folder))


def _fitting_models() -> list[Candidate]:
    return candidates(memory_bytes(), has_gpu=has_gpu())


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    store, fitting = _store(request.settings), _fitting_models()
    if not (stored := store.best_stored(fitting)):
        detail = "Not set up. `clio-coder run --local` installs llama.cpp and downloads a model."
        return [Finding("INFO", "local model", detail, dull=True)]
    if remark := remark_on(stored, fitting):
        return [Finding("INFO", "local model", remark)]
    return [Finding("OK", "local model", f"{stored} in {store.folder}", dull=True)]
