"""The bytes on standard input and output."""

import json
import random
import subprocess
import uuid
from itertools import takewhile
from types import SimpleNamespace

import trio
import trio.testing

from clio_coder.builtin_plugins.acp import protocol as params
from clio_coder.builtin_plugins.acp.rpc import MAX_IN_FLIGHT, MAX_LINE_BYTES, Peer, Reply
from clio_coder.builtin_plugins.acp.server import PAGE, AcpServer
from clio_coder.builtin_plugins.acp.session import EditorSession
from clio_coder.schemas.agent import Prompt
from clio_coder.schemas.sessions import SessionSummary
from harness import call, say, wait_until
from harness.sandbox import is_running


def line(method, number=None, **params):
    message = {"jsonrpc": "2.0", "method": method, "params": params}
    return json.dumps(message if number is None else message | {"id": number}) + "\n"


def replies(stdout):
    messages = [json.loads(text) for text in stdout.split("\n") if text]
    assert all(message["jsonrpc"] == "2.0" for message in messages)
    return [message for message in messages if "method" not in message]


def start(clio):
    process = clio.start("acp", stdin=subprocess.PIPE)
    process.stdin.write(line("session/new", 1, cwd=str(clio.workspace), mcpServers=[]))
    process.stdin.flush()
    return process, json.loads(process.stdout.readline())["result"]["sessionId"]


def prompt(session, number=2):
    return line(
        "session/prompt", number, sessionId=session, prompt=[{"type": "text", "text": "Go."}]
    )


def test_each_bad_line_gets_its_error_and_the_next_is_served(clio):
    cases = [
        (b"{not json", -32700),
        (b'{"method": "\xff"}', -32700),
        (b'{"params": ' + b"[" * 100_000, -32700),
        (b"[]", -32600),
        (b'{"id": {}, "method": "initialize"}', -32600),
        (b'{"id": 1}', -32600),
        (b"x" * (MAX_LINE_BYTES + 100_000), -32600),
        (line("session/rewind", 2).encode(), -32601),
        (line("initialize", 3).encode(), -32602),
        (line("session/new", 4, cwd="project").encode(), -32602),
        (line("session/new", 5, cwd="/no/such/folder").encode(), -32602),
        (line("session/load", 6, cwd=str(clio.workspace), sessionId="../x").encode(), -32602),
        (prompt("unknown", 7).encode(), -32602),
        (line("session/list", 8, cursor="-1").encode(), -32602),
    ]
    unanswered = [b"", line("unknown").encode(), b'{"id": 99, "result": {}}']
    last = line("initialize", "last", protocolVersion=7).strip().encode()
    script = clio.root / "input"
    script.write_bytes(b"\r\n".join([*(text for text, _ in cases), *unanswered, last]))

    with script.open() as lines:
        process = clio.start("acp", stdin=lines)
        stdout, stderr = process.communicate()

    assert (process.returncode, stderr) == (0, "")
    errors = [reply["error"]["code"] for reply in replies(stdout) if "error" in reply]
    assert sorted(errors) == sorted(code for _, code in cases)
    (served,) = [reply for reply in replies(stdout) if "result" in reply]
    assert (served["id"], served["result"]["protocolVersion"]) == ("last", 1)


def test_no_mangled_request_ends_the_server_or_goes_unanswered(clio):
    chance, whole = random.Random(7), prompt("unknown").strip()
    # The id stays, since a request without one is a notification.
    cuts = [sorted(chance.sample(range(1, whole.index(', "id"')), 2)) for _ in range(300)]
    mangled = [whole[:start] + whole[end:] for start, end in cuts]
    assert len(replies(clio("acp", input="\n".join(mangled)).stdout)) == len(mangled)


