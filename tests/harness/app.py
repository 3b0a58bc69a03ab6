"""The desktop app as a user meets it: the real command, and windows of a real Chromium."""

import json
import os
import selectors
import signal
import socket
import socketserver
import threading
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import msgspec
from playwright.sync_api import expect, sync_playwright

from clio_coder.builtin_plugins.browser.chromium.engine import SWITCHES
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
)
from harness.command import wait_until
from harness.sites import need_chromium

PATIENCE_MS = int(os.environ.get("CLIO_TEST_PATIENCE_MS", 120_000))
QUIET = list(SWITCHES)
SCREENSHOTS = os.environ.get("CLIO_TEST_SCREENSHOTS")
"""A folder for pictures of each page that the tests pass, in each of `LOOKS`."""
WIDE, NARROW = {"width": 1360, "height": 860}, {"width": 420, "height": 860}
LOOKS = (("narrow", "light", NARROW), ("dark", "dark", WIDE), ("light", "light", WIDE))
MIDDLE_PIXEL = """() => {
  const canvas = document.querySelector("canvas.live");
  const pixel = canvas?.getContext("2d").getImageData(canvas.width / 2, canvas.height / 2, 1, 1);
  return pixel && [...pixel.data.slice(0, 3)].map((value) => value > 128);
}"""


@contextmanager
def launched_chromium():
    program = need_chromium()
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


def store_long_conversation(clio, calls, output="ok\n"):
    """Write a journal with this many shell commands, each with a word from the model."""
    folder = clio.state / "sessions/20260101-120000-0a0a0a"
    entries = [UserMessage("Measure every probe")]
    for n in range(calls):
        command = ToolCall(f"c{n}", "bash", {"command": f"measure {n}"})
        entries += [
            AssistantMessage((Text(f"Now **probe {n}**."), command), "tool_calls", "lab/model"),
            ToolMessage(command.id, "bash", ToolResult(output)),
        ]
    entries.append(AssistantMessage((Text("All are measured."),), model="lab/model"))
    lines = [{"type": "session", "version": 1, "workspace": str(clio.workspace)}]
    lines += [{"type": "entry", "n": n, "at": "", "entry": one} for n, one in enumerate(entries)]
    folder.mkdir(parents=True)
    (folder / "journal.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(lines))


class App:
    """`clio-coder gui`, running."""

    def __init__(self, clio, *arguments, **options):
        self.process = clio.start("gui", *(arguments or ["--no-open"]), **options)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.stderr.read()
        parts = urlsplit(self.address)
        self.origin, self.port = f"http://{parts.netloc}", parts.port
        self.token = parse_qs(parts.query)["token"][0]

    def api(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.origin}/api{path}", data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def stop(self):
        """Press Ctrl-C."""
        if self.process.returncode is None:
            self.process.send_signal(signal.SIGINT)
            _, stderr = self.process.communicate(timeout=60)
            assert "Traceback" not in stderr, stderr
            assert "(a bug;" not in stderr, stderr


class Window:
    """Finds things as a screen reader would, by role and name."""

    def __init__(self, browser, address):
        self.page = browser.new_page(viewport=WIDE)
        self.page.set_default_timeout(PATIENCE_MS)
        self.faults = []
        self.page.on("pageerror", self._note_error)
        self.page.on("console", self._note_violation)
        self.page.goto(address)
        self.log = self.role("log", "Conversation")
        self.panel = self.role("complementary", "Side panel")
        self.composer = self.role("textbox", "Message")

    def _note_error(self, error):
        # A plain Error is the server's refusal, which the user sees as a toast.
        if error.name != "Error" or "(a bug;" in error.message:
            self.faults.append(error.stack)

    def _note_violation(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    def role(self, role, name=None):
        return self.page.get_by_role(role, name=name, exact=True)

    def press(self, name):
        self.role("button", name).click()

    def go(self, name):
        self.role("navigation", "Main").get_by_role("link", name=name).click()

    def send(self, text):
        self.composer.fill(text)
        self.composer.press("Enter")

    def sees(self, text):
        expect(self.log).to_contain_text(text)

    def ask(self, text, answer):
        """Send a message, and wait for the turn to end with this answer."""
        self.send(text)
        self.sees(answer)
        expect(self.role("button", "Stop")).to_be_hidden()

    def open_tab(self, name):
        if not self.panel.is_visible():
            self.press("Side panel")
        self.role("tab", name).click()

    def click_page(self, x, y):
        """Click in the panel's picture, at a place that is given in the page's own pixels."""
        canvas = self.panel.locator("canvas.live")
        expect(canvas).to_be_visible()
        scale = canvas.bounding_box()["width"] / int(canvas.get_attribute("width"))
        canvas.click(position={"x": x * scale, "y": y * scale}, force=True)

    def sees_colour(self, channel):
        """Wait until the middle of the panel's picture is red (0), green (1) or blue (2)."""
        wait_until(lambda: self.page.evaluate(MIDDLE_PIXEL) == [n == channel for n in range(3)])

    def shoot(self, name):
        for look, theme, size in LOOKS if SCREENSHOTS else ():
            self.page.set_viewport_size(size)
            self.page.emulate_media(color_scheme=theme)
            self.page.screenshot(path=Path(SCREENSHOTS, f"{name}-{look}.png"))

    def close(self):
        self.page.close()
        assert not self.faults


class Tunnel(socketserver.ThreadingTCPServer):
    """Forwards another port to the app, as `ssh -L` does, and can be cut."""

    daemon_threads = True

    def __init__(self, app):
        super().__init__(("127.0.0.1", 0), None)
        self.address = app.address.replace(f"127.0.0.1:{app.port}", f"localhost:{self.port}")
        self.is_up, self._app_port, self._clients = True, app.port, []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def port(self):
        return self.server_address[1]

    def finish_request(self, client, _):
        if not self.is_up:
            return
        self._clients.append(client)
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._app_port)) as app:
            selector = selectors.PollSelector()
            for end in (client, app):
                selector.register(end, selectors.EVENT_READ)
            while True:
                source = selector.select()[0][0].fileobj
                if not (data := source.recv(65536)):
                    return
                (app if source is client else client).sendall(data)

    def cut(self):
        self.is_up = False
        for client in self._clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
