import socket
from urllib.parse import quote_plus

import trio

from clio_coder.schemas import browser
from harness import call, say, wait_until
from harness.sites import (
    NAME_AT,
    PASSWORD,
    PASSWORD_AT,
    SHOW_AT,
    SIGN_IN_FORM,
    SUBMIT_AT,
    ref,
)

FLASH = """<script>onclick = async () => {
  for (let step = 30; step >= 0; step--) {
    document.body.style.background = step ? `hsl(${step * 10} 90% 50%)` : "";
    await new Promise((done) => setTimeout(done, 40));
  }
  setTimeout(() => fetch("/ended"), 500);
}</script><body>"""


async def test_the_user_signs_in_and_the_agent_goes_on(live, granted, model, site):
    page = await granted.agent("open", url=f"{site.url}/account")
    field = ref(page, "Password")
    assert "sign in" in await granted.agent("type", ref=field, text="guess", fails=True)
    assert "sign in" in await granted.agent("press", ref=field, text="a", fails=True)

    await granted.click(NAME_AT)
    await granted.user(browser.InsertText("ada"))
    await granted.click(PASSWORD_AT)
    await granted.type(PASSWORD)
    assert "Read it again" in await granted.agent("click", ref=ref(page, "Sign in"), fails=True)
    await granted.user(browser.Key("down", "Enter", "Enter", 13))
    await granted.page(lambda page: page.title == "Account")

    model.script(call("browser", action="read"), say("Done."))
    await live.ask("I have signed in.")
    assert "The user acted on browser page p1" in model.requests[0].text
    assert "Welcome, ada" in model.results[-1]


async def test_a_password_reaches_no_result_or_file_even_when_it_is_shown(clio, granted, site):
    site.pages["/"] = SIGN_IN_FORM.replace("method=post action=/sign-in", "action=/echo").replace(
        "password.type = 'text'", "password.type = 'text'; document.title = 'Shown'"
    )
    site.pages["/echo"] = """<h1>Sent</h1><p id=echo></p><script>
        echo.append('It is ' + new URLSearchParams(location.search).get('password'))</script>"""
    agent, pictures = granted.agent, []
    await agent("open", url=site.url)
    await granted.click(PASSWORD_AT)
    await granted.type(f"{PASSWORD}x")
    await granted.user(browser.Key("down", "Backspace", "Backspace", 8))
    await granted.click(SHOW_AT)
    while "Shown" not in (page := await agent("read")):
        pass

    assert "]: [password]" in page
    assert "sign in" in await agent("type", ref=ref(page, "Password"), text="x", fails=True)
    script = "btoa(document.forms[0].password.value)"
    assert "holds a password" in await agent("script", text=script, answers=["allow"], fails=True)
    for more in ("", "!!!"):
        await granted.click((190, PASSWORD_AT[1]))
        await granted.type(more)
        await granted.click((600, 400))
        await agent("screenshot")
        pictures.append(granted.result.images)
    assert pictures[0] == pictures[1]

    await granted.click(SUBMIT_AT)
    await granted.page(lambda page: "/echo" in page.url and not page.loading)
    sent = await agent("read")
    assert "It is [password]" in sent
    assert "password=[password]" in sent
    assert quote_plus(PASSWORD) in site.paths[-1]
    kept = [p.read_bytes() for p in granted.live.session.folder.rglob("*") if p.is_file()]
    assert kept
    assert not any(b"c0rrect" in data for data in kept)


async def test_the_picture_shows_an_open_list_and_where_a_quick_change_ended(live, granted, site):
    site.pages["/"] = """<title>Units</title><body style="margin: 0">
        <select style="width: 200px; height: 40px" onchange="location.hash = value">
        <option style="height: 100px">Celsius<option style="height: 100px">Kelvin</select>"""
    await granted.agent("open", url=site.url)
    await granted.click((100, 20))
    await granted.agent("wait", text="Kelvin")
    await granted.click((100, 190))
    await granted.page(lambda page: page.url.endswith("#Kelvin"))

    site.pages["/flash"] = FLASH
    await granted.agent("open", url=f"{site.url}/flash")
    first = frame = await live.request(browser.NextFrame("p2"))
    await granted.click((100, 100))
    wait_until(lambda: "/ended" in site.paths)  # This holds us up, as a busy computer would.
    with trio.fail_after(60):
        while frame is first or frame.jpeg != first.jpeg:
            frame = await live.request(browser.NextFrame("p2", frame.number))


async def test_the_panel_shows_the_newest_frame_and_drives_the_page(live, granted, site):
    site.pages["/"] = """<title>Counter</title><body style="height: 3000px"
        onclick="document.body.append('click '); history.pushState(0, '', '#' + ++window.n)"
        onscroll="history.replaceState(0, '', '#down')"><script>n = 0</script>"""
    granted.page_id = (await live.request(browser.OpenPage(live.session, site.name))).id
    await granted.page(lambda page: page.title == "Counter" and not page.loading)
    first = last = await live.request(browser.NextFrame(granted.page_id))
    assert (first.jpeg[:2], first.width, first.height) == (b"\xff\xd8", 1280, 800)

    for _ in range(3):
        await granted.click((300, 300))
        last = await live.request(browser.NextFrame(granted.page_id, last.number))
    slow = await live.request(browser.NextFrame(granted.page_id, first.number))
    assert slow.number >= last.number > first.number + 1
    await granted.page(lambda page: page.url.endswith("#3"))

    await granted.user(browser.Move("back"))
    await granted.page(lambda page: page.url.endswith("#2") and page.can_go_forward)
    await granted.user(browser.Wheel(300, 300, delta_y=500))
    await granted.page(lambda page: page.url.endswith("#down"))
    await granted.user(browser.Move("reload"))
    await granted.page(lambda _: site.paths.count("/") == 2)

    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        await granted.user(browser.GoTo(f"127.0.0.1:{silent.getsockname()[1]}"))
        problem = (await granted.page(lambda page: page.problem)).problem
    assert problem.text in await granted.agent("read", fails=True)
    assert f"The computer {socket.gethostname()} could not load" in problem.text
    assert "nothing listens there. That is a local address" in problem.text

    async def watch_to_the_end():
        assert await live.bus.request(browser.NextFrame(granted.page_id, 10**9)) is None

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch_to_the_end)
        await live.request(browser.ClosePage(granted.page_id))
    assert live.seen(browser.PageChanged)[0].page.opened_by == "user"
