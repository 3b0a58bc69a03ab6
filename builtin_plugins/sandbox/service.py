"""Answers the sandbox's messages, with one pool for each confinement in use."""

import contextlib
import os
import re
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import display_path, resolved
from clio_coder.builtin_plugins.common.secrets import (
    LOOKED_AT_BYTES,
    is_harmless_value,
    without_secret_lines,
)
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.sandbox import backends, environment, report
from clio_coder.builtin_plugins.sandbox.backends import Backend
from clio_coder.builtin_plugins.sandbox.git.repository import read_start
from clio_coder.builtin_plugins.sandbox.mounts.planner import MountPlanner
from clio_coder.builtin_plugins.sandbox.mounts.roots import is_too_wide
from clio_coder.builtin_plugins.sandbox.pool import SandboxPool
from clio_coder.builtin_plugins.sandbox.program import RunningProgram, collect
from clio_coder.builtin_plugins.sandbox.secrets.index import SecretIndex
from clio_coder.builtin_plugins.sandbox.secrets.redaction import (
    SHORTEST_SECRET,
    KnownSecrets,
    scrub,
)
from clio_coder.builtin_plugins.sandbox.secrets.scan import (
    files_with_secrets,
    secrets_by_shape,
    without_shapes,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Revise
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.policy import ListPathRules
from clio_coder.schemas.rewind import SnapshotSettings
from clio_coder.schemas.sandbox import (
    Completed,
    Confinement,
    Containment,
    DescribeSandbox,
    ExplainCommandEffects,
    FindUnpushedSecrets,
    RunToEnd,
    SandboxSettings,
    Spawn,
    confinement_of,
)
from clio_coder.schemas.sessions import GetSession, SessionClosed
from clio_coder.schemas.tools import ReviewResult

MAX_SPARE_POOLS = 4
"""Pools that no session uses, kept for whoever asks next."""
HOME_DEPTH = 2
"""How far down a workspace that holds the home folder is searched for secrets."""

SAMPLE_WORDS = (
    r"(?i)your|change|example|sample|here|insert|replace|dummy|test|dev|local|secret|password"
)


class Sandbox:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._secrets = bus, bus.instance(KnownSecrets)
        self._backends: dict[tuple[str, ...], Backend] = {}
        self._probing = trio.Lock()
        self._pools: dict[object, SandboxPool] = {}
        self._keys_by_session: dict[str, object] = {}
        self._indexes: WeakValueDictionary[Path, SecretIndex] = WeakValueDictionary()
        self._shell_env: dict[str, str] | None = None
        self._reading_shell = trio.Lock()
        self._warming: set[trio.CancelScope] = set()
        bus.on_close(self._close)

    async def describe(self, request: DescribeSandbox) -> Containment:
        planner = (await self._pool(request.confinement)).planner
        return report.containment(planner, await planner.roots())

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        try:
            planner = (await self._pool(Confinement(request.settings, request.workspace))).planner
            return [report.finding(planner, await planner.roots(), await planner.preview())]
        except UserError as error:
            return [Finding("FAIL", report.ROW, str(error))]

    async def spawn(self, request: Spawn) -> RunningProgram:
        if any("\0" in text for text in (*request.argv, *request.env.values(), str(request.cwd))):
            raise UserError("Nothing ran: a command can't hold a NUL character.")
        pool = await self._pool(await self._with_path_rules(request.confinement))
        backend = pool.planner.backend
        if not request.unsandboxed and (refusal := report.refusal(pool.planner)):
            raise UserError(f"Nothing ran: {refusal}")
        if request.must_contain and (request.unsandboxed or backend.name is None):
            raise UserError(f"Nothing ran: this runs only in a sandbox. {backend.problem}".strip())
        if request.confinement.only_readable is None and not request.is_service:
            request = replace(request, env={**await self._shell_variables(pool), **request.env})
        return await pool.spawn(request)

    async def _with_path_rules(self, confinement: Confinement) -> Confinement:
        if confinement.session_id is None or not confinement.may_change_project:
            return confinement
        session = await self._bus.request(GetSession(confinement.session_id))
        rules = tuple(
            rule for some in await self._bus.poll(ListPathRules(session)) for rule in some
        )
        return replace(confinement, path_rules=rules) if rules else confinement

    async def _shell_variables(self, pool: SandboxPool) -> dict[str, str]:
        planner = pool.planner
        if self._shell_env is None and planner.backend.name and not report.refusal(planner):
            async with self._reading_shell:
                if self._shell_env is None:
                    self._shell_env = (
                        await self._read_shell(pool) if environment.has_start_up_files() else {}
                    )
        return self._shell_env or {}

    async def _read_shell(self, pool: SandboxPool) -> dict[str, str]:
        confinement = replace(pool.planner.confinement, session_id=None)
        argv = ("bash", "-i", "-c", environment.SCRIPT)
        spawn = Spawn(confinement, argv, Path.home(), {"HISTFILE": os.devnull}, errors_apart=True)
        with contextlib.suppress(UserError):
            limits = RunToEnd(spawn, environment.READ_SECONDS, environment.MAX_BYTES)
            output = (await collect(await pool.spawn(spawn), limits)).stdout
            pool.take_notes()
            ours = [*os.environ, *(pool.last_plan.env if pool.last_plan else ())]
            if stubs := environment.stubs_from(output, pool.planner.store, ours):
                return {"BASH_ENV": str(stubs)}
        return {}

    async def find_unpushed(self, request: FindUnpushedSecrets) -> list[str]:
        pool = await self._pool(request.confinement)
        await pool.plan()
        await self._secrets.keys(request.confinement.settings)
        # A placeholder that the user never replaced also appears in samples and guides.
        known = [
            value
            for value in self._secrets.values
            if not is_harmless_value(value)
            or (len(value) >= 12 and not re.search(SAMPLE_WORDS, value))
        ]
        git, folder = pool.planner.git, request.folder
        return await trio.to_thread.run_sync(
            files_with_secrets, git, folder, request.arguments, known
        )

    async def run_to_end(self, request: RunToEnd) -> Completed:
        spawn = replace(request.spawn, errors_apart=True, with_input=bool(request.input))
        return await collect(await self.spawn(spawn), request)

    async def review_aftermath(self, request: ExplainCommandEffects) -> str:
        pool = await self._pool(await self._with_path_rules(request.confinement))
        notes = pool.monitor.take_notes() + pool.take_notes()
        paths = pool.opened_secrets()
        if opened := [display_path(path, pool.planner.workspace) for path in paths]:
            notes.append(
                f"A program opened {one_line(', '.join(opened), 300)}, which the sandbox hides: "
                f"it saw at most the plain settings there, and no secret{_hidden_settings(paths)}. "
                "Its result may differ outside."
            )
        if pool.refused_hosts:
            hosts = ", ".join(sorted(pool.refused_hosts))
            notes.append(f"The sandbox refused {hosts}: not in safety.networkAllowlist.")
            pool.refused_hosts.clear()
        if request.output and pool.planner.backend.name and pool.last_plan:
            layout, failed = pool.last_plan.layout, bool(request.exit_code)
            notes.append(report.explain(pool.planner, layout, request.output, failed))
        return "\n".join(filter(None, notes))

    async def review_result(self, gate: ReviewResult) -> Revise | None:
        result = gate.result
        pool = await self._pool(confinement_of(gate.session))
        # A contained command's output was checked against the files as they were when it began.
        if gate.footprint.command is None or pool.last_plan is None:
            with contextlib.suppress(UserError, OSError):
                await pool.plan()
        await self._secrets.keys(gate.session.settings)
        secrets = self._secrets.values
        text, details = scrub(result.text, secrets), scrub(result.details, secrets)
        if len(text) > SHORTEST_SECRET and (clean := without_shapes(text)) != text:
            text, details = clean, scrub(details, list(secrets_by_shape(text)))
        elif diff := details.get("diff"):
            details = {**details, "diff": without_shapes(diff)}
        if (text, details) == (result.text, result.details):
            return None
        return Revise(replace(gate, result=replace(result, text=text, details=details)))

    async def warm(self, event: FirstRequestSent) -> None:
        pool = self._pools.get(self._keys_by_session.get(event.session_id))
        if pool is None or not pool.is_warm:
            self._bus.spawn(partial(self._warm, event.session_id))

    async def forget(self, event: SessionClosed) -> None:
        key = self._keys_by_session.pop(event.session_id, None)
        pool = self._pools.get(key)
        if pool and not pool.is_busy and key not in self._keys_by_session.values():
            await self._pools.pop(key).close()

    async def _warm(self, session_id: str) -> None:
        # Whatever goes wrong here goes wrong again for the first command, which reports it.
        with trio.CancelScope() as scope, contextlib.suppress(UserError, OSError):
            self._warming.add(scope)
            confinement = confinement_of(await self._bus.request(GetSession(session_id)))
            confinement = await self._with_path_rules(confinement)
            self._keys_by_session[session_id] = _pool_key(confinement)
            pool = await self._pool(confinement)
            if not pool.is_warm and not report.refusal(pool.planner):
                await pool.warm()
                await self._shell_variables(pool)
        self._warming.discard(scope)

    async def _pool(self, confinement: Confinement) -> SandboxPool:
        key = _pool_key(confinement)
        if key not in self._pools:
            backend = await self._backend(confinement)
            if key not in self._pools:
                self._retire_spares()
                planner = MountPlanner(confinement, backend, self._index)
                self._pools[key] = SandboxPool(planner, self._secrets, self._bus)
        return self._pools[key]

    async def _backend(self, confinement: Confinement) -> Backend:
        settings = confinement.settings
        if settings.of(SandboxSettings).sandbox == "off":
            return Backend(None, problem="safety.sandbox is off. Set it to auto.")
        programs = backends.find_bubblewrap(settings.directories, resolved(confinement.workspace))
        async with self._probing:
            if programs not in self._backends:
                self._backends[programs] = await trio.to_thread.run_sync(
                    backends.probe, programs, abandon_on_cancel=True
                )
        return self._backends[programs]

    def _index(self, root: Path) -> SecretIndex:
        if (index := self._indexes.get(root)) is None:
            index = self._indexes[root] = SecretIndex(
                root, HOME_DEPTH if is_too_wide(root) else None
            )
        return index

    def _retire_spares(self) -> None:
        in_use = set(self._keys_by_session.values())
        spares = [key for key, one in self._pools.items() if key not in in_use and not one.is_busy]
        for key in spares[:-MAX_SPARE_POOLS]:
            self._bus.spawn(self._pools.pop(key).close)

    async def _close(self) -> None:
        for scope in self._warming:
            scope.cancel()
        async with trio.open_nursery() as nursery:
            for pool in self._pools.values():
                nursery.start_soon(pool.close)


def _pool_key(confinement: Confinement) -> object:
    settings = confinement.settings
    return (
        (settings.of(SandboxSettings), settings.directories, settings.project_root),
        settings.sections.get(SnapshotSettings),
        (confinement.workspace, confinement.also_writable, confinement.only_readable),
        (confinement.unhidden, confinement.path_rules),
        (confinement.read_only, confinement.network, confinement.is_worktree, confinement.hosts),
    )


def _hidden_settings(paths: list[Path]) -> str:
    """Name the settings that a program did not get, since it may have used its defaults."""
    names = []
    for path in paths:
        data = read_start(path, LOOKED_AT_BYTES) if ".env" in path.name else b""
        kept = without_secret_lines(path.name, data).splitlines()
        hidden = b"\n".join(line for line in data.splitlines() if line not in kept)
        names += re.findall(rb"(?m)^(?:export )?([A-Z][A-Z0-9_]{1,40}) *=[^=\s]", hidden)
    return f" (not {one_line(b', '.join(names).decode(), 300)})" if names else ""
