import errno
import fcntl
import os
import signal
import subprocess
import sys
import urllib.error
from pathlib import Path

import pytest
import trio

from clio_coder.builtin_plugins.local_model.server_options import ServerOptions
from clio_coder.builtin_plugins.local_model.shared_server import SharedServer
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress, StartLocalModel
from clio_coder.schemas.settings import LoadSettings
from harness import Live, wait_until
from harness.command import REPOSITORY

SERVE_UNTIL_INPUT_ENDS = """
import pathlib, sys, trio
from clio_coder.schemas.models import StartLocalModel
from clio_coder.schemas.settings import LoadSettings
from harness import Live

async def main():
    async with Live(pathlib.Path.cwd()).running() as live:
        settings = await live.request(LoadSettings(live.workspace))
        await live.request(StartLocalModel(settings, sys.argv[1]))
        print("ready", flush=True)
        sys.stdin.read()

trio.run(main)
"""


def servers_of(model):
    """Return the command line of each llama-server that serves this file, by process id."""
    table = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,args="], text=True)
    rows = [row.split() for row in table.splitlines() if f"--model {model} " in row]
    return {int(row[0]): " ".join(row) for row in rows if row[1].endswith("llama-server")}


async def test_the_server_wants_a_key_that_no_other_program_can_find(clio, start, post, tiny_gguf):
    server = await start(tiny_gguf)

    with pytest.raises(urllib.error.HTTPError, match="401"):
        await post(server, "/tokenize", {"content": "hi"}, key="guess")
    assert (await post(server, "/tokenize", {"content": "hi"}))["tokens"]
    [command] = servers_of(tiny_gguf).values()
    assert "--host 127.0.0.1 " in command
    assert f"--api-key-file {clio.state}/private/" in command
    assert server.key not in command
    files = [path for path in clio.home.rglob("*") if path.is_file()]
    for path in (path for path in files if server.key.encode() in path.read_bytes()):
        assert path.is_relative_to(clio.state / "private")
        assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("is_killed", [True, False])
def test_the_server_ends_however_we_do(clio, llama_cpp, tiny_gguf, is_killed):
    clio.program = sys.executable
    tests = {"PYTHONPATH": str(REPOSITORY / "tests")}
    process = clio.start("-c", SERVE_UNTIL_INPUT_ENDS, tiny_gguf, env=tests, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    assert servers_of(tiny_gguf)
    (process.kill if is_killed else process.stdin.close)()
    wait_until(lambda: not servers_of(tiny_gguf))


async def test_a_server_that_died_is_reported_and_started_again(live, start, post, tiny_gguf):
    first = await start(tiny_gguf)
    [server] = servers_of(tiny_gguf)
    os.kill(server, signal.SIGKILL)
    await trio.to_thread.run_sync(wait_until, lambda: not servers_of(tiny_gguf))

    second = await start(tiny_gguf)

    assert second.key != first.key
    assert (await post(second, "/tokenize", {"content": "hi"}))["tokens"]
    assert any("perhaps for lack of memory" in event.label for event in live.seen(Progress))


async def test_a_model_that_will_not_load_shows_the_end_of_the_log(start, tiny_gguf):
    tiny_gguf.write_bytes(tiny_gguf.read_bytes()[:-5000])
    with pytest.raises(UserError, match=r"(?s)Could not load.*log ends:.*corrupted or incomplete"):
        await start(tiny_gguf)


async def test_the_context_window_is_a_setting(clio, start, tiny_gguf):
    clio.set(localModel={"contextWindow": 1024})
    assert (await start(tiny_gguf)).context_window == 1024


async def test_processes_share_a_server_that_outlives_the_first(clio, start, post, tiny_gguf):
    clio.program = sys.executable
    tests = {"PYTHONPATH": str(REPOSITORY / "tests")}
    first = clio.start("-c", SERVE_UNTIL_INPUT_ENDS, tiny_gguf, env=tests, stdin=subprocess.PIPE)
    assert first.stdout.readline() == "ready\n"
    running = servers_of(tiny_gguf)

    server = await start(tiny_gguf)
    first.kill()
    first.wait()

    assert (await post(server, "/tokenize", {"content": "hi"}))["tokens"]
    assert servers_of(tiny_gguf) == running


async def test_a_second_run_does_not_read_the_same_prompt_again(
    clio, as_user, llama_cpp, post, tiny_gguf
):
    read = []
    for _ in range(2):
        async with Live(clio.workspace).running() as live:
            settings = await live.request(LoadSettings(live.workspace))
            server = await live.request(StartLocalModel(settings, str(tiny_gguf)))
            body = {"prompt": "the same start " * 30, "n_predict": 1, "grammar": 'root ::= "a"'}
            read.append((await post(server, "/completion", body))["timings"]["prompt_n"])
        await trio.to_thread.run_sync(wait_until, lambda: not servers_of(tiny_gguf))
    assert read[0] > 50
    assert read[1] <= 2


async def test_a_template_without_tools_is_found_out(start, tiny_gguf):
    server = await start(tiny_gguf)
    assert not server.knows_tools
    assert server.parameters > 0


async def test_a_state_folder_without_flock_is_explained(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    (model := tmp_path / "m.gguf").touch()
    program = Path(sys.executable)
    server = SharedServer(program, ServerOptions(model, (), 1), tmp_path / "private")
    monkeypatch.setattr(fcntl, "flock", refuse)
    try:
        with pytest.raises(UserError, match="a disk with locks"):
            await server.connect("m", lambda _: None)
    finally:
        server.leave()
