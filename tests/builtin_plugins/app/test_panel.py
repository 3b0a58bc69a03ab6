import re
import ssl
import threading
from hashlib import sha256

import trustme
from playwright.sync_api import expect

from harness import call, say, together, wait_until
from harness.app import PATIENCE_MS, QUIET
from harness.sites import (
    NAME_AT,
    PASSWORD,
    PASSWORD_AT,
    SUBMIT_AT,
    Answer,
    need_chromium,
    redirect,
    ref,
)

RED, GREEN = 0, 1
LAMP = """<title>Lamp</title><body style="background: red; height: 100vh; margin: 0"
onclick="this.style.background = 'lime'; fetch('/clicked')">"""
CLICK_ANYWAY = """(address) => new Promise((resolve) => {
  const socket = new WebSocket(address);
  socket.onopen = () => socket.send(JSON.stringify({ type: "mouse", action: "up", x: 9, y: 9 }));
  socket.onmessage = ({ data }) => `${data}`.includes("error") && (socket.close(), resolve(data));
})"""


def test_the_user_signs_in_through_the_panel_and_stays_signed_in_after_a_restart(
    model, new_site, start_app, open_window
):
    site = new_site()
    account = f"{site.url}/account"
    model.script(
        call("browser", action="open", url=account),
        lambda seen: call("browser", action="type", ref=ref(seen.results[0], "Password"), text="x"),
        say("Please sign in, in the panel."),
        call("browser", action="read"),
        say("You are in."),
        call("browser", action="open", url=account),
        say("Still in."),
    )
    app = start_app()
    window = open_window(app.address)
    window.send("Read my account")
    expect(window.role("group", f"Let the agent use {site.name} in the browser?")).to_be_visible()
    assert not site.hits
    window.press("Allow for this workspace")
    window.sees("Please sign in")
    assert "password" in model.results[1]

    expect(window.role("textbox", "Address")).to_be_enabled()
    expect(window.role("textbox", "Address")).to_have_value(account)
    window.click_page(*NAME_AT)
    window.page.keyboard.type("ada")
    window.click_page(*PASSWORD_AT)
    window.page.keyboard.insert_text("x" * 150_001)
    expect(window.page.get_by_text("Nothing was pasted")).to_be_visible()
    window.press("Dismiss")
    window.click_page(*PASSWORD_AT)
    window.page.keyboard.insert_text(PASSWORD)
    window.shoot("browser")
    window.click_page(*SUBMIT_AT)
    expect(window.role("button", "Account")).to_be_visible()
    window.ask("Done", "You are in.")
    assert "Welcome, ada" in model.results[2]
    assert not [seen for seen in model.requests if PASSWORD in seen.text]
    window.open_tab("Work")
    expect(window.role("region", "Pages")).to_contain_text(account)

    app.stop()
    window = open_window()
    window.ask("Read it again", "Still in.")
    assert "Welcome, ada" in model.results[0]
    window.go("Choose what CLIO may do")
    window.press(f"Remove {site.name}")
    expect(window.role("region", "Sites")).not_to_contain_text(site.name)


def test_links_open_in_the_panel_where_a_second_window_only_watches(model, new_site, open_window):
    site = new_site({"/lamp": LAMP, "/own": "<title>Own</title>"})
    model.script(say(f"See [the lamp]({site.url}/lamp), or {site.url}/own."))
    first = open_window()
    first.ask("Where?", "the lamp")
    with first.page.context.expect_page() as opened:
        first.role("link", f"{site.url}/own").click(modifiers=["Alt"])
    expect(opened.value).to_have_title("Own")
    opened.value.close()
    expect(first.panel).to_be_hidden()

    first.role("link", "the lamp").click()
    first.sees_colour(RED)
    second = open_window(first.page.url)
    second.sees("the lamp")
    screens = []
    second.page.on("websocket", lambda socket: screens.append(socket.url))
    second.open_tab("Browser")
    watching = second.panel.get_by_text("Another window controls this page")
    expect(watching).to_be_visible()
    second.sees_colour(RED)
    second.shoot("watching")
    second.click_page(600, 300)
    assert "only watches" in second.page.evaluate(CLICK_ANYWAY, screens[0])
    first.click_page(600, 300)
    second.sees_colour(GREEN)
    wait_until(lambda: "/clicked" in site.paths)

    first.close()
    expect(watching).to_be_hidden()
    address = second.role("textbox", "Address")
    for typed, problem in [("file:///notes.txt", "web address"), (second.page.url, "app")]:
        address.fill(typed)
        address.press("Enter")
        expect(second.panel.get_by_role("alert")).to_contain_text(problem)
    assert site.paths.count("/clicked") == 1
    second.press("Close Lamp")
    expect(second.role("heading", "No pages are open")).to_be_visible()


