"""The reference servers, and the SDK's own server over HTTP."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
import trio

from clio_coder.schemas.addons import AddServers
from clio_coder.schemas.sessions import Authority, Notice
from harness import call, git, mcp_server, need, say
from harness.judging import allow, appoint, block
from harness.mcp import declare

HTTP_SERVER = """
import socket, sys, uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sums")

@server.tool()
def add(a: int, b: int, context: Context) -> str:
    return f"{a + b} for {context.request_context.request.headers.get('x-lab')}"

@server.tool()
async def learn(context: Context) -> str:
    server.tool(name="negate")(lambda a: -int(a))
    await context.notify_tools_changed()
    return "Learnt."

config = uvicorn.Config(server.streamable_http_app(), log_level="error")
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", HTTP_SERVER, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            server.kill()


def test_a_read_tool_runs_and_any_other_goes_to_the_judge(clio, model, new_model):
    clio.write("notes.txt", "one")
    clio.commit("The first notes")
    judge = appoint(clio, new_model("judge"))
    declare(clio, git={"command": "mcp-server-git", "toolActionClasses": {"git_log": "read"}})
    repo = {"repo_path": str(clio.workspace)}
    model.script(
        call("gateway", op="find", query="git log"),
        call("gateway", op="call", capability="mcp_git__git_log", args=repo),
        call("mcp_git__git_create_branch", **repo, branch_name="refused"),
        call("mcp_git__git_create_branch", **repo, branch_name="wanted"),
        say("Done."),
    )
    judge.script(block(), allow())
    clio("run", "Make the branch wanted.")
    found, log, refused, _ = model.results
    assert found.startswith("mcp_git__git_log(repo_path")
    assert "The first notes" in log
    assert "Blocked" in refused
    assert git(clio.workspace, "branch", "--format=%(refname:short)").split() == ["main", "wanted"]
    assert len(judge.requests) == 2


async def test_the_filesystem_server_works_from_the_common_json(live, clio):
    program = need(shutil.which("mcp-server-filesystem"), "the reference filesystem server")
    entry = {"command": program, "args": ["."], "actionClass": "read"}
    (clio.config / "mcp.json").write_text(json.dumps({"mcpServers": {"My Files": entry}}))
    path = clio.write("notes.txt", "293.1 K")
    message = await live.call("mcp_my-files__read_text_file", path=str(path))
    assert message.result.text == "293.1 K"
    assert not [notice for notice in live.seen(Notice) if "MCP" in notice.text]


async def test_an_http_server_gets_its_headers_and_adds_tools(live, clio, url, monkeypatch):
    monkeypatch.setenv("LAB", "optics")
    declare(clio, sums={"url": url, "headers": {"X-Lab": "${LAB}"}, "actionClass": "read"})
    assert (await live.call("mcp_sums__add", a=2, b="3")).result.text == "5 for optics"
    with trio.fail_after(60):
        while (negated := await live.call("mcp_sums__negate", a="2")).status != "done":
            await live.call("mcp_sums__learn")
    assert negated.result.text == "-2"


class Forgetful(BaseHTTPRequestHandler):
    """Serves the handshake era over HTTP, and knows a session for one call only."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        sessions, session = self.server.sessions, self.headers["mcp-session-id"]
        if message["method"] == "initialize":
            sessions.add(session := os.urandom(4).hex())
        status = 404 if session not in sessions else 200 if "id" in message else 202
        body = b""
        if status == 200:
            reply = mcp_server.answer(message["method"], message.get("params", {}), "plain")
            body = json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}).encode()
        if message["method"] == "tools/call":
            sessions.discard(session)
        self.send_response(status)
        self.send_header("content-type", "application/json")
        if status == 200:
            self.send_header("mcp-session-id", session)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


async def test_a_forgotten_session_is_opened_again_and_a_huge_body_refused(live, clio):
    with ThreadingHTTPServer(("127.0.0.1", 0), Forgetful) as server:
        server.sessions = set()
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        declare(clio, lab={"url": f"http://127.0.0.1:{server.server_port}", "actionClass": "read"})
        one, two, flood = [
            (await live.call("mcp_lab__echo", text=text)).result.text
            for text in ("one", "two", "flood")
        ]
        await live.command("/mcp reload")
        server.shutdown()
    assert (one, two) == ("echo got one", "echo got two")
    assert "more than 16 MiB" in flood


@pytest.mark.parametrize(
    ("safety", "authority"),
    [
        ({"network": "off"}, Authority()),
        ({"network": "allowlist", "networkAllowlist": ["example.invalid"]}, Authority()),
        ({}, Authority(network=False)),
    ],
)
async def test_a_session_without_network_contacts_no_server(live, clio, safety, authority):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        entry = {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", "timeoutMs": 500}
        clio.set(safety=safety)
        declare(clio, own=entry)
        session = await live.open(authority=authority)
        await live.request(AddServers(session, {"editor": entry}))
        await live.call("gateway", op="find")
        for name in ("mcp_own__add", "mcp_editor__add"):
            assert (await live.call(name)).status == "not_run"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_an_address_where_nothing_listens_is_one_clear_error(clio):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        declare(clio, gone={"url": f"http://127.0.0.1:{unused.getsockname()[1]}/mcp"})
        said = clio("mcp", "test", "gone", code=1).stderr
    assert "gone did not start" in said
    assert said.count("\n") == 1
