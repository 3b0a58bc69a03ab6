"""Starts programs, each in a sandbox that fits the files as they are at that moment."""

import os
import shutil
from functools import partial
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.sandbox.backends import stand_in_file
from clio_coder.builtin_plugins.sandbox.git.control_files import GitFileMonitor
from clio_coder.builtin_plugins.sandbox.git.signing import Signer
from clio_coder.builtin_plugins.sandbox.mounts.layout import Layout, check_count
from clio_coder.builtin_plugins.sandbox.mounts.planner import MountPlan, MountPlanner
from clio_coder.builtin_plugins.sandbox.mounts.roots import tool_cache
from clio_coder.builtin_plugins.sandbox.process import SandboxProcess
from clio_coder.builtin_plugins.sandbox.program import DiskGuard, RunningProgram, Streams
from clio_coder.builtin_plugins.sandbox.proxy import Proxy
from clio_coder.builtin_plugins.sandbox.secrets.index import Inotify
from clio_coder.builtin_plugins.sandbox.secrets.redaction import KnownSecrets, without_secrets
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.rewind import RecordChanges, SnapshotLimits
from clio_coder.schemas.sandbox import Spawn

MAX_ATTEMPTS = 3
MAX_NAMED_HOSTS = 10


class SandboxPool:
    """The sandboxes of one confinement. An idle one is reused while its layout still fits."""

    def __init__(self, planner: MountPlanner, secrets: KnownSecrets, bus: Bus) -> None:
        self.planner, self.monitor = planner, GitFileMonitor(planner)
        self.last_plan: MountPlan | None = None
        self.refused_hosts: set[str] = set()
        self._secrets, self._bus = secrets, bus
        self._notes: list[str] = []
        self._inotify: Inotify | None = None
        self._stand_ins: dict[int, Path] = {}
        self._signing: tuple[dict[str, str], trio.lowlevel.FdStream, Path] | None = None
        self._sandboxes: set[SandboxProcess] = set()
        self._ready: dict[bool, SandboxProcess] = {}
        """At most one sandbox that contains and one that doesn't."""
        self._preparing = trio.Lock()
        self._cached_variables: tuple[MountPlan, list[str], dict[str, str]] | None = None

    @property
    def is_busy(self) -> bool:
        return len(self._sandboxes) > len(self._ready) or self._preparing.locked()

    @property
    def is_warm(self) -> bool:
        return bool(self._sandboxes) or self._preparing.locked()

    def opened_secrets(self) -> list[Path]:
        """Return the hidden files that were opened since the last time."""
        watches = {watch for watch, _, _ in self._inotify.events()} if self._inotify else set()
        return sorted(path for watch, path in self._stand_ins.items() if watch in watches)

    def _watch_stand_ins(self, layout: Layout) -> None:
        for mask in (mask for mask in layout.masks if mask.stand_in is not None):
            self._inotify = self._inotify or Inotify()
            if watch := self._inotify.watch_opening(stand_in_file(self.planner.store, mask)):
                self._stand_ins[watch] = mask.path

    def take_notes(self) -> list[str]:
        for sandbox in self._sandboxes:
            self._collect_notes(sandbox)
        notes, self._notes = self._notes, []
        return notes

    def _collect_notes(self, sandbox: SandboxProcess) -> None:
        while sandbox.interceptor and sandbox.interceptor.notes:
            self._notes.append(f"The sandbox refused a change: {sandbox.interceptor.notes.pop(0)}.")

    async def plan(self) -> MountPlan:
        try:
            self.last_plan = await self.planner.plan()
        finally:
            self._secrets.learn(self.planner.values)
        return self.last_plan

    async def warm(self) -> None:
        async with self._preparing:
            plan = await self.plan()
            self._release(
                await self._acquire(plan, contained=bool(self.planner.backend.name)), True
            )

    async def spawn(self, request: Spawn) -> RunningProgram:
        contained = self.planner.backend.name is not None and not request.unsandboxed
        for _ in range(MAX_ATTEMPTS):
            async with self._preparing:
                plan = await self.plan()
                if request.unsandboxed:
                    await self.monitor.compare_now(plan)
                sandbox = await self._acquire(plan, contained=contained)
            if process := await self._start(sandbox, plan, request):
                return process
        raise UserError("Nothing ran: mounts kept changing as the sandbox started. Try again.")

    async def close(self) -> None:
        sandboxes = list(self._sandboxes)
        self._ready.clear()
        for sandbox in sandboxes:
            sandbox.close()
        for sandbox in sandboxes:
            await sandbox.wait_until_gone()
        if self._signing:
            self._signing[1].close()
            shutil.rmtree(self._signing[2], ignore_errors=True)
        if self.last_plan and (scratch := self.last_plan.roots.scratch):
            await trio.to_thread.run_sync(partial(shutil.rmtree, scratch, ignore_errors=True))

    async def _start(
        self, sandbox: SandboxProcess, plan: MountPlan, request: Spawn
    ) -> RunningProgram | None:
        # Foreign code runs for a whole session, and the user's own changes meanwhile must stand.
        is_monitored = (
            sandbox.layout is not None and plan.layout.readable is None and not request.is_service
        )

        interceptor, session_id = sandbox.interceptor, request.confinement.session_id

        async def stopped(is_reusable: bool) -> None:
            if interceptor and (recorder := interceptor.recorder):
                interceptor.recorder = None
                recorder.close()
            self._collect_notes(sandbox)
            self._release(sandbox, is_reusable and plan.layout.readable is None)
            if is_monitored:
                await self.monitor.end(plan)
            elif request.unsandboxed:
                await self.planner.refresh_indexes()
                self.monitor.accept(plan)

        if is_monitored:
            self.monitor.begin(plan)
        if interceptor:
            interceptor.change_filter.is_for_service = request.is_service
        streams, started = None, False
        try:
            keys = await self._secrets.keys(request.confinement.settings)
            env = self._variables(request, plan, keys)
            streams = Streams(request, self._secrets.values if request.redacted else ())
            if interceptor and session_id and self._bus.serves(RecordChanges):
                recording = RecordChanges(session_id, interceptor.open_files)
                interceptor.recorder = await self._bus.request(recording)
            if len(self._sandboxes) == 1:
                self.opened_secrets()  # Forget what earlier programs opened.
            began = trio.current_time()
            started = await sandbox.start(request.argv, request.cwd, env, streams.theirs)
            disks = DiskGuard(plan.layout.writable, _reserve(request))
            program = RunningProgram(sandbox, streams, began, stopped, disks, self._note_full_disk)
            return program if started else None
        finally:
            if streams:
                streams.close_theirs()
                if not started:
                    streams.close()
            if not started:
                with trio.CancelScope(shield=True):
                    await stopped(False)

    def _variables(self, request: Spawn, plan: MountPlan, keys: list[str]) -> dict[str, str]:
        if plan.layout.readable is not None:
            return dict(request.env)
        given = {"PWD": str(request.cwd), **request.env}
        if request.unsandboxed:
            return os.environ | _git_variables(plan.git_settings) | given
        if (
            self._cached_variables is None
            or self._cached_variables[0] is not plan
            or self._cached_variables[1] != keys
        ):
            users = without_secrets(keys, self.planner.safety.sandbox_pass_env)
            git = _git_variables(plan.git_settings | self._signing_settings(plan))
            self._cached_variables = plan, keys, users | plan.env | git
        return self._cached_variables[2] | given

    def _signing_settings(self, plan: MountPlan) -> dict[str, str]:
        settings, planner = plan.roots.git_settings, self.planner
        if not (planner.backend.name and Signer.is_wanted(settings)):
            return {}
        if self._signing is None:
            folder = tool_cache(planner.confinement) / f"signing-{os.urandom(6).hex()}"
            signer = Signer(settings, folder, planner.workspace)
            self._signing = signer.git_settings(planner.store), signer.listen(), folder
            self._bus.spawn(partial(signer.serve, self._signing[1]))
        return self._signing[0]

    async def _acquire(self, plan: MountPlan, *, contained: bool) -> SandboxProcess:
        layout = plan.layout if contained else None
        if ready := self._ready.pop(layout is not None, None):
            if ready.layout is layout or ready.layout == layout:
                return ready
            self._release(ready, False)
        if layout and self.planner.backend.name == "bwrap":
            check_count(layout.masks, layout.workspace)
        sandbox = SandboxProcess(
            self.planner.backend,
            layout,
            self.planner.store,
            self.planner.change_filter(plan) if layout else None,
        )
        if layout and self.planner.backend.name == "bwrap" and layout.readable is None:
            self._watch_stand_ins(layout)
        self._sandboxes.add(sandbox)
        try:
            await sandbox.wait_until_ready()
        except BaseException:
            self._release(sandbox, False)
            raise
        if sandbox.listener:
            proxy = Proxy(self.planner.allowlists, self._note_refusal)
            self._bus.spawn(partial(proxy.serve, sandbox.listener, sandbox.serving))
        return sandbox

    def _release(self, sandbox: SandboxProcess, is_reusable: bool) -> None:
        if is_reusable and self._ready.setdefault(sandbox.layout is not None, sandbox) is sandbox:
            return
        self._sandboxes.discard(sandbox)
        sandbox.close()
        self._bus.spawn(sandbox.wait_until_gone)

    def _note_full_disk(self, folder: Path) -> None:
        self._notes.append(
            f"It was stopped because the disk of {folder} is nearly full. Delete what it wrote, or "
            "tell the user, who can /rewind or lower safety.snapshotLimits.reserveMb."
        )

    def _note_refusal(self, host: str) -> None:
        if len(self.refused_hosts) < MAX_NAMED_HOSTS:
            self.refused_hosts.add(one_line(host, 100))


def _reserve(request: Spawn) -> int:
    limits = request.confinement.settings.sections.get(SnapshotLimits)
    return (limits if isinstance(limits, SnapshotLimits) else SnapshotLimits()).reserve_mb << 20


def _git_variables(settings: dict[str, str]) -> dict[str, str]:
    """Add settings to those that the user's own variables give git."""
    given = os.environ.get("GIT_CONFIG_COUNT", "")
    first, env = int(given) if given.isdecimal() else 0, dict[str, str]()
    for number, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(number + 1)
    return env
