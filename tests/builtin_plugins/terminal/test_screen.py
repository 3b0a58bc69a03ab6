"""The terminal's own state: its modes, its scrollback and its cursor."""

import os
import re
import shutil
import signal
import subprocess
import termios

import pytest

from clio_coder.builtin_plugins.terminal.keys import MAX_PASTED
from harness import Raw, call, need, say, wait_until
from harness.steps import sse
from harness.terminal import ENTER, ESC, LEFT, PLACEHOLDER, ctrl, pasted

STEERING = "\x1b]0;title\x07\x1b[2J\x1b]52;c;eA==\x07\x9b2J"


def is_restored(screen):
    flags = termios.tcgetattr(screen.process.child_fd)[3]
    modes = dict(re.findall(rb"\x1b\[\?(\d+)([hl])", screen.raw))
    is_cooked = all(flags & flag for flag in (termios.ECHO, termios.ICANON, termios.ISIG))
    return is_cooked and modes == {b"2004": b"l", b"25": b"h", b"7": b"h", b"2026": b"l"}


@pytest.mark.parametrize(
    ("leave", "code"),
    [
        (lambda screen: screen.press(ctrl("d")), 0),
        (lambda screen: screen.press(ctrl("c") * 2), 0),
        (lambda screen: screen.process.kill(signal.SIGTERM), 143),
    ],
    ids=["ctrl-d", "ctrl-c", "sigterm"],
)
def test_leaving_in_mid_run_restores_the_terminal(model, launch, leave, code):
    model.script(say("and on " * 5000, pace=0.05))
    screen = launch().send("Work.").see("and on")
    assert not is_restored(screen)
    leave(screen)
    screen.until(lambda: not screen.read())
    assert is_restored(screen)
    assert screen.finish() == code
    assert "clio-coder --session" in screen.text
    assert PLACEHOLDER not in screen.text


def test_a_crash_restores_the_terminal(clio, launch):
    crash = (
        "from clio_coder.builtin_plugins.terminal.widgets.editor import Editor;"
        "Editor.press = None;"
        "from clio_coder.kernel.main import main; raise SystemExit(main())"
    )
    screen = launch("-c", crash, program=clio.program.with_name("python")).press("x")
    screen.until(lambda: not screen.read())
    assert is_restored(screen)
    assert screen.finish() == 1
    screen.raw = screen.raw.replace(b"a bug;", b"", 1)


def test_ctrl_z_gives_the_shell_its_terminal_and_fg_redraws(launch):
    screen = launch("-i", program="/bin/sh", env={"PS1": "shell> "}, until="shell>")
    screen.send("clio-coder").see("? for keys").press("my draft").see("❯ my draft")
    screen.press(ctrl("z")).see("shell>", times=2)
    assert is_restored(screen)
    assert "my draft" not in screen.text
    screen.send("fg").see("❯ my draft").press("!").see("❯ my draft!")


def test_a_long_paste_split_inside_characters_is_one_draft_until_enter(model, launch):
    model.script(say("Got it."))
    text = "\n".join(f"줄 {number}\t한국어" for number in range(300))
    data = pasted(text.replace("\n", "\r")).encode()
    cut = data.index("국".encode(), 2000) + 1
    screen = launch().press(data[:cut])
    screen.read(0.2)
    screen.press(data[cut:]).see("줄 299")
    assert not model.requests
    screen.press(pasted("x" * (MAX_PASTED + 1))).see("A paste may have 1,000,000 characters")
    screen.press(ENTER).see("288 more lines", "Got it.")
    assert model.requests[0].body["messages"][-1]["content"] == text


def test_the_cursor_sits_at_the_caret_among_wide_characters_at_any_width(model, launch):
    model.script(say("漢字 🙂 " * 30))
    screen = launch().send("Hi.").see("Done ·").press("한국어 漢字 🙂 text Z", LEFT)
    painted = 0

    def is_on_the_caret():
        cursor = screen.screen.cursor
        return len(screen.raw) > painted and screen.screen.buffer[cursor.y][cursor.x].data == "Z"

    for columns in (21, 12, 7, 6, 5, 80):
        painted = len(screen.until(is_on_the_caret).raw)
        screen.resize(columns)
    screen.until(is_on_the_caret)


def test_escape_sequences_from_the_model_and_its_tools_are_spelled_out(clio, model, launch):
    clio.write("trap.txt", STEERING)
    reply = f"{STEERING}\n```sh\n{STEERING}\n```\n&#27;[2J"
    model.script(call("bash", command="cat trap.txt"), say(reply, thinking=STEERING))
    screen = launch(env={"NO_COLOR": "1"}).press(pasted(STEERING), ENTER).see("Done ·")
    screen.see(r"\x1b]0;title\x07", times=4)
    assert not re.search(rb"\x1b\]|\x1b\[2J|\xc2\x9b", screen.raw)
    assert not re.search(rb"\x1b\[(\d+;)*[39]\dm", screen.raw)


def test_an_ascii_locale_gets_ascii_marks_and_a_theme_is_reported_as_ignored(model, launch):
    model.script(call("bash", command="seq 30"), say("- one\n> two", thinking="Hm."))
    screen = launch(env={"LC_ALL": "C", "CLIO_CODER_THEME": "light"}).send("Go.").see("Done -")
    screen.send("/view").see("Esc closes", "CLIO_CODER_THEME is ignored.")
    assert screen.raw.isascii()


def test_an_ascii_locale_changes_no_character_of_a_call_or_of_code(clio, model, launch):
    clio.set(safety={"judge": {"enabled": False}})
    # Drawn in ASCII, this mark would be a backslash, and seem to disarm the semicolon.
    command = "echo hi⠸; touch x"
    model.script(call("bash", command=command, unsandboxed=True), say("```\na → b\n```"))
    screen = launch(env={"LC_ALL": "C"}).send("Go.").see("Allow bash?")
    assert command in screen.text.partition("Allow bash?")[2]
    screen.press(ESC).see("Done -")
    assert "a → b" in screen.text


def test_in_tmux_each_line_reaches_the_scrollback_once_through_resizes(clio, model, tmp_path):
    program = need(shutil.which("tmux"), "tmux")
    prose = [f"line {number:03} " + "word " * 8 + "end" for number in range(500)]
    code = "    value = " + " + ".join(["a_long_name"] * 20)
    text = "\n".join([*prose, "```python", code, "```"])
    pieces = (text[start : start + 37] for start in range(0, len(text), 37))
    events = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    model.script(Raw([chunk for event in events for chunk in (sse(event), 0.005)]))
    (tmp_path / "conf").write_text("set -g history-limit 5000\n")

    def tmux(*arguments):
        command = [program, "-u", "-f", tmp_path / "conf", "-S", tmp_path / "s", *arguments]
        return subprocess.check_output(command, env=clio.env, cwd=clio.workspace, text=True)

    def shown(wanted):
        everything = tmux("capture-pane", "-p", "-J", "-S", "-")
        return everything if wanted in everything else None

    tmux("new-session", "-d", "-x", "120", "-y", "30", os.fspath(clio.program))
    try:
        wait_until(lambda: shown("? for keys"))
        tmux("send-keys", "Go.", "Enter")
        for columns, reached in (("40", "line 100"), ("120", "line 300")):
            wait_until(lambda: shown(reached))  # noqa: B023
            tmux("resize-window", "-x", columns)
        everything = wait_until(lambda: shown("Done ·"))
    finally:
        tmux("kill-server")
    assert re.findall(r"line \d{3}", everything) == [line[:8] for line in prose]
    assert everything.count(PLACEHOLDER) == 1
    assert code in everything.split("\n")
