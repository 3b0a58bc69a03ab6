"""The real command in a pseudo-terminal, judged by what is on the screen."""

import signal
import threading

import pytest

from clio_coder.builtin_plugins.terminal.control.controller import RUN_MAIN
from harness import Reply, call, fail, say, together, wait_until
from harness.judging import appoint, block
from harness.terminal import DOWN, ENTER, ESC, TAB, UP, alt, ctrl

ENDLESS = say("and on " * 5000, pace=0.05)


def test_a_delete_is_previewed_rewound_and_the_rewind_rewound(clio, model, launch):
    readings = clio.write("readings.csv", "probe,kelvin\nA,293.1\n")
    clio.write("AGENTS.md", "Be brief.")
    clio.commit()
    model.script(call("bash", command="rm readings.csv && seq 30"), say("**Tidied** it."))
    screen = launch().see("Clio Coder", "scripted/scripted · default autonomy · AGENTS.md")
    screen.send("Tidy up.").see("❯ Tidy up.", "Tidied it.", "1 call · 20 in · 20 out · 0 cached")
    screen.see("rm readings.csv && seq 30  exit 0 · 30 lines", "… 26 more lines · /view 1")
    screen.see("default · ~/project · main", "% of ")
    assert b"\a" in screen.raw

    screen.send("/view 1").see("1–25 of 3").press(ESC).lose("Esc closes")
    screen.send("/rewind").see("❯ “Tidy up.”", "bring back  readings.csv").press(ENTER)
    screen.see("Rewind to #1", "+A,293.1", "changes stay").press(ESC).lose("Rewind to #1")
    assert not readings.exists()
    screen.send("/rewind 1").see("Rewind to #1").press(ENTER).see("To undo that: /rewind 2")
    assert readings.read_text() == "probe,kelvin\nA,293.1\n"
    screen.send("/rewind 2").see("Rewind to #2").press("r").see("To undo that: /rewind 3")
    assert not readings.exists()
    assert screen.send("/quit").finish() == 0


def test_a_secret_file_is_refused_with_its_rule_whoever_asks(clio, model, launch):
    clio.write(".env", "TOKEN=hunter2hunter2hunter2\n")
    model.script(call("bash", command="ls -la .env 2>&1 | head"), say("I can't."), say("Seen."))
    screen = launch().send("Look.").see("blocked by rule secret_path_bash", "Done ·")
    screen.send("!cat .env").see("blocked by rule secret_path_bash", times=2)
    screen.send("!echo $((6 * 7))x").see("│ 42x").send("And?").see("Seen.")
    assert "42x" in model.requests[-1].text
    assert b"hunter2" not in screen.raw


@pytest.fixture
def outside(clio, new_model):
    """A file that only a card can allow writing to, as the judge gives no verdict."""
    appoint(clio, new_model("judge"))
    return clio.home / "notes.txt"


def test_a_card_is_approved_or_denied_but_never_by_typing(model, launch, outside):
    write = call("write", path=str(outside), content="first\n")
    model.script(Reply(calls=write.calls, delay=1), say("Wrote it."))
    model.script(call("bash", command=f"rm {outside}", unsandboxed=True), say("Left it."))
    screen = launch().send("Note it.").press("yes")
    screen.see("Allow write?", "+first", "denied in", "Your draft is kept")
    screen.press(" and", ENTER, "y").see("❯ yes andy")
    assert not outside.exists()
    screen.press(ctrl("u")).see("Enter confirms").press(ENTER).see("Wrote it.", "Done ·")
    assert outside.read_text() == "first\n"

    screen.send("Remove it.").see("Allow bash?", "outside the sandbox").press(ESC).see("Left it.")
    assert "The user denied it." in model.results[-1]
    assert outside.exists()


def test_a_card_does_not_take_the_enter_that_was_meant_for_a_panel(model, launch, outside):
    asked = threading.Event()
    write = call("write", path=str(outside), content="x")
    model.script(lambda _: asked.wait() and write)
    screen = launch().send("Note it.").send("/help").see("Esc closes")
    asked.set()
    screen.see("A question is waiting").press(ENTER).see("Allow write?", "Your draft is kept")
    screen.press(alt("x")).see("Stopped ·")
    assert not outside.exists()