def test_a_certificate_is_trusted_in_the_panel_and_removed_again(new_site, open_window):
    certificate = trustme.CA().issue_cert("127.0.0.1", common_name="Lab instrument")
    site = new_site({"/": LAMP}, certificate=certificate)
    window = open_window()
    window.open_tab("Browser")
    window.shoot("no-pages")
    window.press("Open a page")
    address = window.role("textbox", "Address")
    address.fill(site.url)
    address.press("Enter")
    card = window.role("group", "Untrusted certificate")
    expect(card).to_contain_text("Lab instrument")
    der = ssl.PEM_cert_to_DER_cert(certificate.cert_chain_pems[0].bytes().decode())
    fingerprint = sha256(der).digest().hex(":")
    expect(card).to_contain_text(fingerprint, ignore_case=True)
    assert not site.hits
    window.shoot("certificate")
    window.press("Trust for this workspace")
    window.sees_colour(RED)

    site.present(trustme.CA().issue_cert("127.0.0.1", common_name="Impostor"))
    window.press("Reload")
    expect(card).to_contain_text("Impostor")
    site.present(certificate)

    window.go("Choose what CLIO may do")
    expect(window.role("region", "Certificates")).to_contain_text(fingerprint, ignore_case=True)
    window.shoot("permissions")
    window.press(f"Remove {site.name}")
    expect(window.role("region", "Certificates")).not_to_contain_text(site.name)
    window.page.go_back()
    address.fill(site.url)
    address.press("Enter")
    expect(card).to_contain_text("Lab instrument")


def test_redirects_and_limits_hold_in_the_users_own_browser_which_outlives_the_app(
    clio, model, chromium, closing, new_site, start_app, open_window
):
    other = new_site({"/": LAMP}, host="localhost")
    site = new_site({"/": redirect(other.url)})
    profile = clio.home / ".config/google-chrome"
    theirs = chromium.browser_type.launch_persistent_context(
        profile, executable_path=need_chromium(), args=[*QUIET, "--remote-debugging-port=0"]
    )
    closing.callback(theirs.close)
    clio.set(browser={"backend": "cdp", "granted_hosts": [site.name], "max_pages": 1})
    model.script(call("browser", action="open", url=site.url), say("Not allowed."))
    app = start_app()
    window = open_window(app.address)

    window.send("Open it")
    expect(window.role("group", f"Let the agent use {other.name} in the browser?")).to_be_visible()
    window.sees_colour(RED)
    window.press("Don't allow")
    window.sees("Not allowed.")
    assert "Lamp" not in model.results[0]
    window.press("New tab")
    expect(window.page.get_by_text("browser.max_pages is 1")).to_be_visible()

    app.api("PATCH", "/browser", {"values": {"idle_minutes": 0.02}})
    expect(window.role("heading", "No pages are open")).to_be_visible()
    with theirs.expect_page(timeout=PATIENCE_MS) as opened:
        window.press("Open a page")
    if not opened.value.is_closed():
        opened.value.wait_for_event("close", timeout=PATIENCE_MS)
    expect(window.role("heading", "No pages are open")).to_be_visible()
    app.stop()
    assert [page.evaluate("location.href") for page in theirs.pages] == ["about:blank"]


