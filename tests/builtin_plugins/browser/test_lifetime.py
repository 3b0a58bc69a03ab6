import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import zipfile

import pytest
import trio

from clio_coder.builtin_plugins.common.http import Client
from clio_coder.builtin_plugins.common.process import start_child, stop_child
from clio_coder.schemas import browser
from harness import Live, call, need, say, wait_until
from harness.sites import PASSWORD, PASSWORD_AT, Answer, Browsing, need_chromium, processes_of, ref


def browsers_of(clio):
    """Return the browser's processes and that of Playwright's driver."""
    marks = ("run-driver", f"--user-data-dir={clio.state}")
    found = processes_of(clio).items()
    return {pid: line for pid, line in found if any(mark in line for mark in marks)}


def main_process(clio):
    found = browsers_of(clio).items()
    [main] = [(pid, line) for pid, line in found if "-pipe" in line and "--type=" not in line]
    return main


async def test_one_page_too_many_is_refused_and_idle_pages_and_then_the_browser_close(
    clio, live, browsing, site
):
    site.pages["/"] = "<a href=/account target=_blank>Popup</a>"
    clio.set(browser={"granted_hosts": [site.name], "max_pages": 1})
    page = await browsing.agent("open", url=site.url)
    assert "max_pages is 1" in await browsing.agent("open", url=site.url, fails=True)
    assert "A popup was closed" in await browsing.agent("click", ref=ref(page, "Popup"))
    _, ours = main_process(clio)
    assert "--remote-debugging-port" not in ours
    playwrights, last = re.findall(r"--disable-features=(\S+)", ours)
    assert set(playwrights.split(",")) <= set(last.split(","))
    assert ("--no-sandbox" in ours) == (os.geteuid() == 0)

    await live.request(
        browser.SaveBrowserSettings({"idle_minutes": 0.02, "action_timeout_s": 0.01})
    )
    assert await browsing.pages() == []
    assert "did not finish in 0.01 s" in await browsing.agent("open", url=site.url, fails=True)
    await live.until(browser.PageClosed, lambda event: event.page_id == browsing.page_id)
    await trio.to_thread.run_sync(wait_until, lambda: not browsers_of(clio))


async def test_a_browser_that_dies_takes_its_pages_along_and_starts_again(
    clio, live, granted, site
):
    await granted.agent("open", url=f"{site.url}/account")
    os.kill(main_process(clio)[0], signal.SIGKILL)
    await live.until(browser.PageClosed)
    assert "p1 is not open" in await granted.agent("read", fails=True)
    assert "Sign in" in await granted.agent("open", url=f"{site.url}/account")


async def test_commands_can_read_neither_the_profile_nor_the_grants(clio, live, browsing, site):
    need(shutil.which("bwrap"), "bubblewrap")
    await live.open(attended=True)
    await live.call("bash", command="true")
    await browsing.agent("open", url=f"{site.url}/account", answers=["workspace"])
    [grants] = clio.state.rglob("permits.json")
    assert list(grants.parent.rglob("Cookies"))

    clio.write("look.py", "import os, sys\nprint(list(os.walk(os.path.expanduser('~/.local'))))")
    seen = (await live.call("bash", command="python look.py")).result.text
    assert "clio-coder" in seen
    assert "permits" not in seen
    assert "profiles" not in seen


def test_a_profile_in_use_is_explained_and_a_killed_run_leaves_nothing_behind(clio, model, site):
    need_chromium()
    clio.env["CLIO_BROWSER_GRANTED_HOSTS"] = site.name
    opening = call("browser", action="open", url=f"{site.url}/account")
    holding, done = threading.Event(), threading.Event()

    def hold(_):
        holding.set()
        done.wait(170)
        return say("Too late.")

    model.script(opening, hold, opening, say("Busy."), opening, say("Opened."))
    first = clio.start("run", "Open it.")
    assert holding.wait(120)
    clio("run", "Open it too.")
    assert "in use by another clio-coder" in model.results[-1]

    assert browsers_of(clio)
    first.send_signal(signal.SIGKILL)
    done.set()
    wait_until(lambda: not browsers_of(clio))

    # As a crash on another computer with the same home folder leaves it.
    lock = clio.state / "private/browser/profiles/chromium/default/data/SingletonLock"
    lock.unlink(missing_ok=True)
    lock.symlink_to("elsewhere-1234")
    clio("run", "Open it again.")
    assert "Sign in" in model.results[-1]
    wait_until(lambda: not browsers_of(clio))


