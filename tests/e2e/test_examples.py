"""Each example goes from `init` to a second user's install by git URL, and through an upgrade."""

import json
import shutil
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import h5py
import pytest
from ruamel.yaml import YAML

from clio_coder.schemas.views import ViewShown
from harness import Clio, call, git, need, say
from harness.command import REPOSITORY

TOKEN = "archive-token-0123456789"


class Author:
    """Another user than `clio`, who keeps one example in a subfolder of a git repository."""

    def __init__(self, clio):
        self.clio = clio
        self.url = clio.workspace.as_uri()

    def begin(self, name, template):
        self.name, self.folder = name, self.clio.workspace / name
        self.clio("extensions", "init", name, "--template", template, "--dir", name)
        shutil.copytree(REPOSITORY / "examples" / name, self.folder, dirs_exist_ok=True)

    def declare(self, version, **runtime):
        file = self.folder / "clio-coder-extension.yaml"
        manifest = YAML().load(file)
        manifest["version"] = version
        manifest["runtime"].update(runtime)
        YAML().dump(manifest, file)

    def change_code(self, old, new):
        file = self.folder / "runtime/extension.py"
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def publish(self, message):
        assert "Valid." in self.clio("extensions", "validate", self.name).stdout
        assert " passed" in self.clio("extensions", "test", self.name).stdout
        self.clio.commit(message)


class Archive(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        self.send_response(200)
        self.end_headers()
        # An archive that repeats the token must not pass it on to the model.
        record = {"material": "quartz", "askedBy": self.headers["Authorization"]}
        self.wfile.write(json.dumps(record).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def new_archive():
    servers = []

    def start():
        servers.append(server := HTTPServer(("127.0.0.1", 0), Archive))
        server.asked, server.host = [], f"127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def author(clio, model):
    user = Clio(clio.root / "author", model)
    yield Author(user)
    user.close()


def install(clio, author, *options):
    shown = clio("extensions", "install", author.url, "--subdir", author.name, *options).stdout
    assert git(author.folder, "rev-parse", "HEAD")[:7] in shown


def decline_update(clio, author, news):
    """With no terminal and no `--yes`, `update` shows what is new and stops."""
    shown = clio("extensions", "update", author.name, code=1).stdout
    assert "Release 0.2.0" in shown
    assert [line for line in shown.splitlines() if line.lstrip().startswith("+") and news in line]


def run(clio, *calls, code=0):
    """Return what the model is told of these calls."""
    clio.model.script(*calls, say("Done."))
    clio("run", "Go on", code=code)
    return clio.model.results


def test_the_guard_keeps_raw_from_tools_commands_and_scripts(clio, author):
    author.begin("raw-guard", "hook")
    author.publish("Release 0.1.0")
    install(clio, author)
    raw = clio.write("raw/run1.csv", "293.1\n")
    clio.write("spoil.py", "open('raw/run1.csv', 'w')")
    clio.write("add.py", "open('raw/x', 'w')")
    clio.write("copy_raw.py", "import shutil\nshutil.copytree('raw', 'derived')")

    # The script comes first: the very call that the guard first hears of must be held.
    results = run(
        clio,
        call("bash", command="python3 spoil.py"),
        call("bash", command="python3 add.py"),
        call("bash", command="python3 copy_raw.py"),
        call("write", path="derived/../raw/run1.csv", content="0"),
        call("bash", command="echo 0 > raw/run1.csv"),
        code=None,
    )
    assert all("protected by extension:raw-guard" in result for result in results[:2])
    assert all("instrument's output" in result for result in results[3:])
    assert (list(raw.parent.iterdir()), raw.read_text()) == ([raw], "293.1\n")
    assert (clio.workspace / "derived/run1.csv").read_text() == "293.1\n"

    author.declare("0.2.0", access=["tool-args"])
    author.change_code("Write to derived/.", "Write to results/.")
    author.publish("Release 0.2.0")
    spoil = call("write", path="raw/run1.csv", content="0")
    decline_update(clio, author, "see the arguments of tool calls")
    assert "Write to derived/." in run(clio, spoil, code=1)[0]
    clio("extensions", "update", "raw-guard", "--yes")
    assert "Write to results/." in run(clio, spoil, code=1)[0]
    assert raw.read_text() == "293.1\n"


def test_the_catalog_has_h5py_a_setting_and_a_token_for_one_host(clio, author, new_archive):
    def describe(server):
        clio("extensions", "config", "h5-catalog", "samples", f"http://{server.host}/optics")
        return run(clio, call("extension_h5-catalog__describe", file="run.h5"))[0]

    def release(version, *servers):
        permissions = {"fs": {"read": ["workspace"]}, "net": [server.host for server in servers]}
        author.declare(version, permissions=permissions)
        author.publish(f"Release {version}")

    archive, mirror = new_archive(), new_archive()
    author.begin("h5-catalog", "tool")
    release("0.1.0", archive)
    install(clio, author, "--python", sys.prefix)
    clio("extensions", "config", "h5-catalog", "token", input=f"{TOKEN}\n")
    with h5py.File(clio.workspace / "run.h5", "w") as file:
        file["scan/kelvin"] = [293.1, 293.4]
        file.attrs["sample"] = "S1"

    result = describe(archive)
    assert '"scan/kelvin":{"shape":[2],"dtype":"float64"}' in result
    assert "quartz" in result
    assert archive.asked == [("/optics/S1", f"Bearer {TOKEN}")]

    release("0.2.0", archive, mirror)
    decline_update(clio, author, mirror.host)
    assert "403" in describe(mirror)
    assert not mirror.asked
    clio("extensions", "update", "h5-catalog", "--yes")
    assert "quartz" in describe(mirror)
    assert mirror.asked == archive.asked
    assert not [request for request in clio.model.requests if TOKEN in request.text]


async def test_the_formatter_follows_each_edit_and_shows_a_status(clio, author, live):
    for user in (clio, author.clio):
        (programs := user.home / ".local/bin").mkdir(parents=True)
        shutil.copy(need(shutil.which("ruff", path=clio.env["PATH"]), "ruff"), programs)
    author.begin("format-on-edit", "status")
    author.publish("Release 0.1.0")
    install(clio, author)

    written, _, edited = run(
        clio,
        call("write", path="fit.py", content="x=1\n"),
        call("read", path="fit.py"),
        call("edit", path="fit.py", edits=[{"oldText": "x = 1", "newText": "x=[1,2]"}]),
    )
    assert "ruff reformatted fit.py" in written
    assert "ruff reformatted fit.py" in edited
    assert (clio.workspace / "fit.py").read_text() == "x = [1, 2]\n"

    author.declare("0.2.0", ui=["status", "toast"])
    author.change_code('"--no-cache"', '"--no-cache", "--config=format.quote-style=\'single\'"')
    author.publish("Release 0.2.0")
    decline_update(clio, author, "toast")
    await live.open(attended=True)
    await live.call("write", path="old.py", content="x='a'\n")
    await live.until(ViewShown, lambda shown: "ruff: formatted old.py" in shown.view.body.text)
    clio("extensions", "update", "format-on-edit", "--yes")
    await live.command("/reload extensions")
    await live.call("write", path="new.py", content="x='a'\n")
    assert (clio.workspace / "old.py").read_text() == 'x = "a"\n'
    assert (clio.workspace / "new.py").read_text() == "x = 'a'\n"
