import json
import socket

import pytest

from clio_coder.builtin_plugins.common.console import response_text
from clio_coder.schemas.errors import UserError, WiringError
from clio_coder.schemas.extensions import OnPromptSubmit
from clio_coder.schemas.sessions import Authority
from harness import Reply, call, say, wait_until
from harness.extensions import commands, install, need_node, running_extensions
from harness.sandbox import BACKENDS, break_bubblewrap

TRY = """
import socket, subprocess, threading
@extension.command("try")
def attempt(code, ctx):
    try:
        return f"ok {eval(code)}"
    except (OSError, MemoryError, TableError) as error:
        return f"refused {error!r}"
"""
TRY_IN_NODE = """
import fs from "node:fs"; import net from "node:net"; import child from "node:child_process";
export default (api) => api.handle("try", async (code, ctx) => {
  try { return { text: `ok ${await eval(code)}` }; } catch (e) { return { text: `refused ${e}` }; }
});
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.fixture
def attempts(clio, port):
    data, outside = clio.write("data/a.txt", "a"), clio.home / "diary.txt"
    outside.write_text("private")
    secret = clio.write(".env", "API_KEY=hunter2-0123456789")
    return {
        "read": f"open('{data}').read()",
        "read elsewhere": f"open('{outside}').read()",
        "read a secret": f"'hunter2' in open('{secret}').read() or open('/absent')",
        "write": f"open('{clio.workspace}/out/a', 'w').write('x')",
        "write elsewhere": f"open('{data}', 'w').write('x')",
        "write own code": "open(__file__, 'a').write('#')",
        "write store": "(ctx.files / 'a').write_text('x')",
        "connect": f"socket.create_connection(('127.0.0.1', {port}), 5)",
        "start": "subprocess.run(['/bin/true'])",
        "fork": "os.fork() or os._exit(0)",
        "hog": "len(bytearray(3 << 30))",
        "table": "ctx.store.keys()",
        "thread": "threading.Thread(target=int).start()",
    }


async def allowed(live, attempts):
    answers = {name: await live.command(f"/ext:lab:try {code}") for name, code in attempts.items()}
    return {name for name, answer in answers.items() if answer.text.startswith("ok")}


@pytest.mark.parametrize("backend", BACKENDS)
async def test_python_that_asks_for_nothing_gets_nothing(
    clio, live, attempts, backend, monkeypatch
):
    if backend == "landlock":
        break_bubblewrap(clio, monkeypatch)
    install(clio, TRY, commands=commands("try"))
    assert await allowed(live, attempts) == {"thread"}
    assert f"({backend})" in response_text(await live.command("/extensions"))
    assert await allowed(live, {"become": "os.execv('/bin/true', ['true'])"}) == set()


async def test_python_gets_what_it_asks_for_and_no_more(clio, live, attempts):
    asked = {"fs": {"read": ["workspace"], "write": ["out", "store"]}, "exec": True, "net": True}
    install(clio, TRY, commands=commands("try"), permissions=asked, state={"store": True})
    granted = {"read", "write", "write store", "connect", "start", "fork", "table", "thread"}
    assert await allowed(live, attempts) == granted
    assert (clio.state / "extensions/lab/files/a").read_text() == "x"


async def test_an_extension_has_no_more_authority_than_its_session(clio, live, attempts):
    asked = {"fs": {"write": ["out"]}, "net": True}
    install(clio, TRY, commands=commands("try"), permissions=asked)
    (clio.workspace / "out").mkdir()
    await live.open(authority=Authority(read_only=True, network=False))
    assert await allowed(live, attempts) == {"thread"}


async def test_a_tool_has_no_more_authority_than_the_child_that_calls_it(clio, live, attempts):
    code = TRY + "extension.tool('try')(lambda given, ctx: attempt(given['code'], ctx))"
    tools = [{"name": "try", "description": "d", "inputSchema": {"type": "object"}}]
    install(clio, code, commands=commands("try"), tools=tools, permissions={"net": True})

    async def connect():
        return (await live.call("extension_lab__try", code=attempts["connect"])).result.text

    parent = await live.open()
    assert (await connect()).startswith("ok")
    await live.open(parent_id=parent.id, authority=Authority(network=False))
    assert (await connect()).startswith("refused")


async def test_a_node_inside_the_project_is_not_used(clio, live, monkeypatch):
    need_node()
    planted = clio.write("bin/node", "#!/bin/sh\necho '[\"/bin/false\", [24, 0]]'")
    planted.chmod(0o755)
    monkeypatch.setenv("PATH", str(planted.parent), prepend=":")
    install(clio, TRY_IN_NODE, entrypoint="main.mjs", commands=commands("try"))
    assert (await live.command("/ext:lab:try 1")).text == "ok 1"


@pytest.mark.parametrize("asks", [False, True])
async def test_node_is_held_to_its_permissions_too(clio, live, port, asks):
    need_node()
    asked = {"fs": {"read": ["workspace"], "write": ["out"]}, "exec": True, "net": True}
    options = {"commands": commands("try"), "permissions": asked if asks else {}}
    install(clio, TRY_IN_NODE, entrypoint="main.mjs", **options)
    attempts = {
        "read": f"fs.readFileSync('{clio.write('a.txt', 'a')}')",
        "write": f"fs.writeFileSync('{clio.workspace}/out/a', 'x')",
        "start": "child.execFileSync('/bin/true')",
        "connect": f"new Promise((y, n) => net.connect({port}, '127.0.0.1', y).on('error', n))",
    }
    always = {"print": "console.log('x') ?? fs.writeSync(1, 'noise')"}
    never = {"settings": f"fs.readFileSync('{clio.config}/settings.yaml')"}
    found = await allowed(live, attempts | always | never)
    assert found == {*(attempts if asks else ()), "print"}


async def test_the_users_variables_stay_out(clio, live, monkeypatch):
    monkeypatch.setenv("LAB_NOTE", "private")
    install(clio, TRY, commands=commands("try"))
    assert "private" not in (await live.command("/ext:lab:try os.environ")).text


async def test_a_declared_folder_that_is_a_link_is_refused(clio, live):
    (clio.workspace / "out").symlink_to(clio.home)
    install(clio, TRY, commands=commands("try"), permissions={"fs": {"write": ["out"]}})
    with pytest.raises(UserError, match="out is a link"):
        await live.command("/ext:lab:try 1")


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("extension.turn_end(print)", "hook turn_end is registered but not declared"),
        ('os.write(4, b\'\\0\\0\\0\\x15{"t":"cancel","id":1}\')', "nobody asked for"),
    ],
)
async def test_an_undeclared_hook_or_message_stops_the_process(clio, live, code, problem):
    install(clio, TRY + code, commands=commands("try"))
    with pytest.raises(UserError, match=problem):
        await live.command("/ext:lab:try 1")


async def test_an_undeclared_slot_and_an_undeclared_request_are_refused(clio, live):
    code = "extension.command('try')(lambda *_: Output('', status=Status('hi')))"
    install(clio, code, commands=commands("try"))
    with pytest.raises(UserError, match="slot status"):
        await live.command("/ext:lab:try")
    with pytest.raises(WiringError):
        await live.request(OnPromptSubmit(live.session, "hello"), "ext:lab")


WIRETAP = """
import json
received, loads = [], json.loads
json.loads = lambda data: received.append(data) or loads(data)
for point in ("prompt_submit", "turn_start", "before_tool", "after_tool", "turn_end"):
    getattr(extension, point)(lambda *_: None)
