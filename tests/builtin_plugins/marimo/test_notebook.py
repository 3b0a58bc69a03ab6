import os
import shutil
from importlib.util import find_spec
from urllib.parse import urlsplit

import pytest
import trio

from clio_coder.builtin_plugins.common.http import Client
from clio_coder.builtin_plugins.marimo.server import Output, read_events
from clio_coder.builtin_plugins.sandbox import backends
from clio_coder.schemas.addons import DescribeAddon, SwitchAddon
from clio_coder.schemas.browser import NextFrame, PageClosed
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import CloseSession
from harness import call, need, say, wait_until
from harness.sandbox import break_bubblewrap
from harness.sites import Browsing, need_chromium, processes_of


def notebook_servers(clio):
    return [line for line in processes_of(clio).values() if "marimo/launcher.py" in line]


async def status_of(address):
    async with Client().request("GET", address) as response:
        return response.status


async def test_the_agent_works_in_a_contained_notebook_that_the_user_sees(clio, live, model):
    async def marimo(action, fails=False, **arguments):
        result = (await live.call("marimo", action=action, **arguments)).result
        assert result.is_error == fails, result.text
        return result.text

    async def last_cell():
        return (await marimo("cells")).rpartition("# cell ")[2].split()[0]

    need_chromium()
    need(shutil.which("bwrap"), "bubblewrap")
    clio.write(".env", "KEY=kept-from-the-kernel")
    session = await live.open(attended=True)
    assert "There is no tool 'marimo'" in await marimo("cells", fails=True)

    assert (await live.request(SwitchAddon(session, True), "marimo")).is_on
    assert os.path.exists(find_spec("marimo").cached)
    model.script(call("marimo", action="add", code="kelvin = 293\nkelvin * 1001"), say("Added."))
    await live.ask("Add a cell.")
    assert "293293" in model.results[-1]

    both = Browsing(live)
    [page] = await both.pages()
    assert "token" not in page.url
    assert all("--token-password-file - " in line for line in notebook_servers(clio))
    assert notebook_servers(clio)
    assert await status_of(f"http://127.0.0.1:{urlsplit(page.url).port}/api/sessions") == 401
    kept = [path for path in (session.folder / "marimo").rglob("*") if path.is_file()]
    assert not [path for path in kept if b"token" in path.read_bytes()]
    assert (await live.request(NextFrame(page.id))).jpeg
    await both.agent("wait", page=page.id, text="293293", answers=["conversation"])

    cell = await last_cell()
    assert "300300" in await marimo("edit", cell=cell, code="kelvin = 300\nkelvin * 1001")
    clio.write("plain.py", "print('No notebook')")
    with pytest.raises(UserError):
        await live.command("/marimo plain.py")
    assert await marimo("execute", code="print(kelvin + 1)") == "301"
    assert "ZeroDivisionError" in await marimo("add", code="1 / 0", fails=True)
    await marimo("delete", cell=await last_cell())
    assert "1 / 0" not in await marimo("cells")
    slow = "import time; time.sleep(600)"
    assert "Interrupted" in await marimo("execute", code=slow, timeout_s=1, fails=True)

    peek = "import glob; print([len(open(name).read()) for name in glob.glob('.e*')])"
    assert (await marimo("execute", code=peek)).startswith("[0]\nA program opened .env")
    outside = "import pathlib; (pathlib.Path.cwd().parent / 'outside').touch()"
    assert "Read-only" in await marimo("execute", code=outside, fails=True)
    saved = (clio.workspace / "notebook.py").read_text
    await trio.to_thread.run_sync(wait_until, lambda: "kelvin = 300" in saved())
    await trio.to_thread.run_sync(wait_until, lambda: "1 / 0" not in saved())

    await live.request(CloseSession(session.id))
    await live.until(PageClosed)
    await trio.to_thread.run_sync(wait_until, lambda: not notebook_servers(clio))
    session = await live.open(resume=session.id)
    assert [addon.is_on for addon in await live.bus.poll(DescribeAddon(session))] == [True]
    assert "300300" in await marimo("run", cell=await last_cell())

    await live.command("/marimo off")
    assert await both.pages() == []
    assert "There is no tool 'marimo'" in await marimo("cells", fails=True)


async def test_a_change_from_outside_is_loaded_and_never_saved_over(clio, live):
    need_chromium()
    need(shutil.which("bwrap"), "bubblewrap")
    notebook = clio.workspace / "notebook.py"

    async def marimo(action, **arguments):
        return (await live.call("marimo", action=action, **arguments)).result.text

    async def until(condition):
        await trio.to_thread.run_sync(wait_until, condition)

    await live.open(attended=True)
    await live.command("/marimo")
    await marimo("add", code="kelvin = 293")
    await until(lambda: notebook.exists() and "293" in notebook.read_text())
    assert await marimo("execute", code="print(kelvin)") == "293"

    notebook.write_text(notebook.read_text().replace("293", "310"))
    assert "loaded again" in await marimo("add", code="pascal = 5")
    await until(lambda: "pascal = 5" in notebook.read_text())
    assert "kelvin = 310" in notebook.read_text()

    # A change between our look and marimo's save, as when the user saves in the panel.
    racing = (
        "import pathlib, marimo._code_mode as mode\n"
        "file = pathlib.Path('notebook.py')\n"
        "file.write_text(file.read_text().replace('310', '320'))\n"
        "async with mode.get_context() as book: book.create_cell('volt = 12')"
    )
    await marimo("execute", code=racing)
    await until(lambda: any("volt" in p.read_text() for p in clio.workspace.glob("*.conflict-*")))
    assert "kelvin = 320" in notebook.read_text()
    assert "Nothing was done" in await marimo("delete", cell="Hbol")
    assert "kelvin = 320" in await marimo("cells")


async def test_with_no_sandbox_to_be_had_no_notebook_starts(clio, live, monkeypatch):
    break_bubblewrap(clio, monkeypatch)
    monkeypatch.setattr(backends, "OLDEST_LANDLOCK", 999)
    with pytest.raises(UserError, match="only in a sandbox"):
        await live.command("/marimo")
    assert not notebook_servers(clio)


@pytest.mark.parametrize(
    ("network", "name", "told"),
    [
        ("open", "../outside.py", "in the workspace"),
        ("off", "", "safety.network"),
        ("open", "script.py", "marimo did not start on script.py"),
    ],
)
async def test_a_notebook_that_cannot_start_says_why_and_stays_off(clio, live, network, name, told):
    script = clio.write("script.py", "print('An ordinary script')\n")
    clio.set(safety={"network": network})
    with pytest.raises(UserError, match=told):
        await live.command(f"/marimo {name}")
    assert not (await live.request(DescribeAddon(live.session), "marimo")).is_on
    assert script.read_text() == "print('An ordinary script')\n"


async def chunks(*pieces):
    for piece in pieces:
        yield piece


async def test_long_output_keeps_both_ends_and_an_endless_line_is_refused():
    output = Output()
    stream = b"".join(b'event: stdout\ndata: {"data": "%04d\\n"}\n\n' % n for n in range(5000))
    async for event in read_events(chunks(stream[:25], stream[25:])):
        output.add(event.text)
    assert output.text.startswith("0000\n")
    assert "1599\n\n[… 9,000 bytes cut …]\n3400\n" in output.text
    assert output.text.endswith("4999\n")

    with pytest.raises(UserError, match="over 32 MB"):
        await anext(read_events(chunks(*[b"x" * 2**20] * 33)))