async def test_a_flood_of_requests_is_refused_but_a_cancel_still_gets_through():
    source, sink = trio.testing.MemoryReceiveStream(), trio.testing.MemorySendStream()
    source.put_data((line("wait", 1) * (MAX_IN_FLIGHT + 1) + line("cancel")).encode())
    source.put_eof()
    cancelled = trio.Event()

    async def wait(_):
        await cancelled.wait()
        return Reply({})

    async def cancel(_):
        cancelled.set()
        return Reply({})

    await Peer(source, sink).serve({"wait": (dict, wait), "cancel": (dict, cancel)}, lambda: None)

    refusal, *served = replies(sink.get_data_nowait().decode())
    assert "under way already" in refusal["error"]["message"]
    assert [reply["result"] for reply in served] == [{}] * MAX_IN_FLIGHT


async def test_the_list_of_sessions_goes_on_by_its_cursor():
    stored = [SessionSummary(str(n), "/project", "", "", "") for n in range(2 * PAGE)]

    async def request(listing):
        return stored[: listing.limit]

    server = AcpServer(SimpleNamespace(request=request), None)
    first = (await server._list(params.ListSessions())).result
    second = (await server._list(params.ListSessions(cursor=first["nextCursor"]))).result
    listed = [one["sessionId"] for one in first["sessions"] + second["sessions"]]
    assert (listed, second["nextCursor"]) == ([one.id for one in stored], None)


def test_a_folder_outside_ascii_is_served_in_an_ascii_locale(clio):
    folder = clio.workspace / "größe"
    folder.mkdir()
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (reply,) = replies(
        clio("acp", input=line("session/list", 1, cwd=str(folder)), env=plain).stdout
    )
    assert reply["result"]["sessions"] == []


async def test_a_turn_that_fails_as_it_is_cancelled_still_answers_cancelled():
    async def request(_):
        session.cancel()
        raise OSError("The disk is full.")

    bus = SimpleNamespace(request=request, caught_up=trio.lowlevel.checkpoint)
    session = EditorSession(bus, None, None)
    session._ready.set()
    assert await session.prompt(Prompt("1", "Go.")) == "cancelled"


def test_a_cancel_right_behind_its_prompt_is_not_lost(clio, model):
    model.script(say("Late.", delay=600))
    process, session = start(clio)
    process.stdin.write(prompt(session) + line("session/cancel", sessionId=session))
    process.stdin.flush()
    reply = next(found for text in process.stdout for found in replies(text))
    assert reply["result"] == {"stopReason": "cancelled"}


def test_the_end_of_input_stops_the_turn_and_leaves_no_process(clio, model):
    marker = f"600.{uuid.uuid4().int % 10**9}"
    model.script(call("bash", command=f"echo noise; sleep {marker}"))
    process, session = start(clio)
    process.stdin.write(prompt(session))
    process.stdin.flush()
    wait_until(lambda: is_running(marker))

    process.stdin.close()

    assert replies(process.stdout.read())[-1]["result"] == {"stopReason": "cancelled"}
    assert (process.wait(), process.stderr.read()) == (0, "")
    assert not is_running(marker)


def test_an_editor_that_stops_reading_ends_the_server_quietly(clio):
    process, session = start(clio)
    process.stdout.close()
    process.stdin.write(prompt(session))
    process.stdin.flush()
    assert (process.wait(), process.stderr.read()) == (0, "")


def test_an_editor_plans_approves_and_hears_of_a_job(clio, model):
    job = call("bash", command="until test -e go; do sleep 0.05; done", background=True)
    model.script(
        say("1. Run it"), job, call("tasks", steps=[]), say("Started."), say("It is over.")
    )
    process, session = start(clio)

    def until(text, request=""):
        process.stdin.write(request)
        process.stdin.flush()
        return "".join(takewhile(lambda row: text not in row, process.stdout))

    until('"id":2', line("session/set_mode", 2, sessionId=session, modeId="plan"))
    assert "/plan approve" in until("stopReason", prompt(session, 3))
    approval = prompt(session, 4).replace("Go.", "/plan approve")
    assert '"currentModeId":"default"' in until("stopReason", approval)
    clio.write("go", "")
    assert "Job 1 ended" in until("It is over.")