def test_an_unanswered_card_is_denied_and_the_turn_goes_on(clio, model, launch, outside):
    clio.set(safety={"unattendedAfterSeconds": 1})
    model.script(call("write", path=str(outside), content="x"), say("Went on."))
    screen = launch().send("Note it.").see("No answer in time, so denied.", "Went on.")
    screen.send("/decisions").see("Decisions", "notes.txt")
    assert not outside.exists()


def test_a_block_by_the_judge_is_lifted_by_its_key(clio, model, new_model, launch):
    appoint(clio, new_model("judge")).script(block("Nobody asked for that."))
    write = call("write", path=str(clio.home / "notes.txt"), content="x")
    model.script(write, say("Blocked."), write, say("Wrote it."))
    screen = launch().send("Go.").see("Nobody asked for that.", "Alt+A Choose", "Done ·")
    screen.press(alt("a")).lose("Alt+A").press(ENTER).see("Allowed once")
    screen.send("Go on.").see("Wrote it.")
    assert (clio.home / "notes.txt").exists()


def test_questions_take_choices_ticks_and_free_text(model, launch):
    questions = [
        {"question": "Which units?", "options": ["kelvin", "celsius"]},
        {"question": "Which probes?", "options": ["A", "B", "C"], "multi_select": True},
        {"question": "What name?", "options": ["run"]},
    ]
    model.script(call("ask_user", questions=questions), say("Noted."))
    screen = launch().send("Ask me.").see("Which units? ❯ 1. kelvin").press(DOWN, ENTER)
    screen.see("Which probes?").press(" ", "3", " ").see("[x] A", "[x] C").press(ENTER)
    screen.see("What name?").send("trial 7").see("Noted.")
    assert all(answer in model.results[0] for answer in ("celsius", "A, C", "trial 7"))


def test_yolo_is_accepted_at_the_start_and_turned_off_from_the_menu(launch):
    screen = launch("--autonomy", "yolo", until="Turn on yolo?").press(ENTER)
    screen.see("yolo (contained) · ~/project").press(ctrl("g")).see("Turn yolo off").press("y")
    screen.see("Autonomy is default.", "default · ~/project")


def test_typing_steers_a_run_and_esc_stops_it(clio, model, launch):
    waiting = "echo started; until [ -e go ]; do sleep 0.05; done"
    model.script(call("bash", command=waiting), ENDLESS, ENDLESS, say("Short."))
    screen = launch().send("Work.").see("│ started").send("Use tabs.").see("queued: Use tabs.")
    clio.write("go", "")
    screen.see("❯ Use tabs.", "and on and on")
    assert "Use tabs." in model.requests[1].text
    screen.press("my draft").see("❯ my draft").press(ESC).see("Stopped ·", "❯ my draft")
    screen.press(ENTER).see("Esc stops").until(lambda: len(model.requests) == 3)
    screen.press("Be brief.", alt("s")).see("Stopped ·", times=2).see("Short.")


def test_a_workers_progress_shows_while_it_works_and_then_on_the_dashboard(clio, model, launch):
    waiting = call("bash", command="until [ -e go ]; do sleep 0.05; done")
    model.script(
        call("dispatch", task="Count the probes."), waiting, say("Two."), say("It said 2.")
    )
    screen = launch().send("Delegate.").see("↳ 1 Count the probes.", "1 call · bash until")
    clio.write("go", "")
    screen.see("It said 2.", "Done ·").lose("↳").press(alt("u")).see("Dashboard", "1 call · done")


