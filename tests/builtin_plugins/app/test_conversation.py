import json
import re
import threading
from base64 import b64encode

from playwright.sync_api import expect

from harness import call, fail, say, wait_until
from harness.app import NARROW, WIDE, Tunnel, store_long_conversation

ANSWER = """The probe now reports **kelvin**. I changed `convert` in two ways:

1. It adds the offset.
2. It rounds to one place.

```python
convert(20)  # 293.1
```

| probe | kelvin |
|---|--:|
| A | 293.1 |
"""
DROPPED = """(bytes) => {
  const files = new DataTransfer();
  files.items.add(new File([new Uint8Array(bytes)], "dropped.png", { type: "image/png" }));
  files.items.add(new File([new Uint8Array(5 * 2 ** 20 + 1)], "huge.png", { type: "image/png" }));
  return files;
}"""
FIRST_MESSAGE = """(address) => new Promise((resolve) => {
  const socket = new WebSocket(address);
  socket.onmessage = ({ data }) => (socket.close(), resolve(JSON.parse(data)));
})"""


def test_a_conversation_streams_asks_with_a_card_and_rewinds(clio, model, open_window):
    source = clio.write("probe.py", "def convert(celsius):\n    return celsius\n")
    clio.commit()
    clio.set(safety={"judge": {"enabled": False}})
    model.script(
        call("read", path="probe.py"),
        call(
            "edit",
            path="probe.py",
            oldText="return celsius",
            newText="return round(celsius + 273.15, 1)",
        ),
        call("bash", command="echo measured > ../outside.txt", unsandboxed=True),
        say(ANSWER, thinking="The offset is 273.15.", pace=0.005),
        say("As you wish."),
    )
    window = open_window()
    expect(window.role("heading", "What shall we work on?")).to_be_visible()
    window.shoot("welcome")

    window.send("Make the probe report kelvin")
    card = window.role("group", "Allow bash?")
    expect(card).to_contain_text("echo measured > ../outside.txt")
    expect(window.log.locator(".added")).to_have_text("+    return round(celsius + 273.15, 1)")
    assert not (clio.home / "outside.txt").exists()
    expect(window.page).to_have_title("Waiting for you · project · clio-coder")
    window.shoot("card")
    window.open_tab("Work")
    window.page.set_viewport_size(NARROW)  # Here the panel would cover the card.
    window.press("Allow once")
    expect(window.panel).to_be_visible()
    window.page.set_viewport_size(WIDE)
    expect(window.log.get_by_role("cell", name="293.1")).to_have_css("text-align", "right")
    assert (clio.home / "outside.txt").read_text() == "measured\n"
    expect(window.log.locator("pre [data-kind]")).to_have_text(["20", "# 293.1"])

    expect(window.role("region", "Files changed")).to_contain_text("probe.py")
    expect(window.role("region", "Commands")).to_contain_text("echo measured")
    expect(window.role("region", "Usage").locator("dd")).to_contain_text(["4", "40", "0", "40"])
    window.shoot("work")

    window.press("Rewind")
    first = window.role("dialog", "Rewind").get_by_role("button", name="#1")
    expect(first).to_be_visible()
    window.shoot("rewind-list")
    first.click()
    expect(window.role("dialog", "Rewind to #1")).to_contain_text("273.15")
    window.shoot("rewind")
    window.role("dialog").get_by_role("button", name="conversation").click()
    window.sees("The conversation is back where it was")
    expect(window.log).not_to_contain_text("kelvin")
    listed = window.role("list", "Conversations").get_by_role("link")
    expect(listed).to_contain_text("(Rewound to the start)")
    expect(window.role("region", "Files changed")).not_to_contain_text("273.15")
    assert "273.15" not in source.read_text()
    window.ask("Try Fahrenheit", "As you wish.")
    expect(listed).to_contain_text("Try Fahrenheit")
    expect(window.role("heading", "Try Fahrenheit")).to_be_visible()
    assert "Try Fahrenheit" in clio("session", "list").stdout


def held(gate, reply):
    return lambda _: gate.wait(120) and reply


def test_a_turn_is_steered_and_stopped_and_a_cut_tunnel_loses_nothing(
    model, start_app, open_window, closing
):
    go_on = threading.Event()
    model.script(
        held(go_on, call("ls")),
        say("Written while you were away."),
        say("One two " * 5000, pace=0.05),
    )
    app = start_app()
    tunnel = closing.enter_context(Tunnel(app))
    window = open_window(tunnel.address)
    window.send("Look around")
    expect(window.role("button", "Stop")).to_be_visible()
    window.send("Only the top folder")
    window.sees("Waiting to be read")

    tunnel.cut()
    banner = window.page.get_by_text("Not connected")
    expect(banner).to_be_visible()
    window.send("Now count")
    expect(window.page.get_by_text("can't be reached")).to_be_visible()
    expect(window.composer).to_have_value("Now count")
    window.shoot("offline")
    go_on.set()
    wait_until(lambda: app.api("GET", "/sessions")[0]["state"] == "open")
    assert "Only the top folder" in model.requests[1].text
    tunnel.is_up = True
    window.sees("Written while you were away.")
    expect(banner).to_be_hidden()
    expect(window.role("article", "You")).to_have_text(["Look around", "Only the top folder"])

    window.composer.press("Enter")
    window.sees("One two One two")
    window.composer.press("Escape")
    window.sees("Stopped.")
    expect(window.role("button", "Stop")).to_be_hidden()