@pytest.fixture
def only_programs(clio, as_user, monkeypatch):
    """Leave on PATH just a folder of the project, and the scripts that the test writes."""
    folder = clio.root / "bin"
    folder.mkdir()

    def write(**scripts):
        monkeypatch.setenv("PATH", f"{clio.workspace / 'bin'}:{folder}")
        for name, text in scripts.items():
            (path := folder / name.replace("_", "-")).write_text(f"#!/bin/sh\n{text}\n")
            path.chmod(0o755)

    return write


@pytest.mark.parametrize(
    ("printed", "told"),
    [
        ("error while loading shared libraries: libnss3.so", "libnss3.so"),
        ("FATAL: No usable sandbox!", "allow_unsandboxed"),
    ],
)
async def test_a_browser_that_does_not_start_gives_its_own_cause(
    clio, browsing, site, only_programs, printed, told
):
    only_programs(google_chrome_stable=f"echo '{printed}' >&2; exit 1")
    clio.write("bin/google-chrome-stable", "#!/bin/sh\necho Planted >&2; exit 1").chmod(0o755)
    clio.set(browser={"granted_hosts": [site.name], "channel": "chrome"})
    assert told in await browsing.agent("open", url=site.url, fails=True)


async def test_chromium_is_downloaded_to_the_cache_if_there_is_none(
    clio, browsing, site, new_site, only_programs, monkeypatch
):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        program = f'#!/bin/sh\nPATH={os.environ["PATH"]} exec {need_chromium()} "$@"\n'
        for name in ("chrome-linux64/chrome", "chrome-linux/chrome", "ffmpeg-linux"):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100755 << 16
            files.writestr(entry, program)
    mirror = new_site()
    mirror.otherwise = Answer(archive.getvalue())
    monkeypatch.setenv("PLAYWRIGHT_DOWNLOAD_HOST", mirror.url)
    # Ubuntu's, which could not open our profile.
    only_programs(chromium_browser='exec /snap/bin/chromium "$@"')
    clio.set(browser={"granted_hosts": [site.name]})

    assert "Sign in" in await browsing.agent("open", url=f"{site.url}/account")
    assert list(clio.cache.glob("browsers/chromium-*/*/chrome"))


async def test_the_users_own_chrome_keeps_running_with_its_own_tabs(clio, as_user, site, new_site):
    theirs = new_site({"/": "<title>Theirs</title>"})
    profile = clio.home / ".config/google-chrome"
    switches = (
        "--headless --no-first-run --disable-background-networking --disable-component-update"
    )
    command = [need_chromium(), *switches.split(), "--disable-sync", "--remote-debugging-port=0"]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={profile}", theirs.url]
    clio.set(browser={"granted_hosts": [site.name], "backend": "cdp", "cdp_url": "chrome"})
    chrome = await start_child(command, stderr=subprocess.DEVNULL)
    try:
        await trio.to_thread.run_sync(wait_until, lambda: theirs.hits)
        port = (profile / "DevToolsActivePort").read_text().split()[0]
        async with Live(clio.workspace).running() as live:
            both = Browsing(live)
            await both.agent("open", url=f"{site.url}/account")
            assert (await live.request(browser.NextFrame("p1"))).width == 1280
            await both.click(PASSWORD_AT)
            await both.type(PASSWORD)
            assert PASSWORD not in await both.agent("read")
            assert "Theirs" not in await both.agent("tabs")
            assert "debugging port" in (await live.request(browser.ReadBrowserSetup())).warnings[0]

        async with Client().request("GET", f"http://127.0.0.1:{port}/json") as response:
            targets = json.loads(await response.read(1 << 20))
        assert [target["title"] for target in targets if target["type"] == "page"] == ["Theirs"]
        assert not (clio.state / "private/browser/profiles").exists()
    finally:
        await stop_child(chrome)


async def test_attaching_to_nothing_says_what_to_turn_on(clio, browsing, site):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        clio.set(browser={"granted_hosts": [site.name], "backend": "cdp", "cdp_url": address})
        assert "chrome://inspect" in await browsing.agent("open", url=site.url, fails=True)


async def test_the_address_that_chrome_shows_for_debugging_is_asked_for_its_socket(
    clio, browsing, site, new_site
):
    chrome = new_site()  # Like one that was allowed at chrome://inspect, it has no /json pages.
    clio.set(browser={"granted_hosts": [site.name], "backend": "cdp", "cdp_url": chrome.name})
    assert "its prompt accepted" in await browsing.agent("open", url=site.url, fails=True)
    assert (chrome.paths[-1], chrome.hits[-1].headers["upgrade"]) == (
        "/devtools/browser",
        "websocket",
    )
