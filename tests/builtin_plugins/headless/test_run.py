import json
import os
import resource
import signal
import socket
import subprocess
import threading

import pytest

from harness import call, fail, say, wait_until


def last_line(done):
    return done.stderr.splitlines()[-1]


def test_stdout_holds_the_answer_alone(clio, model):
    model.script(call("bash", command="echo hi"), say("It says hi."))
    done = clio("run", "-o", "answer.txt", "What", "does it say?")
    assert done.stdout == (clio.workspace / "answer.txt").read_text() == "It says hi.\n"
    assert done.stderr.startswith("clio-coder run: session ")
    assert "bash echo hi" in done.stderr
    assert "What does it say?" in model.requests[0].text


def test_the_json_stream_has_the_documented_frames(clio, model):
    model.script(call("bash", command="echo hi"), say("Done\u2028now.", thinking="Hm."))
    frames = [frame for frame in clio.frames("Go.") if frame["type"] != "notice"]
    assert " ".join(frame["type"] for frame in frames) == (
        "session agent_start turn_start message_start message_end message_start message_end "
        "tool_execution_start tool_execution_end turn_end turn_start message_start thinking_delta "
        "text_delta message_end turn_end agent_end run_end"
    )
    last = {frame["type"]: frame for frame in frames}
    session = {"schemaVersion": 1, "mode": "main", "cwd": str(clio.workspace), "model": "scripted"}
    assert session.items() <= last["session"].items()
    assert last["tool_execution_start"]["args"] == {"command": "echo hi"}
    assert last["tool_execution_end"]["isError"] is False
    assert last["message_end"]["message"]["content"][1] == {
        "type": "text",
        "streamed": True,
        "textLength": 9,
    }
    assert last["turn_end"]["message"]["content"][1]["text"] == "Done\u2028now."
    usage = last["agent_end"]["usage"]
    assert (usage["totalTokens"], usage["apiCalls"], usage["costUsd"]) == (40, 2, None)
    assert (last["run_end"]["exitCode"], last["run_end"]["outcome"]) == (0, "succeeded")


def test_the_terminal_form_ends_in_one_frame_even_if_the_run_never_starts(clio, model):
    model.script(say("Hi."))
    frames = [f for f in clio.frames("--json-events", "terminal", "Go.") if f["type"] != "notice"]
    assert [frame["type"] for frame in frames] == ["session", "turn_start", "agent_end", "turn_end"]
    assert frames[-1]["text"] == "Hi."
    (frame,) = clio.frames("--json-events", "terminal", "--target", "nowhere", "Go.", code=2)
    assert (frame["type"], frame["exitCode"], frame["outcome"]) == ("turn_end", 2, "failed")


def test_piped_input_is_the_task_or_comes_with_it_and_an_idle_pipe_is_no_hang(clio, model):
    model.otherwise = say("Seen.")
    clio("run", input="\ufeffThe whole task.\r\n")
    clio("run", "Explain.", input="A log.")
    idle = clio.start("run", "Alone.", stdin=subprocess.PIPE)
    assert idle.wait() == 0
    sent = [request.body["messages"][-1]["content"] for request in model.requests]
    assert sent == ["The whole task.", "Explain.\n\nA log.", "Alone."]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "There is no task"),
        (["run", "--wat", "x"], "No such option"),
        (["run", "--continue", "x"], "no session in this folder"),
        (["run", "--cwd", "missing", "x"], "not a folder"),
        (["run", "--timeout", "nan", "x"], "Give it a number"),
        (["run", "--session", "", "x"], "--session is empty"),
        (["run", "/context reset"], "use /new"),
        (["run", "/cots"], "Did you mean /cost?"),
        (["rnu", "x"], "Did you mean run?"),
    ],
)
def test_a_usage_mistake_exits_2_with_its_remedy(clio, model, arguments, words):
    assert words in last_line(clio(*arguments, code=2))
    assert not model.requests


def test_a_wrong_key_or_a_dead_endpoint_gives_one_line_and_keeps_the_task(clio, model):
    model.script(fail(401, "Incorrect API key"), say("Here."))
    assert "key" in last_line(clio("run", "The first task.", code=1))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        clio.set(targets=[clio.target(model, url=f"http://{address}")])
        assert address in last_line(clio("run", "--continue", "The second task.", code=1))
    clio.set(targets=[clio.target(model)])
    clio("run", "--continue", "Try again.")
    assert all(f"The {nth} task." in model.requests[-1].text for nth in ("first", "second"))


def test_bad_settings_name_the_file_and_line(clio):
    (clio.config / "settings.yaml").write_text("version: 2\nsafety:\n  sandbox: maybe\n")
    (line,) = clio("run", "Go.", code=1).stderr.splitlines()
    assert all(word in line for word in ("settings.yaml", "3", "required"))