def test_a_turn_cut_short_by_ctrl_c_is_there_after_a_restart(model, start_app, open_window):
    model.script(call("bash", command="echo measuring; sleep 600"), say("Going on."))
    app = start_app()
    window = open_window(app.address)
    window.send("Measure")
    expect(window.log.locator(".output")).to_have_text("measuring")
    app.stop()
    window = open_window()
    window.go("Measure")
    expect(window.log.locator(".call .badge")).to_have_text("stopped")
    window.ask("Go on", "Going on.")


def test_conversations_are_listed_resumed_and_deleted(clio, model, open_window):
    model.script(say("From the terminal."), say("From the app."), say("Still here."))
    clio("run", "An earlier task")
    window = open_window()
    window.ask("A later task", "From the app.")
    window.composer.fill("A draft")
    window.go("An earlier task")
    window.sees("From the terminal.")
    window.ask("Go on", "Still here.")
    assert "From the terminal." in model.requests[-1].text
    window.go("A later task")
    expect(window.composer).to_have_value("A draft")

    window.press("Delete A later task")
    window.press("Delete")
    expect(window.role("heading", "What shall we work on?")).to_be_visible()
    expect(window.role("list", "Conversations").get_by_role("link")).to_have_count(1)
    assert "A later task" not in clio("session", "list").stdout

    window.go("An earlier task")
    window.sees("Still here.")
    window.page.evaluate("location.hash = '#/conversation/gone'")
    expect(window.page.get_by_text("That conversation is gone")).to_be_visible()
    expect(window.role("heading", "What shall we work on?")).to_be_visible()
    window.shoot("missing")


def test_a_long_conversation_opens_at_its_end_and_earlier_messages_come_on_request(
    clio, model, open_window
):
    store_long_conversation(clio, 249)
    model.script(say("Nothing is left."))
    window = open_window()
    window.go("Measure every probe")
    expect(window.log.locator("> :last-child")).to_have_text("All are measured.")
    expect(window.log.locator("> :last-child")).to_be_in_viewport()
    expect(window.role("heading", "Measure every probe")).to_be_visible()
    calls = window.log.locator(".call code")
    expect(calls).to_have_count(100)

    window.press("Show earlier messages")
    expect(calls).to_have_count(200)
    expect(calls.nth(100)).to_be_in_viewport()
    window.shoot("earlier")
    window.open_tab("Work")
    window.press("Show earlier commands")
    commands = [f"measure {n}" for n in range(249)]
    expect(calls).to_have_text(commands)
    expect(window.panel.locator(".call code")).to_have_text(commands)
    expect(window.page.locator(".earlier:visible")).to_have_count(0)

    window.ask("What is left?", "Nothing is left.")
    expect(window.log.locator("> :last-child")).to_be_in_viewport()


def test_a_program_that_follows_a_conversation_gets_all_of_it(clio, model, start_app, open_window):
    store_long_conversation(clio, 249)
    model.script(
        call("dispatch", tasks=["Look"], worktree=False),
        call("ls"),
        say("Empty."),
        say("```Python\nx\n```"),
    )
    app = start_app()
    window = open_window(app.address)
    window.go("Measure every probe")
    window.ask("Have a worker look.", "Copy")
    [session] = (clio.state / "sessions").glob("20260101-*")
    feed = f"ws://127.0.0.1:{app.port}/api/sessions/{session.name}/feed?token={app.token}"
    state = dict(window.page.evaluate(FIRST_MESSAGE, feed))
    items = [value for key, value in state.items() if key.startswith("item:")]
    assert len(items) > 500
    assert items[0]["text"] == "Measure every probe"
    assert '"language": "Python"' in json.dumps(items[-1])
    assert [value["name"] for key, value in state.items() if "delegated:" in key] == ["ls"]


