"""Gets a model onto this machine, and starts or joins its shared llama-server."""

import hashlib
import os
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import trio

from clio_coder.builtin_plugins.common import process
from clio_coder.builtin_plugins.common.console import require_extra
from clio_coder.builtin_plugins.common.fs import spelled
from clio_coder.builtin_plugins.common.locks import try_lock
from clio_coder.builtin_plugins.common.process import (
    Report,
    find_program,
    has_gpu,
    memory_bytes,
    run_in_subprocess,
)
from clio_coder.builtin_plugins.common.secrets import PRIVATE_FOLDER
from clio_coder.builtin_plugins.local_model import keeper, prepare
from clio_coder.builtin_plugins.local_model.catalogue import (
    Candidate,
    Source,
    candidates,
    gguf_in,
    home_of,
    parse_name,
)
from clio_coder.builtin_plugins.local_model.contract import LocalModel
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import LocalServer, Progress, StartLocalModel
from clio_coder.schemas.settings import Settings
from clio_coder.schemas.toolchain import FindInstalled, InstallPackage

NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
STRING, ARRAY = 8, 9
VERSIONS = (2, 3)
LONGEST = 1 << 22
"""No real string or array is longer, so a damaged length is refused rather than followed."""
CACHE_BYTES_PER_VALUE = 2
USUAL_CONTEXT, LEAST_CONTEXT = 65_536, 4096
MAX_PROMPT_CACHE_MIB = 4096
LOAD_SECONDS = 900
TAIL_LINES, TAIL_BYTES = 8, 4096


class Unavailable(UserError):
    """The hub will not give us this model, though it may give another."""


class ModelStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of(cls, settings: Settings) -> "ModelStore":
        return cls(spelled(settings.directories.data, settings.of(LocalModel).folder))

    def find(self, source: Source) -> Path | None:
        return gguf_in(home_of(source, self.folder))

    def best_held(self, candidates: list[Candidate]) -> Candidate | None:
        return next((candidate for candidate in candidates if self.find(candidate.name)), None)

    async def get(self, source: Source, report: Report) -> Path:
        if found := self.find(source):
            return found
        await require_extra("local", "huggingface_hub", "gguf", "numpy")
        order = prepare.Order(source, str(self.folder))
        refusal = await run_in_subprocess(prepare.__name__, order, report, prepare.QUIET_HUB)
        if found := self.find(source):
            return found
        raise Unavailable(refusal or "The model changed while it was converted. Run this again.")

    async def get_best(self, candidates: list[Candidate], report: Report) -> tuple[str, Path]:
        """Return the best model that we hold, or else the best that the hub gives."""
        held, best = self.best_held(candidates), candidates[0]
        for candidate in [held] if held else candidates:
            try:
                path = await self.get(candidate.name, report)
            except Unavailable as refusal:
                report(Progress(str(refusal)))
                continue
            if remark := remark_on(candidate, best):
                report(Progress(remark))
            return str(candidate), path
        raise UserError(
            "The hub refused every model on our list. Name a GGUF file with --model, or set "
            "HF_ENDPOINT to a mirror."
        )


def remark_on(chosen: Candidate, best: Candidate) -> str:
    """Say what the user should know of a model that we chose, if anything."""
    if chosen == best and not chosen.weakness:
        return ""
    if chosen == best:
        return f"Using {chosen}, the best that fits in memory. {chosen.weakness}"
    weakness = chosen.weakness or "It is smaller, and weaker on long tasks."
    return (
        f"Using {chosen} as a stand-in. {weakness} To get the best for this machine, "
        f"run once with --local --model {best}"
    )


# What a GGUF file says of itself. The gguf package takes seconds over a vocabulary; we skip it.


