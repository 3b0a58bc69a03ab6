"""Each conversation's notebook, and the code that reads and changes its cells."""

import os
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import msgspec
import trio

from clio_coder.builtin_plugins.common.console import INSTALLER_VARIABLE, require_extra
from clio_coder.builtin_plugins.common.fs import (
    absolute_path,
    display_path,
    is_under,
    resolved,
    write_atomically,
)
from clio_coder.builtin_plugins.common.storage import read_stored
from clio_coder.builtin_plugins.marimo.contract import UseNotebook, choice_file
from clio_coder.builtin_plugins.marimo.server import MarimoServer, Output
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.addons import Addon, AddonSwitched, DescribeAddon, SwitchAddon
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import ExplainCommandEffects, SandboxSettings, confinement_of
from clio_coder.schemas.sessions import Session, SessionClosed
from clio_coder.schemas.views import Response, RunSlashCommand

# `marimo._code_mode` is internal to marimo, which is why we require one exact version.
_PREAMBLE = """\
import marimo._code_mode as _mode
async with _mode.get_context() as _book:
"""
_CHANGES = {
    "add": "_book.run_cell(_book.create_cell({code!r}, hide_code=False))",
    "edit": "_book.edit_cell({cell!r}, {code!r}); _book.run_cell({cell!r})",
    "run": "_book.run_cell({cell!r})",
    "delete": "_book.delete_cell({cell!r})",
}
_DESCRIBE = """\
    for _cell in {cells}:
        print(f"# cell {{_cell.id}} ({{_cell.status}})")
        if {with_code}:
            print(_cell.code)
        for _error in _cell.errors:
            print("# error:", _error.msg)
        if _cell.output and _cell.output.data and not _cell.errors:
            _kind, _data = _cell.output.mimetype, str(_cell.output.data)
            print("# output:", _data[:1000] if len(_data) < 20000 else f"[{{_kind}}]")
"""
VERSION = 1
RELOADED = "[The notebook was loaded again from its file, in a new kernel. Run what you need.]\n"


def _scripts_for(request: UseNotebook) -> list[str]:
    """Return what to run, in order. A cell's output can be read only after the run that made it."""
    action = request.action
    if action in ("execute", "add", "edit") and not request.code.strip():
        raise UserError(f"`{action}` needs `code`.")
    if action in ("edit", "run", "delete") and not request.cell:
        raise UserError(f"`{action}` needs `cell`: an id that `cells` lists.")
    if action == "execute":
        return [request.code]
    if action == "cells":
        return [_PREAMBLE + _DESCRIBE.format(cells="_book.cells", with_code=True)]
    change = f"{_PREAMBLE}    {_CHANGES[action].format(code=request.code, cell=request.cell)}"
    if action == "delete":
        return [change]
    changed = -1 if action == "add" else request.cell
    cells = f"[_book.cells[{changed!r}]]"
    return [change, _PREAMBLE + _DESCRIBE.format(cells=cells, with_code=False)]


class Choice(Data):
    """Which notebook a conversation has. It is stored in `choice_file`."""

    version: int = VERSION
    notebook: str = "notebook.py"


