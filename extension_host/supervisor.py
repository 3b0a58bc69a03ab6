"""Starts an extension's processes when needed, and keeps their logs without secrets."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

import trio

from clio_coder.extension_host.channel import Channel, Kind, Late, TableUse, UseTable
from clio_coder.extension_host.launch import (
    Access,
    PrivateCopy,
    data_folder,
    launch,
    make_roots,
    reach_of,
)
from clio_coder.extension_host.package import Package, start_input
from clio_coder.extension_host.results import Result, check_registration, check_result
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import Runtime
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.settings import Directories

MAX_BYTES, MAX_LINE_BYTES, KEPT_CHARACTERS = 1 << 20, 1 << 16, 1 << 16
MARK = "[redacted:known]"
START_SECONDS, START_WITH_LIBRARIES_SECONDS = 5, 60
DISPOSE_SECONDS = 1
MAX_BACK_OFF_SECONDS = 60


def spellings(secrets: Iterable[str]) -> list[str]:
    """Return each secret also as JSON, Python and an address write it, the longest first."""
    forms = (
        form
        for secret in filter(None, secrets)
        for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], *_quoted(secret))
    )
    return sorted(set(forms), key=len, reverse=True)


def _quoted(secret: str) -> tuple[str, ...]:
    return quote(secret), quote(secret, safe=""), quote_plus(secret)


def without(secrets: Collection[str], value: Any) -> Any:
    """Return a JSON value with the secrets taken out."""
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MARK)
    elif secrets and isinstance(value, dict):
        return {without(secrets, key): without(secrets, part) for key, part in value.items()}
    elif secrets and isinstance(value, list):
        return [without(secrets, part) for part in value]
    return value


class Logbook:
    """Past its size the file moves to `log.1`, in place of the one before."""

    def __init__(self, path: Path | None, clean: Callable[[str], str]) -> None:
        self._path, self._clean, self._pending = path, clean, b""
        self.text = ""
        """The last of what this run printed."""

    def add(self, data: bytes) -> None:
        """Only whole lines are written, so that no secret is cut in two. Nothing ends the last."""
        lines, _, self._pending = (self._pending + (data or b"\n")).rpartition(b"\n")
        self._pending = self._pending[:MAX_LINE_BYTES]
        if not lines:
            return
        text = self._clean(lines.decode(errors="replace")) + "\n"
        self.text = (self.text + text)[-KEPT_CHARACTERS:]
        if self._path:
            with suppress(OSError):
                self._write(self._path, text)

    def _write(self, path: Path, text: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(text.encode(errors="replace"))
            if file.tell() > MAX_BYTES:
                path.replace(path.with_suffix(".1"))


class Down(UserError):
    """The extension has no process, for a reason that was told when it failed."""


class Caller(Data):
    """On whose behalf a call is made."""

    place: Confinement
    snapshot: dict[str, Any]
    use_table: UseTable


class Setup(Data):
    """What the user has set for an extension."""

    options: dict[str, Any] = {}
    secrets: dict[str, str] = {}
    environment: Path | None = None
    problem: str = ""
    """Why it can't start with these."""
    others_secrets: tuple[str, ...] = ()
    """It never gets these, and they are taken out of its output too."""


def _no_tables(use: TableUse) -> None:
    raise UserError(f"There is no ctx.{use.table} here.")