class Header(Data):
    trained_context: int
    cache_bytes_per_token: int


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            keys = _read_keys(file)
        prefix = f"{keys['general.architecture']}."
        model = {key.removeprefix(prefix): value for key, value in keys.items()}
        return Header(int(model["context_length"]), _cache_bytes(model))
    except (struct.error, LookupError, TypeError, ValueError, OverflowError) as error:
        raise UserError(
            f"{path} is not a language model in GGUF version 2 or 3, or it is damaged. "
            "Download it again, or name another model."
        ) from error


def _cache_bytes(model: dict[str, Any]) -> int:
    heads = model.get("attention.head_count") or 1
    key_heads = model.get("attention.head_count_kv") or heads
    head_size = model.get("attention.key_length") or model["embedding_length"] // heads
    layers = model["block_count"] // (model.get("full_attention_interval") or 1)
    return int(layers * key_heads * 2 * head_size * CACHE_BYTES_PER_VALUE)


def _read_keys(file: BinaryIO) -> dict[str, Any]:
    magic, version, _, count = _unpack(file, "4sIQQ")
    if magic != b"GGUF" or version not in VERSIONS or count > LONGEST:
        raise ValueError(magic, version, count)
    return {_value(file, STRING): _value(file, *_unpack(file, "I")) for _ in range(count)}


def _value(file: BinaryIO, kind: int) -> Any:
    """Read one value. An array of numbers, one a layer, gives its largest."""
    if kind == STRING:
        return file.read(_length(file)).decode(errors="replace")
    if kind != ARRAY:
        return _unpack(file, NUMBERS[kind])[0]
    (item,), count = _unpack(file, "I"), _length(file)
    if item != STRING:
        return max(_unpack(file, f"{count}{NUMBERS[item]}"), default=None)
    for _ in range(count):
        file.read(_length(file))
    return None


def _length(file: BinaryIO) -> int:
    if (length := int(_unpack(file, "Q")[0])) > LONGEST:
        raise ValueError(length)
    return length


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


class Plan(Data):
    model: Path
    options: tuple[str, ...]
    bytes_per_token: int


