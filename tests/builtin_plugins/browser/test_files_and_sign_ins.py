"""Downloads, HTTP sign-in, common passwords, limits and settings that change."""

import re
import socketserver
import threading
from base64 import b64encode
from pathlib import Path

import pytest
import trio

from clio_coder.builtin_plugins.browser.agent import tool
from clio_coder.builtin_plugins.browser.passwords import Passwords
from clio_coder.schemas import browser
from harness.sites import PASSWORD, Answer

KINDS = {"pdf": "application/pdf", "json": "application/json", "txt": "text/plain"}


def saved(text):
    return Path(re.search(r"Downloaded (\S+) ", text)[1]).read_bytes()


async def test_what_a_browser_would_show_is_downloaded_behind_an_http_sign_in(granted, site):
    login = "Basic " + b64encode(f"ada:{PASSWORD}".encode()).decode()

    def guarded(hit):
        if hit.headers.get("authorization") != login:
            return Answer("No", 401, {"WWW-Authenticate": 'Basic realm="lab"'})
        kind = KINDS.get(hit.path.rpartition(".")[2], "text/html")
        title = "<title>Lab</title>" if hit.path == "/" else ""
        return Answer(f"{title}Inside {hit.path}", headers={"Content-Type": kind})

    site.pages |= dict.fromkeys(["/", *(f"/a.{name}" for name in KINDS)], guarded)
    assert "sign in" in await granted.agent("open", url=f"{site.url}/", fails=True)
    await granted.user(browser.SignIn("ada", "wrong"))
    await granted.page(lambda page: page.problem and "refused" in page.problem.text)
    await granted.user(browser.SignIn("ada", PASSWORD))
    await granted.page(lambda page: page.title == "Lab" and not (page.problem or page.loading))
    assert "Inside /" in await granted.agent("read")
    for name in KINDS:
        text = await granted.agent("download", url=f"{site.url}/a.{name}", page=granted.page_id)
        assert saved(text) == f"Inside /a.{name}".encode()
    assert saved(await granted.agent("open", url=f"{site.url}/a.pdf")) == b"Inside /a.pdf"
    assert "no file" in await granted.agent("download", url=f"{site.url}/", fails=True)


@pytest.fixture
def slow_file():
    """Serves 2 MB, of which the second half waits for `go_on`."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            head = b"Content-Type: application/zip\r\nContent-Length: 2000000\r\n\r\n"
            self.wfile.write(b"HTTP/1.1 200 OK\r\n" + head + b"x" * 10**6)
            server.go_on.wait()
            self.wfile.write(b"y" * 10**6)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.go_on, server.name = threading.Event(), f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


async def test_a_long_download_leaves_its_tab_free_and_obeys_a_reloaded_limit(
    clio, live, granted, site, slow_file, monkeypatch
):
    async def reload(**more):
        clio.set(browser={"granted_hosts": [site.name, slow_file.name], **more})
        assert "browser." in (await live.command("/reload settings")).text
        await live.bus.caught_up()

    monkeypatch.setattr(tool, "DOWNLOAD_SECONDS", 0.1)
    await granted.agent("open", url=f"{site.url}/account")
    await reload()
    asked = {"url": f"http://{slow_file.name}/a.zip", "page": granted.page_id}
    assert "still downloading" in await granted.agent("download", **asked)
    await granted.page(lambda page: page.downloads[0].text == "1.0 of 2.0 MB")
    assert "Password" in await granted.agent("read")
    slow_file.go_on.set()
    assert len(saved(await granted.agent("download"))) == 2_000_000

    monkeypatch.setattr(tool, "DOWNLOAD_SECONDS", 30)
    await reload(max_download_mb=1, max_pages=1)
    assert "over 1 MB" in await granted.agent("download", **asked, fails=True)
    assert "1 page in this conversation" in await granted.agent("open", url=site.url, fails=True)


async def test_a_load_can_be_stopped_and_a_page_takes_the_panels_size(granted, site, slow_file):
    site.pages["/slow"] = lambda hit: slow_file.go_on.wait() and "Late"
    await granted.agent("open", url=f"{site.url}/account")
    await granted.user(browser.GoTo(f"{site.url}/slow"))
    await granted.page(lambda page: page.loading)
    await granted.user(browser.Move("stop"), browser.Resize(500, 700))
    await granted.page(lambda page: not page.loading)
    frame = await granted.live.request(browser.NextFrame(granted.page_id))
    with trio.fail_after(30):
        while (frame.width, frame.height) != (500, 700):
            frame = await granted.live.request(browser.NextFrame(granted.page_id, frame.number))


@pytest.mark.parametrize("word", ["admin", "science", "Welcome", "test"])
def test_a_common_word_is_hidden_only_where_it_is_the_password(word):
    passwords = Passwords()
    for secret in (word, "xkqjzvbn", "2024"):
        passwords.remember("site", secret, secret)
    for text in (word, f"The {word} page of {word}s, 120245"):
        assert passwords.scrub(text) == text
    assert passwords.scrub(word, True) == "[password]"
    assert word not in passwords.scrub(f"Your password is {word}. /?pw={word}")
    assert word not in passwords.scrub(f'- cell "Password" [ref=e5]\n- cell "{word}"')
    assert passwords.scrub("axkqjzvbn 2024") == "a[password] [password]"