class Supervisor:
    def __init__(
        self,
        bus: Bus,
        package: Package,
        directories: Directories,
        setup: Setup,
        *,
        generation: int = 1,
        plugin: dict[str, Any] | None = None,
        is_trial: bool = False,
    ) -> None:
        self._bus, self.package, self._directories, self._setup = bus, package, directories, setup
        self._generation, self._plugin, self._is_trial = generation, plugin, is_trial
        self.manifest = package.manifest
        self._hidden = spellings([*setup.secrets.values(), *setup.others_secrets])
        self.store = data_folder(directories, package.manifest.id) / "files"
        self._copy: PrivateCopy | None = None
        self._logbook = Logbook(None if is_trial else self.store.with_name("log"), self._cleaned)
        self._made: list[Path] = []
        self._channels: dict[Access, Channel] = {}
        self._reaches: dict[tuple[Path, bool, bool], Access] = {}
        self._roots: dict[Access, list[int | None]] = {}
        self._unended: set[Channel] = set()
        self._starting = trio.Lock()
        self._failures = self._borrowers = 0
        self._failed_at = self._retry_at = float("-inf")
        self._is_closed = self._is_tried = False
        self.failure = ""
        """Why the last process ended or didn't start, until one runs again."""

    @property
    def runtime(self) -> Runtime:
        assert self.manifest.runtime
        return self.manifest.runtime

    @property
    def copy(self) -> PrivateCopy:
        self._copy = self._copy or PrivateCopy(self.package, self._directories.cache)
        return self._copy

    @property
    def is_running(self) -> bool:
        return any(channel.is_usable for channel in self._channels.values())

    @property
    def log(self) -> str:
        return self._logbook.text

    def _cleaned(self, text: str) -> str:
        text = str(without(self._hidden, text))
        return text.replace(f"{self._copy.package}/", "") if self._copy else text

    @contextlib.contextmanager
    def lend_copy(self) -> Iterator[Path]:
        """Yield the package's verified files, which stay even if we close meanwhile."""
        self._borrowers += 1
        try:
            yield self.copy.package
        finally:
            self._borrowers -= 1
            self._drop_copy()

    def caller(self, place: Confinement, use_table: UseTable, about: dict[str, Any]) -> Caller:
        snapshot = {
            "workspace": str(place.workspace),
            "storeDir": str(self.store),
            "generation": self._generation,
            "plugin": self._plugin,
            "sessionId": None,
            "mode": "headless",
            "activeWorkspace": None,
        }

        def use_without_secrets(use: TableUse) -> Any:
            if without(self._hidden, [use.key, use.value]) != [use.key, use.value]:
                raise UserError(f"ctx.{use.table} is kept as plain text, so it takes no secret.")
            return use_table(use)

        return Caller(place, snapshot | about, use_without_secrets)

    async def call(
        self, caller: Caller, kind: Kind, name: str, given: object, seconds: float
    ) -> Result:
        channel = await self.start(caller.place)
        try:
            value = await channel.call(
                kind, name, given, caller.snapshot, seconds, caller.use_table
            )
        except UserError as error:
            raise type(error)(self._cleaned(str(error))) from None
        return check_result(self.runtime, kind, name, without(self._hidden, value))

    async def start_once(self, place: Confinement) -> None:
        """Start ahead of need, unless a call has tried that, or it would add a folder."""
        roots = set(self._reach(place).writes) - {self.store}
        if not self._is_tried and all(map(os.path.exists, roots)):
            await self.start(place)

    async def start(self, place: Confinement) -> Channel:
        """Return the process that serves this place, starting one if none does."""
        reach = self._reach(place)
        if (channel := self._channels.get(reach)) and channel.is_usable:
            # A folder that was removed, even if it is back, is no longer the one that it has.
            if self._roots[reach] == _identities(reach):
                return channel
            channel.retire()
        self._is_tried = True
        async with self._starting:
            if (channel := self._channels.get(reach)) and channel.is_usable:
                return channel
            if self._is_closed:
                raise Down("It was stopped.")
            if channel and channel.failure:
                self._note_failure(channel.failure)
                channel.failure = ""
            if (wait := self._retry_at - trio.current_time()) > 0:
                raise Down(f"{self.failure} It can start again in {wait + 0.5:.0f} s.")
            try:
                return await self._start(place, reach)
            except trio.ClosedResourceError:
                raise Down("It was stopped, along with the sandbox.") from None
            except (UserError, OSError) as error:
                self._note_failure(str(error))
                raise UserError(self.failure) from None

    def keep_only(self, places: Collection[Confinement]) -> None:
        """End the processes that served other places."""
        wanted = set(map(self._reach, places))
        for reach in set(self._channels) - wanted:
            self._channels.pop(reach).retire()

    def renew_writers(self) -> None:
        """A sandbox is fixed as it starts, so a new protection needs a new process."""
        for reach, channel in self._channels.items():
            if set(reach.writes) - {self.store}:
                channel.retire()

    async def close(self, reason: str) -> None:
        """Let calls in flight finish, then end every process and remove the copy."""
        self._is_closed = True
        try:
            async with self._starting:
                channels = list(self._unended)
            for channel in channels:
                await channel.idle()
                with contextlib.suppress(UserError):
                    await channel.call("dispose", "", reason, {}, DISPOSE_SECONDS, _no_tables)
                channel.stop()
                await channel.ended.wait()
        finally:
            for channel in self._unended:
                channel.stop()
            for folder in self._made:
                with contextlib.suppress(OSError):
                    folder.rmdir()
            self._drop_copy()

    def _drop_copy(self) -> None:
        if self._copy and self._is_closed and not self._borrowers:
            self._copy.remove()
            self._copy = None

    def _reach(self, place: Confinement) -> Access:
        key = place.workspace, place.read_only, place.network
        if key not in self._reaches:
            self._reaches[key] = reach_of(self.package, place, self.store)
        return self._reaches[key]

    def _note_failure(self, failure: str) -> None:
        now = trio.current_time()
        if now - self._failed_at > 2 * MAX_BACK_OFF_SECONDS:
            self._failures = 0
        # One crash is forgiven at once; after that the wait doubles from 1 s.
        wait = min(2 ** min(self._failures, 8) // 2, MAX_BACK_OFF_SECONDS)
        self._failures += 1
        self.failure, self._failed_at, self._retry_at = self._cleaned(failure), now, now + wait

    async def _start(self, place: Confinement, reach: Access) -> Channel:
        runtime, setup = self.runtime, self._setup
        if setup.problem:
            raise UserError(setup.problem)
        # Code that nobody has approved yet gets none of what it asks for.
        granted = Access((), (), network=False) if self._is_trial else reach
        self._made += make_roots(granted, place, runtime)
        self._roots[reach] = _identities(reach)
        process = await launch(
            self._bus,
            self.manifest,
            self.copy,
            place,
            granted,
            setup.environment,
            must_contain=self._is_trial,
        )
        channel = Channel(process, self._logbook.add)
        self._unended.add(channel)
        self._bus.spawn(lambda: self._run(channel))
        given = start_input(runtime, self.copy.package)
        given["options"] |= setup.options | setup.secrets
        seconds = START_WITH_LIBRARIES_SECONDS if runtime.requires else START_SECONDS
        try:
            registered = await channel.call("start", "", given, {}, seconds, _no_tables)
            check_registration(runtime, registered)
        except BaseException as error:
            channel.stop()
            if isinstance(error, Late):
                raise UserError(f"It did not start within {seconds} s.") from None
            raise
        self._channels[reach], self.failure = channel, ""
        return channel

    async def _run(self, channel: Channel) -> None:
        try:
            await channel.run()
        finally:
            self._unended.discard(channel)
            self.failure = self._cleaned(channel.failure) or self.failure


def _identities(reach: Access) -> list[int | None]:
    return [root.stat().st_ino if root.exists() else None for root in reach.writes]