def test_a_killed_session_resumes_with_its_conversation_on_the_screen(model, launch):
    model.script(call("bash", command="echo one"), say("First answer."), ENDLESS, say("Back."))
    screen = launch().send("First.").see("Done ·").send("Second.").see("and on")
    screen.process.kill(signal.SIGKILL)
    screen.finish()
    screen = launch("--continue").see("❯ First.", "bash echo one", "First answer.", "❯ Second.")
    screen.press(UP).see("❯ Second.", times=2).press(ENTER).see("Back.")
    assert "First answer." in model.requests[-1].text
    screen.send("/new").see("Clio Coder", times=2).send("/resume").see("Esc closes")
    screen.press(ENTER).see("First answer.", times=2)


def test_commands_and_files_complete_and_an_unknown_command_is_never_sent(clio, model, launch):
    clio.write("src/deep/my parser.py", "MARKER = 1\n")
    model.pages["/v1/models"]["data"].append({"id": "other"})
    model.script(fail(503), say("Read."))
    screen = launch().send("/nonsense").see("There is no command /nonsense.")
    screen.send("/btw why?").see("/btw is a command of the TypeScript Clio Coder")
    screen.press("/cos").see("Show the tokens").press(ENTER).see("Spent in this conversation")
    screen.press("?").see("Alt+M Choose the model").press(ESC).lose("Esc closes")
    screen.press(alt("m")).see("scripted/other").press("oth").lose("● scripted").press(ENTER)
    screen.see("now uses scripted/other").press("See @pars").see("❯ src/deep/my parser.py")
    screen.press(TAB, ENTER).see("Trying again", "Read.", "Done ·")
    assert [request.body["model"] for request in model.requests] == ["other", "other"]
    assert "MARKER = 1" in model.requests[0].text
    screen.press(alt("u")).see("Dashboard", "1 request · 10 in · 10 out")


def test_the_draft_can_be_written_in_an_editor(launch):
    screen = launch(env={"EDITOR": r"perl -pi -e 's/rough /fine\r/'"})
    screen.press("a rough draft", alt("e")).until(lambda: "❯ a fine\n  draft" in screen.text)


def test_untrusted_project_files_are_offered_for_review(clio, launch):
    clio.write(".clio-coder/settings.yaml", "chat:\n  thinkingLevel: high\n")
    screen = launch().see("not yet trusted", "Alt+A Review").press(ctrl("g"))
    screen.see("Open the dashboard").press(DOWN * 3, ENTER).see("[ Review ]").press(ENTER)
    screen.see("Project trust").press(ENTER).see("thinkingLevel: high").press("a")
    screen.see("Trusted the project's settings.").send("/reload").see("again; no change.")


def test_the_offer_of_a_review_lasts_until_all_is_trusted(clio, launch):
    clio.write(".clio-coder/hooks.yaml", "hooks: []\n")
    screen = launch().see("Alt+A Review").send("/trust hooks").see("Approve").press("a")
    screen.see("Trusted the project's hooks.").lose("Alt+A")


def test_a_panel_that_comes_late_takes_no_key_from_the_next_message(clio, launch):
    clio.write(".clio-coder/settings.yaml", "chat:\n  thinkingLevel: high\n")
    screen = launch().press("/trust settings\rNow ").see("Alt+A Open Project settings")
    screen.press("add a test").see("❯ Now add a test").press(alt("a")).see("untrusted", "Approve")


def test_the_dashboard_opens_while_a_command_holds_up_a_message(clio, model, launch):
    model.script(say("Heard."))
    screen = launch().send("!echo started; until [ -e go ]; do sleep 0.05; done").see("│ started")
    screen.send("Next.").see("queued: Next.").press(alt("u")).see("Dashboard")
    clio.write("go", "")
    screen.see("Heard.")


def test_view_opens_what_a_resumed_session_does_not_draw(clio, model, launch):
    clio.write("first.txt", "the oldest output\n")
    model.script(call("read", path="first.txt"), say("The oldest reply."))
    model.script(together(*(call("read", path=f"{n}.txt") for n in range(5))), say("Later."))
    clio("run", "The oldest task.")
    clio("run", "--continue", "Go on.")
    few = "import clio_coder.builtin_plugins.terminal.widgets.transcript as t;"
    few += "t.REPLAYED_MESSAGES = 2;"
    python = clio.program.with_name("python")
    screen = launch("-c", few + RUN_MAIN, "--continue", program=python).see("earlier messages")
    assert "oldest" not in screen.text
    screen.send("/view").see("The oldest task.", "The oldest reply.").press("first.txt")
    screen.see("the oldest output")


