import re

import pytest
import trio
from trio.testing import MockClock

from clio_coder.schemas import browser
from clio_coder.schemas.sessions import Authority, CloseSession, DeleteSession, OpenSession
from harness.sites import Answer, redirect, ref


async def test_a_grant_lasts_as_long_as_the_user_chose(clio, live, browsing, new_site):
    once, talk, work = (new_site({"/": "<h1>Here</h1>"}) for _ in range(3))
    agent = browsing.agent
    first = await live.open(attended=True)

    assert "did not allow" in await agent("open", url=once.url, answers=["deny"], fails=True)
    assert (once.hits, await browsing.pages()) == ([], [])
    await agent("open", url=once.url, answers=["once"])
    assert once.name in browsing.asked[-1].title
    assert "Here" in await agent("read")
    await agent("open", url=talk.url, page="p1", answers=["conversation"])
    await agent("open", url=work.url, page="p1", answers=["workspace"])
    await agent("open", url=talk.url, page="p1")
    await agent("open", url=once.url, page="p1", answers=["deny"], fails=True)

    await live.open(attended=True)
    await agent("open", url=work.url)
    await agent("open", url=talk.url, answers=["deny"], fails=True)
    permits = await live.request(browser.ListPermits())
    assert [(p.site, p.holder) for p in permits] == [
        (talk.name, first.id),
        (work.name, str(clio.workspace)),
    ]

    panel = (await live.command("/browser")).view
    await live.act(panel, "remove", permits[1].id)
    await agent("read", answers=["deny"], fails=True)

    await live.request(CloseSession(first.id))
    await live.request(DeleteSession(first.id))
    await live.until(browser.PermitsChanged, lambda _: len(live.seen(browser.PermitsChanged)) == 4)
    assert await live.request(browser.ListPermits()) == []
    assert await live.request(browser.ListPages(first.id)) == []


async def test_a_second_site_is_neither_opened_by_the_agent_nor_read_unasked(
    live, granted, site, new_site
):
    other = new_site({"/": "<title>Ledger</title><button>Pay</button>"}, host="localhost")
    site.pages |= {
        "/hop": redirect(other.url),
        "/script": f"<script>location = '{other.url}'</script>",
        "/": f"""<a href={other.url}>Link</a> <a href={other.url} target=_blank>Popup</a>
            <a href=/hop>Hop</a>""",
        "/framed": f"<h1>Outer</h1><iframe src={other.url}></iframe>",
        "/export": redirect(f"{other.url}/ledger.csv"),
    }
    other.pages["/ledger.csv"] = Answer("a,b", headers={"Content-Disposition": "attachment"})
    agent = granted.agent
    page = await agent("open", url=site.url)

    for name in ("Link", "Popup"):
        await agent("click", ref=ref(page, name), answers=["deny"], fails=True)
    assert other.hits == []
    assert [page.url for page in await granted.pages()] == [f"{site.url}/"]

    assert "new tab p2" in await agent("click", ref=ref(page, "Popup"), answers=["once"])
    assert "Pay" in await agent("read", page="p2")
    await agent("close")

    hopped = await agent("click", page="p1", ref=ref(page, "Hop"))
    assert f"on {other.name}, which is not allowed yet" in hopped
    assert "Ledger" not in hopped + await agent("tabs")
    for action in ("read", "screenshot", "scroll"):
        assert "Ledger" not in await agent(action, answers=["deny"], fails=True)
    for path in ("/hop", "/script"):
        await agent("open", url=site.url + path, page="p1", answers=["deny"], fails=True)

    framed = await agent("open", url=f"{site.url}/framed", page="p1")
    assert f"shows {other.name}, which is not allowed" in framed
    assert "Pay" not in framed
    around, holder = re.findall(r"(?:generic|iframe).*?\[ref=(\w+)", framed)
    for element in (around, holder):
        await agent("click", ref=element, answers=["deny"], fails=True)
    export = {"url": f"{site.url}/export", "page": "p1"}
    await agent("download", **export, answers=["deny"], fails=True)
    assert not list(live.session.folder.rglob("ledger*"))
    assert "Downloaded" in await agent("download", **export, answers=["once"])
    await agent("screenshot")
    masked = granted.result.images
    await agent("open", url=other.url, answers=["conversation"])
    await agent("click", page="p1", ref=ref(await agent("read", page="p1"), "Pay"))
    await agent("screenshot")
    assert granted.result.images != masked


@pytest.fixture
def clock():
    return MockClock(rate=1)


async def test_the_timeout_pauses_while_the_user_decides(clock, granted, site, new_site):
    async def slowly():
        clock.jump(200)  # More than an action may take.
        await trio.sleep(0.05)
        return "once"

    other = new_site({"/": "<title>Second</title>"})
    site.pages["/"] = f"<a href={other.url}>Link</a>"
    page = await granted.agent("open", url=site.url)

    assert "Second" in await granted.agent("click", ref=ref(page, "Link"), answers=[slowly])


