"""Starts an extension's processes when needed, and keeps their logs without secrets."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

import trio

from clio_coder.extension_host.channel import CallTimeout, Channel, Kind, TableUse, UseTable
from clio_coder.extension_host.launch import (
    Grants,
    PrivateCopy,
    create_granted_folders,
    data_folder,
    grants_for,
    launch,
)
from clio_coder.extension_host.package import Package
from clio_coder.extension_host.payloads import Result, check_registration, check_result, start_input
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import Runtime
from clio_coder.schemas.sandbox import Confinement
from clio_coder.schemas.settings import Directories

MAX_LOG_BYTES, MAX_LINE_BYTES, KEPT_CHARACTERS = 1 << 20, 1 << 16, 1 << 16
REDACTED = "[redacted:known]"
START_SECONDS, START_WITH_LIBRARIES_SECONDS = 5, 60
DISPOSE_SECONDS = 1
MAX_BACK_OFF_SECONDS = 60
NO_SESSION = {"sessionId": None, "mode": "headless", "activeWorkspace": None}


def spellings(secrets: Iterable[str]) -> list[str]:
    """Return each secret also as JSON, Python and an address write it, the longest first."""
    forms = set()
    for secret in filter(None, secrets):
        forms |= {secret, json.dumps(secret)[1:-1], repr(secret)[1:-1]}
        forms |= {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    return sorted(forms, key=len, reverse=True)


def redacted(secrets: Collection[str], value: Any) -> Any:
    """Return a JSON value with the secrets taken out."""
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, REDACTED)
    elif secrets and isinstance(value, dict):
        return {redacted(secrets, key): redacted(secrets, part) for key, part in value.items()}
    elif secrets and isinstance(value, list):
        return [redacted(secrets, part) for part in value]
    return value


class RotatingLog:
    """An extension's log. Past its size the file moves to `log.1`, in place of the one before."""

    def __init__(self, path: Path | None, clean: Callable[[str], str]) -> None:
        self._path, self._clean, self._pending = path, clean, b""
        self.text = ""
        """The last of what this run printed."""

    def add(self, data: bytes) -> None:
        """Log whole lines only, so that no secret is cut in two. Empty data ends the last line."""
        lines, _, self._pending = (self._pending + (data or b"\n")).rpartition(b"\n")
        self._pending = self._pending[:MAX_LINE_BYTES]
        if not lines:
            return
        text = self._clean(lines.decode(errors="replace")) + "\n"
        self.text = (self.text + text)[-KEPT_CHARACTERS:]
        if self._path:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab") as file:
                    file.write(text.encode(errors="replace"))
                    if file.tell() > MAX_LOG_BYTES:
                        self._path.replace(self._path.with_suffix(".1"))


class NotRunning(UserError):
    """The extension has no process, for a reason that was reported when it failed."""


