"""The web server: its authentication and headers, and opening its window."""

import errno
import html
import os
import re
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hmac import compare_digest
from pathlib import Path
from typing import Any, cast

import hypercorn.trio
import trio
from hypercorn.config import Config
from starlette.applications import Starlette
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clio_coder.builtin_plugins.app.conversation_routes import ConversationRoutes
from clio_coder.builtin_plugins.app.manager import ConversationManager
from clio_coder.builtin_plugins.app.project_routes import MatchRoutes, ProjectRoutes
from clio_coder.builtin_plugins.common.console import remark, say
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.process import find_program
from clio_coder.builtin_plugins.common.secrets import PRIVATE_FOLDER
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.browser import APP_HEADER, ForbidPort
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import FindDirectories

# Any port, as the near end of a tunnel has its own.
LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    APP_HEADER: "1",
    "content-security-policy": CONTENT_POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
NO_TOKEN = "The token is missing or out of date. Open the address that clio-coder gui printed."
APP_BROWSERS = (
    *("google-chrome", "google-chrome-stable", "chromium", "chromium-browser", "microsoft-edge"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
)
IS_MAC = sys.platform == "darwin"
OPENER = "open" if IS_MAC else "xdg-open"
# Ubuntu's Chromium and Firefox are snaps, which can read no hidden folder. The sandbox hides
# their own folders, as it does ours.
SNAPS = {"chromium": "chromium", "chromium-browser": "chromium", "xdg-open": "firefox"}
WEB = Path(__file__).with_name("web")
MAX_SOCKET_BYTES = 2**20


class AuthMiddleware:
    """Checks the host, origin and token of every request, and adds our headers to every response.

    There is no cookie: a browser would send one to every port of this computer, and a contained
    command may listen on any of them.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"].endswith("http.response.start"):
                headers = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
                message["headers"] = [*message.get("headers", ()), *headers]
            await send(message)

        refusal = None if scope["type"] == "lifespan" else self._refusal(HTTPConnection(scope))
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, connection: HTTPConnection) -> PlainTextResponse | None:
        host = connection.headers.get("host", "")
        if not LOOPBACK.fullmatch(host):
            return PlainTextResponse("The app answers only as 127.0.0.1 or localhost.", 403)
        if connection.headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("The app doesn't answer to other sites.", 403)
        offered = (
            connection.headers.get("authorization", "").removeprefix("Bearer "),
            connection.query_params.get("token", ""),
            connection.scope["path"].removeprefix("/assets/").partition("/")[0],
        )
        if not any(compare_digest(one.encode(errors="replace"), self._token) for one in offered):
            return PlainTextResponse(NO_TOKEN, 401)
        return None


@contextmanager
def opened_window(address: str, state: Path, workspace: Path) -> Iterator[None]:
    """Point the browser at a file that forwards to the address and that the sandbox hides."""
    if not (program := _find_opener(workspace)):
        remark("No window can open here. Forward the port with ssh -L and open the address.")
        yield
        return
    folder = _snap_folder(program) or state / PRIVATE_FOLDER
    folder.mkdir(0o700, parents=True, exist_ok=True)
    forward = folder / f"clio-coder-{os.getpid()}.html"
    page = f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(address)}">'
    write_atomically(forward, page.encode(), 0o600)
    option = "" if program.name == OPENER else "--app="
    try:
        subprocess.Popen(
            [program, option + forward.as_uri()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # So that Ctrl-C here doesn't close the user's browser.
            start_new_session=True,
        )
        yield
    finally:
        forward.unlink(missing_ok=True)


def _find_opener(workspace: Path) -> Path | None:
    if not (IS_MAC or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return None
    found = (find_program(name, workspace) for name in (*APP_BROWSERS, OPENER))
    return next((Path(program) for program in found if program), None)


def _snap_folder(program: Path) -> Path | None:
    if program.name not in SNAPS:
        return None
    folder = Path.home() / "snap" / SNAPS[program.name] / "common"
    return folder if folder.is_dir() else None


async def serve(bus: Bus, port: int, *, opens_window: bool) -> None:
    listener = _listen(port)
    port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
    address = f"http://127.0.0.1:{port}/?token={token}"
    if bus.serves(ForbidPort):
        await bus.request(ForbidPort(port))
    manager = ConversationManager(bus, Path.cwd())
    app = cast(Any, AuthMiddleware(_application(bus, manager, token), token))
    config = Config()
    config.bind, config.errorlog = [f"fd://{listener.detach()}"], None
    config.include_server_header = False
    config.websocket_max_message_size, config.websocket_ping_interval = MAX_SOCKET_BYTES, 20
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(hypercorn.trio.serve, app, config)
            say(address)
            remark("clio-coder gui: the app is at that address until you press Ctrl-C.")
            if opens_window:
                state = (await bus.request(FindDirectories())).state
                with opened_window(address, state, manager.workspace):
                    await trio.sleep_forever()
    finally:
        await manager.close()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else "that is not permitted"
        raise UserError(
            f"Can't serve on port {port}: {cause}. Give another --port, or none for a free one."
        ) from None


def _application(bus: Bus, manager: ConversationManager, token: str) -> Starlette:
    page = (WEB / "index.html").read_text("utf-8").replace("{token}", html.escape(token))

    async def index(_: Request) -> HTMLResponse:
        return HTMLResponse(page)

    return Starlette(
        routes=[
            Route("/", index),
            # A module can't send a header with its imports, but it does keep their folder.
            Mount(f"/assets/{token}", StaticFiles(directory=WEB)),
            *ConversationRoutes(bus, manager).routes(),
            *ProjectRoutes(bus, manager).routes(),
            *MatchRoutes(bus, manager).routes(),
        ]
    )