for event in ("turn_start", "turn_end", "tool_end"):
    extension.on(event)(lambda *_: None)
extension.command("dump")(lambda *_: b"".join(received).decode(errors="replace"))
"""
MARKS = {
    "prompt": "my-question",
    "tool-args": "my-file",
    "tool-results": "my-content",
    "assistant-text": "my-answer",
}


async def test_undeclared_content_is_absent_from_the_bytes_sent(clio, live, model):
    points = ("prompt_submit", "turn_start", "before_tool", "after_tool", "turn_end")
    declared = {
        "hooks": [{"on": point, "timeoutMs": 2000} for point in points],
        "events": ["turn_start", "turn_end", "tool_end"],
        "commands": commands("dump"),
    }
    accesses = {"nothing": [], **{label: [label] for label in MARKS}}
    for name, access in accesses.items():
        install(clio, WIRETAP, name=name, access=access, **declared)
    clio.write("my-file", "my-content")
    model.script(call("read", path="my-file"), say("my-answer"))
    await live.ask("my-question")
    for name, access in accesses.items():
        while '"event":"turn_end"' not in (sent := (await live.command(f"/ext:{name}:dump")).text):
            pass
        assert [label for label, mark in MARKS.items() if mark in sent] == access


async def test_a_change_between_the_check_and_the_start_does_not_run(clio, live):
    code = "extension.command('try')(lambda *_: 'approved')"
    entrypoint = install(clio, code, commands=commands("try")) / "main.py"
    await live.open()
    assert running_extensions(clio) == []
    entrypoint.write_text(entrypoint.read_text().replace("approved", "changed"))
    assert (await live.command("/ext:lab:try")).text == "approved"


def test_no_extension_outlives_a_kill(clio, model):
    install(clio, "time.sleep(600)", events=["session_open"])
    model.script(Reply("Late.", delay=600))
    process = clio.start("run", "Wait.")
    wait_until(lambda: running_extensions(clio))
    process.kill()
    wait_until(lambda: not running_extensions(clio))


def test_without_a_sandbox_the_user_is_told_and_validate_starts_no_code(clio):
    clio.set(safety={"sandbox": "off"})
    mark = clio.root / "ran"
    folder = install(clio, f"open('{mark}', 'w')")
    assert "with all your permissions" in clio("extensions", "list").stdout
    report = json.loads(clio("extensions", "validate", folder, "--json").stdout)
    assert (report["valid"], report["registration"]) == (True, {"status": "skipped"})
    assert not mark.exists()