def plan_for(model: Path, settings: LocalModel) -> Plan:
    header = read_header(model)
    spare = max(process.memory_bytes() - _size(model), 0)
    options = {
        "--model": model.absolute(),
        "--ctx-size": settings.context_window or context_for(header, spare),
        # One slot has the whole context. A question on the side parks the conversation in the
        # prompt cache, so it need not be read again.
        "--parallel": 1,
        "--cache-ram": min(spare // 8 // 2**20, MAX_PROMPT_CACHE_MIB),
    }
    if threads := settings.threads or process.core_limit():
        options["--threads"] = threads
    words = tuple(str(word) for option in options.items() for word in option)
    switches = ("--jinja", "--offline", "--no-webui")
    return Plan(model, words + switches, header.cache_bytes_per_token)


def context_for(header: Header, spare_bytes: int) -> int:
    affordable = spare_bytes // 3 // max(header.cache_bytes_per_token, 1) // 1024 * 1024
    return min(max(affordable, LEAST_CONTEXT), USUAL_CONTEXT, header.trained_context)


def _size(model: Path) -> int:
    stem, is_split, _ = model.name.partition("-00001-of-")
    if not is_split:
        return model.stat().st_size
    parts = (path for path in model.parent.iterdir() if path.name.startswith(f"{stem}-0"))
    return sum(part.stat().st_size for part in parts)


class SharedServer:
    def __init__(self, program: Path, plan: Plan, private: Path) -> None:
        command = (str(program), *plan.options)
        contents = [(p, p.stat().st_size, p.stat().st_mtime_ns) for p in (program, plan.model)]
        # The nodes of a cluster share the state folder.
        self._folder = private / "llama" / _digest(socket.gethostname(), command, contents)
        private.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._folder.mkdir(parents=True, exist_ok=True)
        saved = f"{_digest(contents)}.prompt"
        self._order = keeper.Order(str(self._folder), command, saved, plan.bytes_per_token)
        self._share = (self._folder / keeper.USERS).open("a+b")
        self._address: keeper.Address | None = None

    async def reach(self, name: str, report: Report) -> keeper.Address:
        """Return the address once the model is loaded, starting a keeper if there is none."""
        has_started = False
        with trio.move_on_after(LOAD_SECONDS):
            while not try_lock(self._share, shared=True):  # noqa: ASYNC110
                await trio.sleep(keeper.POLL_SECONDS)
            while True:
                with (self._folder / keeper.RUNNING).open("a+b") as running:
                    if try_lock(running):
                        if has_started:
                            raise UserError(self._could_not_load(name))
                        if self._address:
                            report(Progress(f"The server of {name} ended. {self._log_tail()}"))
                        report(Progress(f"Loading {name}."))
                        await self._start_keeper(running.fileno())
                        has_started = True
                if (address := self._read_address()) and await _is_listening(address):
                    self._address = address
                    return address
                await trio.sleep(keeper.POLL_SECONDS)
        raise UserError(f"{name} did not load in {LOAD_SECONDS} seconds. {self._log_tail()}")

    def leave(self) -> None:
        self._share.close()

    async def _start_keeper(self, lock: int) -> None:
        """The keeper inherits the lock, and is no child of ours, since it may outlive us."""
        (self._folder / keeper.ADDRESS).unlink(missing_ok=True)
        order = msgspec.json.encode(self._order).decode()
        python = [sys.executable, "-P", "-m", keeper.__name__, order]
        with (self._folder / keeper.LOG).open("wb") as log:
            await trio.run_process(
                ["/bin/sh", "-c", '"$@" &', "keeper", *python],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                pass_fds=[lock],
                start_new_session=True,
            )

    def _read_address(self) -> keeper.Address | None:
        with suppress(FileNotFoundError):
            data = (self._folder / keeper.ADDRESS).read_bytes()
            return msgspec.json.decode(data, type=keeper.Address)
        return None

    def _could_not_load(self, name: str) -> str:
        return (
            f"Could not load {name}. {self._log_tail()}\nTry a smaller model or "
            "localModel.contextWindow, or a new llama.cpp: "
            "clio-coder tools install llama.cpp --force"
        )

    def _log_tail(self) -> str:
        with (self._folder / keeper.LOG).open("rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - TAIL_BYTES, 0))
            lines = log.read().decode(errors="replace").splitlines()[-TAIL_LINES:]
        return "\n  ".join(["Its log ends:", *lines]) if lines else "Its log is empty."


async def _is_listening(address: keeper.Address) -> bool:
    """A server that has just died leaves its address for a moment."""
    with suppress(OSError):
        port = int(address.url.rpartition(":")[2])
        await (await trio.open_tcp_stream(keeper.LOOPBACK, port)).aclose()
        return True
    return False


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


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
                plan = await trio.to_thread.run_sync(plan_for, model, settings.of(LocalModel))
                private = settings.directories.state / PRIVATE_FOLDER
                self._servers[model] = SharedServer(await self._program(settings), plan, private)
            try:
                found = await self._servers[model].reach(name, self._bus.publish)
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
        store = ModelStore.of(settings)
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
        if can_install and (
            ours := await self._bus.request(FindInstalled(directories, "llama.cpp"))
        ):
            return ours
        if found := find_program("llama-server", settings.project_root):
            return Path(found)
        if not can_install:
            raise UserError("The built-in model needs llama.cpp's llama-server on PATH.")
        return await self._bus.request(InstallPackage(directories, "llama.cpp"))


def _fitting_models() -> list[Candidate]:
    return candidates(memory_bytes(), has_gpu=has_gpu())


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    store, fitting = ModelStore.of(request.settings), _fitting_models()
    if not (held := store.best_held(fitting)):
        detail = "Not set up. `clio-coder run --local` installs llama.cpp and downloads a model."
        return [Finding("INFO", "local model", detail, dull=True)]
    if remark := remark_on(held, fitting[0]):
        return [Finding("INFO", "local model", remark)]
    return [Finding("OK", "local model", f"{held} in {store.folder}", dull=True)]