class Notebooks:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._servers: dict[str, MarimoServer] = {}
        self._locks: dict[str, trio.Lock] = defaultdict(trio.Lock)
        bus.on_close(self.stop_all)

    async def describe(self, request: DescribeAddon) -> Addon:
        return self._addon(request.session)

    async def switch(self, request: SwitchAddon) -> Addon:
        session = request.session
        await (self._add(session, _chosen(session)) if request.on else self._remove(session))
        return self._addon(session)

    async def run_command(self, command: RunSlashCommand) -> Response:
        session, name = command.session, command.arguments
        if name == "off":
            await self._remove(session)
            return Response("marimo is off in this conversation. The notebook's file stays.")
        notebook = _notebook_path(session, name) if name not in ("", "on") else _chosen(session)
        await self._add(session, notebook)
        name = display_path(notebook, session.workspace)
        return Response(f"marimo is running {name}. `clio-coder gui` shows notebooks in its panel.")

    async def use(self, request: UseNotebook) -> ToolResult:
        session, scripts = request.call.session, _scripts_for(request)
        printed, succeeded = Output(), False

        def keep(text: str) -> None:
            printed.add(text)
            request.call.keep_partial(printed.text)

        earlier = self._servers.get(session.id)
        server = await self._running(session, _chosen(session))
        page_id, kernel = await server.show()
        if earlier and earlier is not server:
            keep(RELOADED)
            if request.cell:
                # A cell's id comes from its place in the file, so it may now name another.
                refusal = f"{RELOADED}Nothing was done: list the cells first."
                return ToolResult(refusal, is_error=True)
        with trio.move_on_after(request.timeout_s) as timeout:
            for script in scripts:
                if not (succeeded := await server.execute(kernel, script, keep)):
                    break
        output = printed.text
        if timeout.cancelled_caught:
            output, succeeded = f"{output}\n[Interrupted after {request.timeout_s:g} s.]", False
        review = ExplainCommandEffects(confinement_of(session), 0 if succeeded else 1, output)
        text = f"{output.strip()}\n{await self._bus.request(review)}".strip()
        return ToolResult(text, is_error=not succeeded, details={"page_id": page_id})

    async def forget(self, event: SessionClosed) -> None:
        self._locks.pop(event.session_id, None)
        await self._stop(event.session_id)

    async def stop_all(self) -> None:
        for session_id in list(self._servers):
            await self._stop(session_id)

    async def _add(self, session: Session, notebook: Path) -> None:
        await (await self._running(session, notebook)).show()
        choice = Choice(VERSION, display_path(notebook, session.workspace))
        write_atomically(choice_file(session), msgspec.json.encode(choice))
        self._bus.publish(AddonSwitched(session.id, self._addon(session)))

    async def _remove(self, session: Session) -> None:
        choice_file(session).unlink(missing_ok=True)
        await self._stop(session.id)
        self._bus.publish(AddonSwitched(session.id, self._addon(session)))

    async def _running(self, session: Session, notebook: Path) -> MarimoServer:
        async with self._locks[session.id]:
            server = self._servers.get(session.id)
            is_running = server and server.notebook == notebook and not server.has_ended
            if server and is_running and await server.is_current():
                return server
            await require_extra("marimo", "marimo")
            if problem := _problem(session):
                raise UserError(problem)
            if server and server.notebook == notebook:
                await self._stop(session.id)
            # Another notebook runs on, with its variables, until this one has opened.
            server = MarimoServer(self._bus, session, notebook)
            try:
                await server.start()
                await server.show()
                await self._stop(session.id)
            except BaseException:
                with trio.CancelScope(shield=True):
                    await server.stop()
                raise
            self._servers[session.id] = server
            return server

    async def _stop(self, session_id: str) -> None:
        if server := self._servers.pop(session_id, None):
            await server.stop()

    def _addon(self, session: Session) -> Addon:
        summary = "A live Python notebook in the side panel, which you and the agent both work in."
        is_on = choice_file(session).exists()
        name = read_stored(choice_file(session), Choice, VERSION).notebook if is_on else ""
        return Addon(self._bus.name, "marimo", summary, is_on, _problem(session), name)


def _problem(session: Session) -> str:
    if not (find_spec("marimo") or os.environ.get(INSTALLER_VARIABLE)):
        return "The optional part 'marimo' is not installed. /marimo says how to add it."
    if not session.authority.network or session.settings.of(SandboxSettings).network != "open":
        return "marimo needs safety.network: open, or its contained server can't be reached."
    return ""


def _chosen(session: Session) -> Path:
    return _notebook_path(session, read_stored(choice_file(session), Choice, VERSION).notebook)


def _notebook_path(session: Session, name: str) -> Path:
    path = resolved(absolute_path(session.workspace, name))
    if path.suffix != ".py" or not is_under(path, [session.workspace]):
        raise UserError(f"{name} can't be the notebook: name a .py file in the workspace.")
    return path