def test_a_journal_that_cannot_grow_stops_the_run_and_loses_nothing(clio, model):
    def with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    def with_no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    clio("run", "Talk.", code=1, preexec_fn=with_no_room)
    assert not list(clio.state.glob("sessions/*"))
    model.script(say("x" * 50_000), say("Back."))
    assert "journal.jsonl" in last_line(clio("run", "Talk.", code=1, preexec_fn=with_little_room))
    assert "damaged" not in clio("run", "--continue", "Again.").stderr
    assert "Talk." in model.requests[-1].text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_run_in_order(clio, model, number):
    model.script(call("bash", command="touch started; sleep 60"))
    process = clio.start("run", "--json", "Wait.")
    wait_until((clio.workspace / "started").exists)
    process.send_signal(number)
    stdout, stderr = process.communicate()
    frames = {frame["type"]: frame for frame in map(json.loads, stdout.splitlines())}
    assert process.returncode == frames["run_end"]["exitCode"] == 128 + number
    assert frames["tool_execution_end"]["result"]["details"]["status"] == "stopped"
    assert stderr.splitlines()[-1] == "clio-coder: Stopped."


def test_timeouts_limits_and_loops_have_their_exit_codes(clio, model):
    model.script(say("Late.", delay=60))
    assert clio.frames("--timeout", "1", "Go.", code=124)[-1]["outcome"] == "timed_out"
    model.steps.clear()
    model.otherwise = call("bash", command="true")
    assert "Stopped a loop" in last_line(clio("run", "Go.", code=1))
    clio.set(targets=[clio.target(model, pricing={"input": 100_000, "output": 0})])
    assert "cost limit" in last_line(clio("run", "--max-cost-usd", "0.5", "Go.", code=4))


def test_a_refusal_shows_on_stderr_and_in_json_and_fails_a_run_that_did_nothing_else(clio, model):
    model.script(call("bash", command="cat .env"), say("I could not."))
    done = clio("run", "--json", "Show the key.", code=1)
    assert "Blocked by rule secret_path_bash" in done.stderr
    assert '"rule": "secret_path_bash"' in done.stdout
    assert "noop" in last_line(done)
    model.script(
        call("bash", command="cat .env"), call("write", path="a", content=""), say("Done.")
    )
    clio("run", "Make a.")
    model.script(say("Nothing to do."))
    clio("run", "--fail-on-noop", "Make b.", code=1)


def test_with_no_model_a_server_that_is_found_is_used_only_on_the_users_word(clio, model):
    clio.set(targets=[], chat={"target": None}, discovery={"servers": [model.origin]})
    assert "--yes" in last_line(clio("run", "Go.", code=2))
    assert not model.requests
    model.script(say("Found."), say("Remembered."))
    assert clio("run", "--yes", "Go.").stdout == "Found.\n"
    assert clio("run", "Go.").stdout == "Remembered.\n"


def test_a_run_stops_when_the_reader_of_its_json_leaves(clio, model):
    left = threading.Event()
    model.script(lambda _: left.wait(60) and call("bash", command="sleep 30; touch late"))
    process = clio.start("run", "--json", "Go.")
    process.stdout.readline()
    process.stdout.close()
    left.set()
    assert process.wait() == 141
    assert "Broken pipe" not in process.stderr.read()
    assert not (clio.workspace / "late").exists()


def test_the_answer_can_be_saved_to_a_pipe(clio, model):
    os.mkfifo(pipe := clio.home / "pipe")
    model.script(say("Hi."))
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        clio("run", "-o", pipe, "Hello.")
        assert reader.read() == "Hi.\n"


def test_a_conversation_stays_with_its_target_until_another_is_named(clio, model, new_model):
    private = new_model("private")
    clio.set(targets=[clio.target(model), clio.target(private)])
    model.otherwise, private.otherwise = say("Usual."), say("Private.")
    options = (["--target", "private"], ["--continue"], ["--continue", "--model", "scripted/big"])
    answers = [clio("run", *given, "Who?").stdout for given in options]
    assert answers == ["Private.\n", "Private.\n", "Usual.\n"]
    assert model.requests[0].body["model"] == "big"


def test_an_unknown_tool_and_a_start_in_the_home_folder_draw_warnings(clio, model):
    model.script(say("Hi."))
    said = clio("run", "--allow-tools", "raed,ls,web_fetch", "Hello.", cwd=clio.home).stderr
    assert "this run has no raed." in said
    assert "start in a subfolder" in said


def test_output_that_cannot_be_written_gives_one_line_and_loses_no_answer(clio, model):
    model.otherwise = say("Hi.")
    with open("/dev/full", "w") as full:
        assert "No space left" in last_line(clio("run", "Hello.", code=1, stdout=full))
        assert clio.start("run", "Hello.", stderr=full).communicate()[0] == "Hi.\n"