def test_a_newcomer_gets_from_nothing_to_an_answer(clio, model, launch):
    clio.set(targets=[], chat={"target": None}, discovery={"servers": [model.origin]})
    model.script(say("Hello there."))
    screen = launch(until="Which model should Clio use?").see(f"scripted at {model.origin}")
    screen.press(ESC).see("No model is set up.").send("Hi.").see("Which model").press(ENTER)
    screen.see("Using openai-compat/scripted", "Hello there.")


def test_a_newcomer_can_give_a_server_and_its_key(clio, model, launch):
    clio.set(targets=[], chat={"target": None})
    model.script(say("Hello there."))
    screen = launch(until="another provider").press(UP, ENTER).see("What kind is it?")
    screen.send("vllm").see("Its address:").send(model.url).see("A name for it:").send("box")
    screen.see("Its API key").send("sk-not-shown").see("Using box/scripted").send("Hi.")
    screen.see("Hello there.")
    assert model.requests[0].headers["authorization"] == "Bearer sk-not-shown"
    assert b"sk-not-shown" not in screen.raw


def test_an_edited_extension_is_reloaded_and_guards_the_same_conversation(clio, model, launch):
    package = clio.home / "guard"
    clio("extensions", "init", "guard", "--template", "hook", "--dir", package)
    clio("extensions", "install", package, "--yes")
    write = together(*(call("write", path=f"raw/{name}", content="x") for name in "ab"))
    model.script(write, say("Refused once."), write, say("Refused twice."))
    screen = launch().send("/ext:guard:protect raw").see("Protected: raw")
    screen.send("Write.").see("Refused once.").see("The user has protected raw.", times=2)

    code = package / "runtime/extension.py"
    code.write_text(code.read_text().replace("The user has protected", "Hands off"))
    clio("extensions", "install", package, "--yes", "--force")
    screen.send("/reload extensions").send("Again.").see("Hands off raw.", "Refused twice.")
    assert "Refused once." in model.requests[-1].text
    assert not (clio.workspace / "raw").exists()
    screen.send("/extensions").see("Extensions", "Esc closes", "running")


def test_an_extensions_workspace_has_regions_keys_and_an_interview(clio, launch):
    package = clio.home / "desk"
    clio("extensions", "init", "desk", "--template", "workspace", "--dir", package)
    clio("extensions", "install", package, "--yes")
    screen = launch().send("/ext:desk:enter").see("Notes: 0.", "Desk", "Ctrl+G to act")
    screen.press(ctrl("g")).see("❯ x Dismiss", "n Add a note")
    screen.press("n").see("What is there to remember?").send("milk")
    screen.see("Notes: 1.", "milk").press(ctrl("g")).see("Open the rail").press(UP, "\x1b[F", ENTER)
    screen.see("❯ milk").press(ENTER).see("Notes: 0.")


def test_without_a_terminal_one_line_points_to_run(clio):
    assert clio(code=2).stderr.count("clio-coder run") == 1


@pytest.mark.parametrize("option", ["--session", "--target"])
def test_a_session_that_cannot_start_says_why_and_leaves(launch, option):
    screen = launch(option, "nothing", until="nothing")
    assert screen.finish() == 2
    assert "Ask Clio" not in screen.text


def test_closing_the_terminal_ends_the_program(model, launch):
    model.script(ENDLESS)
    screen = launch().send("Work.").see("and on")
    screen.process.ptyproc.fileobj.close()
    wait_until(lambda: not screen.process.isalive())


def test_shift_tab_goes_on_from_the_thinking_level_of_the_settings(clio, launch):
    clio.set(chat={"thinkingLevel": "medium"})
    launch().press("\x1b[Z").see("scripted high")