async def test_with_nobody_to_ask_the_refusal_says_how_to_grant(browsing, site):
    refusal = await browsing.agent("open", url=site.url, fails=True)
    assert f"CLIO_BROWSER_GRANTED_HOSTS={site.name}" in refusal
    assert site.hits == []


async def test_only_web_addresses_open_and_never_our_own_app(clio, live, granted, site, new_site):
    app = new_site({"/": "<h1>Cards</h1>"})
    marked = Answer("<h1>Cards</h1>", headers={browser.APP_HEADER: "1"})
    site.pages |= {"/": "<h1>Home</h1>", "/to-app": redirect(app.url), "/other-app": marked}
    await live.request(browser.ForbidPort(app.server_port))
    local = clio.write("notes.txt", "Notes").as_uri()
    refused = dict.fromkeys(
        (
            local,
            "chrome://version",
            f"view-source:{site.url}",
            "data:text/html,x",
            "javascript:go()",
        ),
        "only web addresses",
    ) | dict.fromkeys(
        (app.url, f"localhost:{app.server_port}", f"{site.url}/to-app", f"{site.url}/other-app"),
        "clio-coder app",
    )
    await granted.agent("open", url=site.url)

    for address, why in refused.items():
        assert why in await granted.agent("open", url=address, page="p1", fails=True)
    for address, why in refused.items():
        await granted.user(browser.GoTo(address))
        page = await granted.page(lambda page: page.problem and not page.loading)
        assert why in page.problem.text
    assert app.hits == []
    assert "Home" in await granted.agent("read")

    await granted.user(browser.GoTo("chrome://version"))
    assert "Home" in await granted.agent("read")
    assert f"({site.url}/)" in await granted.agent("reload")


async def test_a_plugins_server_shares_its_token_and_cookie_with_no_other(
    live, granted, site, new_site
):
    server = new_site({"/": Answer("<title>Own</title>", headers={"Set-Cookie": "login=1"})})
    shown = await live.request(browser.ShowServer(live.session, server.url, {"Token": "t"}))
    borrowed = shown.url.replace(f":{server.server_port}", f":{site.server_port}")
    site.pages["/"] = f"""<img src={borrowed}pixel><form method=post action={shown.url}posted>
        <button>Post</button></form>"""

    page = await granted.agent("open", url=site.url, page=shown.id)
    assert "is kept for the server" in await granted.agent("open", url=borrowed, fails=True)
    await granted.agent("click", ref=ref(page, "Post"), answers=["once"])
    assert site.paths == ["/", "/pixel"]
    assert not any({"cookie", "token"} & hit.headers.keys() for hit in site.hits)
    tokens = {hit.path: hit.headers.get("token") for hit in server.hits}
    assert (tokens["/"], tokens["/posted"]) == ("t", None)


async def test_an_allowlist_holds_for_redirects_images_and_the_user(clio, live, browsing, new_site):
    unlisted = new_site({"/": "<h1>Outside</h1>"}, host="localhost")
    listed = new_site(
        {
            "/": f"""<img src={unlisted.url}/pixel onerror="document.title = 'Blocked'">
                <script src=/own.js></script>""",
            "/hop": redirect(unlisted.url),
        }
    )
    clio.set(
        browser={"granted_hosts": [listed.name, unlisted.name]},
        safety={"network": "allowlist", "networkAllowlist": [listed.name]},
    )
    await browsing.agent("open", url=listed.url)
    await browsing.page(lambda page: page.title == "Blocked")
    for address in (unlisted.url, f"{listed.url}/hop"):
        assert "networkAllowlist" in await browsing.agent("open", url=address, fails=True)
    await browsing.user(browser.GoTo(unlisted.url))
    assert "networkAllowlist" in (await browsing.page()).problem.text
    assert "/own.js" in listed.paths
    assert unlisted.hits == []


@pytest.mark.parametrize(
    ("safety", "authority", "why"),
    [({"network": "off"}, Authority(), "is off"), ({}, Authority(network=False), "online")],
)
async def test_a_session_that_is_offline_opens_nothing(
    clio, live, browsing, site, safety, authority, why
):
    clio.set(browser={"granted_hosts": [site.name]}, safety=safety)
    await live.open(authority=authority)
    assert why in await browsing.agent("open", url=site.url, fails=True)
    assert site.hits == []


async def test_a_worker_has_its_own_pages_which_close_when_it_ends(clio, live, browsing, site):
    parent = await live.open(attended=True)
    await browsing.agent("open", url=f"{site.url}/account", answers=["conversation"])
    worker = live.session = await live.request(OpenSession(clio.workspace, parent_id=parent.id))

    assert "p1 is not open" in await browsing.agent("read", page="p1", fails=True)
    await browsing.agent("open", url=f"{site.url}/account")
    pages = await live.request(browser.ListPages(parent.id))
    assert [page.session_id for page in pages] == [parent.id, worker.id]

    await live.request(CloseSession(worker.id))
    assert await live.until(browser.PageClosed) == browser.PageClosed(parent.id, "p2")
    assert await live.request(browser.ListPages(parent.id)) == pages[:1]