class UserConfig(Data):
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
    """The processes of one extension: one for each set of grants, restarted after a crash."""

    def __init__(
        self,
        bus: Bus,
        package: Package,
        directories: Directories,
        config: UserConfig,
        tables: UseTable = _no_tables,
        *,
        generation: int = 1,
        plugin: dict[str, Any] | None = None,
        is_trial: bool = False,
    ) -> None:
        self._bus, self.package, self._directories, self._config = bus, package, directories, config
        self._generation, self._plugin, self._is_trial = generation, plugin, is_trial
        self.manifest, self._tables = package.manifest, tables
        self._secrets = spellings([*config.secrets.values(), *config.others_secrets])
        self.store = data_folder(directories, package.manifest.id) / "files"
        self._copy: PrivateCopy | None = None
        self._log = RotatingLog(None if is_trial else self.store.with_name("log"), self._cleaned)
        self._created_folders: list[Path] = []
        self._channels: dict[Grants, Channel] = {}
        self._inodes: dict[Grants, list[int | None]] = {}
        self._open_channels: set[Channel] = set()
        self._starting = trio.Lock()
        self._failures = self._copy_users = 0
        self._failed_at = self._retry_at = float("-inf")
        self._is_closed = self._has_tried = False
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
        return self._log.text

    def _cleaned(self, text: str) -> str:
        text = str(redacted(self._secrets, text))
        return text.replace(f"{self._copy.package}/", "") if self._copy else text

    @contextmanager
    def using_copy(self) -> Iterator[Path]:
        """Yield the package's verified files, which stay even if we close meanwhile."""
        self._copy_users += 1
        try:
            yield self.copy.package
        finally:
            self._copy_users -= 1
            self._drop_copy()

    async def call(
        self,
        confinement: Confinement,
        kind: Kind,
        name: str,
        given: object,
        seconds: float,
        about_session: Mapping[str, Any] = NO_SESSION,
    ) -> Result:
        """Call a handler in the process that serves this confinement, and check its answer."""
        snapshot = {
            "workspace": str(confinement.workspace),
            "storeDir": str(self.store),
            "generation": self._generation,
            "plugin": self._plugin,
            **about_session,
        }
        channel = await self.start(confinement)
        try:
            value = await channel.call(kind, name, given, snapshot, seconds, self._use_table)
        except UserError as error:
            raise type(error)(self._cleaned(str(error))) from None
        return check_result(self.runtime, kind, name, redacted(self._secrets, value))

    def _use_table(self, use: TableUse) -> Any:
        if redacted(self._secrets, [use.key, use.value]) != [use.key, use.value]:
            raise UserError(f"ctx.{use.table} is kept as plain text, so it takes no secret.")
        return self._tables(use)

    async def prestart(self, confinement: Confinement) -> None:
        """Start in advance, unless a call has tried already or it would create a folder."""
        roots = set(self._grants(confinement).writes) - {self.store}
        if not self._has_tried and all(map(os.path.exists, roots)):
            await self.start(confinement)

    async def start(self, confinement: Confinement) -> Channel:
        """Return the process that serves this confinement, starting one if none does."""
        grants = self._grants(confinement)
        if (channel := self._channels.get(grants)) and channel.is_usable:
            # A folder that was removed, even if it is back, is no longer the one that it has.
            if self._inodes[grants] == _inodes_of(grants):
                return channel
            channel.retire()
        self._has_tried = True
        async with self._starting:
            if (channel := self._channels.get(grants)) and channel.is_usable:
                return channel
            if self._is_closed:
                raise NotRunning("It was stopped.")
            if channel and channel.failure:
                self._record_failure(channel.failure)
                channel.failure = ""
            if (wait := self._retry_at - trio.current_time()) > 0:
                raise NotRunning(f"{self.failure} It can start again in {wait + 0.5:.0f} s.")
            try:
                return await self._start(confinement, grants)
            except trio.ClosedResourceError:
                raise NotRunning("It was stopped, along with the sandbox.") from None
            except (UserError, OSError) as error:
                self._record_failure(str(error))
                raise UserError(self.failure) from None

    def keep_only(self, confinements: Collection[Confinement]) -> None:
        """End the processes that served other confinements."""
        wanted = set(map(self._grants, confinements))
        for grants in set(self._channels) - wanted:
            self._channels.pop(grants).retire()

    def restart_writers(self) -> None:
        """A sandbox is fixed as it starts, so a new protection needs a new process."""
        for grants, channel in self._channels.items():
            if set(grants.writes) - {self.store}:
                channel.retire()

    async def close(self, reason: str) -> None:
        """Let calls in flight finish, then end every process and remove the copy."""
        self._is_closed = True
        try:
            async with self._starting:
                channels = list(self._open_channels)
            for channel in channels:
                await channel.idle()
                with suppress(UserError):
                    await channel.call("dispose", "", reason, {}, DISPOSE_SECONDS, _no_tables)
                channel.stop()
                await channel.ended.wait()
        finally:
            for channel in self._open_channels:
                channel.stop()
            for folder in self._created_folders:
                with suppress(OSError):
                    folder.rmdir()
            self._drop_copy()

    def _drop_copy(self) -> None:
        if self._copy and self._is_closed and not self._copy_users:
            self._copy.remove()
            self._copy = None

    def _grants(self, confinement: Confinement) -> Grants:
        return grants_for(self.package, confinement, self.store)

    def _record_failure(self, failure: str) -> None:
        now = trio.current_time()
        if now - self._failed_at > 2 * MAX_BACK_OFF_SECONDS:
            self._failures = 0
        # One crash is forgiven at once; after that the wait doubles from 1 s.
        wait = min(2 ** min(self._failures, 8) // 2, MAX_BACK_OFF_SECONDS)
        self._failures += 1
        self.failure, self._failed_at, self._retry_at = self._cleaned(failure), now, now + wait

    async def _start(self, confinement: Confinement, grants: Grants) -> Channel:
        runtime, config = self.runtime, self._config
        if config.problem:
            raise UserError(config.problem)
        # Code that nobody has approved yet gets none of what it asks for.
        granted = Grants((), (), network=False) if self._is_trial else grants
        self._created_folders += create_granted_folders(granted, confinement, runtime)
        self._inodes[grants] = _inodes_of(grants)
        process = await launch(
            self._bus,
            self.manifest,
            self.copy,
            confinement,
            granted,
            config.environment,
            must_contain=self._is_trial,
        )
        channel = Channel(process, self._log.add)
        self._open_channels.add(channel)
        self._bus.spawn(lambda: self._run(channel))
        given = start_input(runtime, self.copy.package)
        given["options"] |= config.options | config.secrets
        seconds = START_WITH_LIBRARIES_SECONDS if runtime.requires else START_SECONDS
        try:
            registered = await channel.call("start", "", given, {}, seconds, _no_tables)
            check_registration(runtime, registered)
        except BaseException as error:
            channel.stop()
            if isinstance(error, CallTimeout):
                raise UserError(f"It did not start within {seconds} s.") from None
            raise
        self._channels[grants], self.failure = channel, ""
        return channel

    async def _run(self, channel: Channel) -> None:
        try:
            await channel.run()
        finally:
            self._open_channels.discard(channel)
            self.failure = self._cleaned(channel.failure) or self.failure


def _inodes_of(grants: Grants) -> list[int | None]:
    return [root.stat().st_ino if root.exists() else None for root in grants.writes]