def test_commands_models_and_questions_work_from_the_keyboard(clio, model, new_model, open_window):
    other = new_model("other")
    clio.set(targets=[clio.target(model), clio.target(other)])
    asked = {"question": "Which unit?", "options": ["Kelvin", "Celsius"]}
    other.script(call("ask_user", questions=[asked]), say("Noted."))
    window = open_window()
    keyboard = window.page.keyboard
    expect(window.composer).to_be_focused()
    window.send("/modell")
    expect(window.page.get_by_text("Did you mean /model?")).to_be_visible()
    expect(window.composer).to_have_value("/modell")

    window.composer.clear()
    keyboard.type("/model")
    expect(window.role("option").filter(has_text="Choose the model")).to_be_visible()
    window.shoot("commands")
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(window.role("dialog", "Model").get_by_role("button", name="scripted")).to_be_focused()
    keyboard.press("ArrowDown")
    keyboard.press("Enter")
    expect(window.role("dialog")).to_be_hidden()
    expect(window.role("button", "other/other")).to_be_visible()

    window.send("Convert it")
    window.role("radio", "Celsius").press("Space")
    window.shoot("question")
    window.role("button", "Answer").press("Enter")
    window.sees("Noted.")
    assert "Celsius" in other.results[0]
    assert "Kelvin" not in other.results[0]


def test_a_first_run_offers_a_model_and_yolo_needs_accepting(clio, model, open_window):
    clio.set(
        targets=[],
        chat={"target": None},
        discovery={"servers": [model.url]},
        safety={"autonomy": "yolo"},
    )
    model.script(say("Hello."))
    window = open_window()
    expect(window.role("group", "Turn on yolo?")).to_contain_text("You won't be asked anything.")
    window.shoot("yolo")
    window.press("Not now")
    expect(window.role("combobox", "Autonomy")).to_have_value("default")

    expect(window.role("radio").first).to_have_accessible_name(re.compile(str(model.server_port)))
    window.shoot("first-run")
    window.press("Use this model")
    expect(window.role("heading", "What shall we work on?")).to_be_visible()
    window.ask("Hi", "Hello.")

    window.role("combobox", "Autonomy").select_option("yolo")
    window.press("Accept")
    expect(window.role("combobox", "Autonomy")).to_have_value("yolo")


def test_what_a_model_writes_stays_text(model, new_site, open_window):
    site = new_site()
    markup = f'<img src="{site.url}/a" onerror="document.title = 1"><b>bold</b>'
    links = f"[run](javascript:alert(1)) [local](file:///notes.txt) ![chart]({site.url}/b)"
    model.script(call("ls", path=markup), say(f"{markup} {links} safe\u202etxt.exe"))
    window = open_window()
    window.ask(markup, r"safe\u202etxt.exe")
    expect(window.role("article", "CLIO")).to_contain_text(markup)
    expect(window.page.locator("main img, main b, nav b")).to_have_count(0)
    expect(window.log.get_by_role("link")).to_have_text([f"{site.url}/a", "chart"])
    assert not site.hits


def test_an_image_goes_with_a_message_and_a_failed_turn_says_why(clio, model, open_window):
    clio.set(targets=[clio.target(model, capabilities={"vision": True})])
    model.script(fail(401, "The key has expired."))
    window = open_window()
    picture = window.composer.screenshot()
    with window.page.expect_file_chooser() as chooser:
        window.press("Attach an image")
    chooser.value.set_files({"name": "plot.png", "mimeType": "image/png", "buffer": picture})
    expect(window.role("button", "Remove image")).to_be_visible()
    dropped = window.page.evaluate_handle(DROPPED, list(picture))
    window.page.dispatch_event("main", "drop", {"dataTransfer": dropped})
    expect(window.page.get_by_text("huge.png was not attached")).to_be_visible()
    window.role("button", "Remove image").nth(1).click()
    window.ask("What is this?", "The key has expired")
    assert b64encode(picture).decode() in model.requests[0].text
    expect(window.log.get_by_role("img", name="Attached image")).to_be_visible()
    window.shoot("failed")


def test_changes_are_the_sessions_own_and_a_grant_can_be_taken_back(clio, model, open_window):
    clio.write(".gitignore", "results/\n")
    clio.write("paper.tex", "Draft\n")
    clio.commit()
    clio.write("results/run1.csv", "1,2\n")
    clio.set(safety={"judge": {"enabled": False}})
    model.script(
        call("bash", command="echo 3,4 > results/run1.csv; echo new > notes.txt"),
        call("bash", command="touch ../outside.txt", unsandboxed=True),
        say("Done."),
    )
    window = open_window()
    window.send("Go")
    card = window.role("group", "Allow bash?")
    assert card.inner_text().index("sandbox") < card.inner_text().index("Allow once")
    window.shoot("card-scopes")
    card.get_by_role("button", name="project").click()
    window.sees("Done.")
    clio.write("paper.tex", "My own edit\n")

    window.press("Changes")
    changes = window.log.locator(".card", has_text="Changes in this session")
    expect(changes).to_contain_text("notes.txt")
    expect(changes).to_contain_text("+3,4")
    expect(changes).not_to_contain_text("paper.tex")
    window.shoot("changes")

    window.go("Choose what CLIO may do")
    grant = window.page.get_by_role("button", name="touch ../outside.txt")
    expect(grant).to_be_visible()
    window.shoot("grants")
    grant.click()
    expect(window.role("main")).to_contain_text("Nothing is allowed beyond")