def test_the_user_answers_a_pages_dialog_and_scrolls(new_site, open_window):
    asking = """<body style="margin: 0" onclick="fetch('/answer/' + prompt('Which <probe>?'))">
    <div style="height: 100vh; background: red"></div>
    <div style="height: 300vh; background: lime">"""
    site = new_site({"/": asking})
    window = open_window()
    window.open_tab("Browser")
    window.press("Open a page")
    expect(window.role("textbox", "Address")).to_be_focused()
    window.page.keyboard.type(f"{site.name}\n")
    window.sees_colour(RED)
    window.click_page(300, 300)
    expect(window.role("form", "The page says")).to_contain_text("Which <probe>?")
    window.role("textbox", "Your answer").fill("seven")
    window.press("OK")
    wait_until(lambda: "/answer/seven" in site.paths)
    expect(window.role("form", "The page says")).to_be_hidden()
    window.panel.locator(".screen").hover()
    window.page.mouse.wheel(0, 1000)
    window.sees_colour(GREEN)


def test_a_cell_that_the_agent_adds_to_a_notebook_appears_in_the_panel(model, open_window):
    cell = """import marimo as mo\nmo.Html('<div style="height: 600px; background: red"></div>')"""
    model.script(call("marimo", action="add", code=cell), say("Added."))
    window = open_window()
    window.open_tab("Agent")
    window.role("button", re.compile("^Add marimo")).click()
    expect(window.role("img", "Live page")).to_be_visible()
    window.open_tab("Agent")
    expect(window.role("button", re.compile("^Remove marimo"))).to_be_visible()
    window.shoot("agent")
    window.ask("Add a cell", "Added.")
    window.open_tab("Browser")
    window.role("button", re.compile("^Close notebook")).click()
    window.open_tab("Agent")
    window.press("Open notebook.py")
    expect(window.role("img", "Live page")).to_be_visible()
    window.sees_colour(RED)
    window.press("Widen the side panel")
    window.shoot("marimo")


def test_the_work_summary_lists_workers_and_their_commands(model, open_window):
    model.script(
        call("dispatch", tasks=["Count the probes"], worktree=False),
        together(call("bash", command="echo seven probes"), call("ls"), call("ls", path=".")),
        say("Seven."),
        say("The worker counted seven."),
    )
    window = open_window()
    window.open_tab("Work")
    window.ask("Have them counted", "The worker counted seven.")
    expect(window.role("region", "Workers")).to_contain_text("Count the probes")
    expect(window.role("region", "Workers")).to_contain_text("done")
    expect(window.role("region", "Commands")).to_contain_text("echo seven probes")
    expect(window.role("region", "Usage")).to_contain_text("Tokens out40")
    window.shoot("workers")


def test_a_page_fills_the_panel_which_shows_its_load_sign_in_and_downloads(new_site, open_window):
    def guarded(hit):
        refusal = Answer("No", 401, {"WWW-Authenticate": "Basic"})
        return LAMP if "authorization" in hit.headers else refusal

    def go(path):
        window.role("textbox", "Address").fill(site.url + path)
        window.page.keyboard.press("Enter")

    def fits():
        room, picture = (window.panel.locator(s).bounding_box() for s in (".screen", "canvas"))
        return all(abs(room[side] - picture[side]) < 2 for side in ("width", "height"))

    released = threading.Event()
    file = Answer("1,2", headers={"Content-Disposition": "attachment; filename=table.csv"})
    site = new_site({"/": guarded, "/file": file, "/slow": lambda _: released.wait(60) and ""})
    window = open_window()
    window.open_tab("Browser")
    window.press("Open a page")
    go("/")
    window.role("textbox", "Name").fill("ada")
    window.page.get_by_label("Password").fill(PASSWORD)
    window.shoot("http-sign-in")
    window.role("form", "Sign in").get_by_role("button").click()
    window.sees_colour(RED)
    go("/file")
    expect(window.panel.locator(".download")).to_contain_text("browser/downloads/table.csv")
    wait_until(fits)
    go("/slow")
    expect(window.role("progressbar", "Loading")).to_be_visible()
    window.shoot("loading")
    window.press("Stop loading")
    expect(window.role("button", "Reload")).to_be_visible()
    released.set()
