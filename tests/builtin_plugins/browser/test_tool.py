import os
import re
from pathlib import Path

from clio_coder.schemas import browser
from harness.sites import Answer, ref

FORM = """<title>Order</title>
<form method=post action=/order enctype=multipart/form-data>
<input aria-label=Sample name=sample>
<select aria-label=Unit name=unit><option value=c>Celsius<option value=k>Kelvin</select>
<input aria-label=Readings type=file name=readings>
<input type=file name=more id=more hidden><button type=button onclick="more.click()">More</button>
</form>
<a href=/report>Report</a> <a href=/report target=_blank>Copy</a>
<button onclick="setTimeout(() => document.body.append('Baked'), 300)">Bake</button>
<div style="height: 5000px"></div>"""
REPORT = Answer("a,b\n", headers={"Content-Disposition": 'attachment; filename="../report.csv"'})


async def test_the_agent_fills_in_a_form_and_moves_files_both_ways(clio, live, granted, site):
    site.pages |= {"/": FORM, "/order": "<title>Thanks</title>Ordered", "/report": REPORT}
    clio.write("readings.csv", "293.1")
    clio.write("more.csv", "301.7")
    clio.write(".env", "KEY=not-for-the-web")
    agent = granted.agent

    page = await agent("open", url=site.name)
    assert page.startswith(f"Page p1: Order ({site.url}/)")

    await agent("click", ref=ref(page, "Bake"))
    await agent("wait", text="Baked")
    await agent("scroll", pixels=700)
    await agent("wait", seconds=0.3)
    assert (await agent("script", text="scrollY > 0", answers=["allow"])).endswith("\ntrue")
    await agent("script", text="document.body.remove()", answers=["deny"], fails=True)

    links = [{"ref": ref(page, name)} for name in ("Report", "Copy")]
    for arguments in (*links, {"url": f"{site.url}/report", "page": "p1"}):
        saved = Path(re.search(r"Downloaded (\S+)", await agent("download", **arguments))[1])
        assert saved.parent == live.session.folder / "browser/downloads"
        assert saved.read_text() == "a,b\n"

    shot = Path(re.search(r"Saved (\S+)\.", await agent("screenshot"))[1])
    assert shot.read_bytes() == granted.result.images[0].data
    assert shot.with_suffix(".txt").read_text() == f"{site.url}/\n"

    readings = ref(page, "Readings")
    assert "secret_path" in await agent("upload", ref=readings, values=[".env"], fails=True)
    os.truncate(clio.write("huge.bin", ""), 50_000_001)
    assert "the limit" in await agent("upload", ref=readings, values=["huge.bin"], fails=True)
    await agent("upload", ref=readings, values=["readings.csv"])
    (clio.workspace / "readings.csv").write_text("Changed after it was admitted")
    await agent("upload", ref=ref(page, "More"), path="more.csv")
    assert "no option" in await agent("select", ref=ref(page, "Unit"), values=["F"], fails=True)
    await agent("select", ref=ref(page, "Unit"), values=["Kelvin"])
    await agent("type", ref=ref(page, "Sample"), text="quartz")
    assert "Thanks" in await agent("press", ref=ref(page, "Sample"), key="Enter")
    sent = next(hit.body.decode() for hit in site.hits if hit.path == "/order")
    assert re.findall(r"\r\n\r\n(.*)\r\n", sent) == ["quartz", "k", "293.1", "301.7"]

    assert "Read it again" in await agent("click", ref=ref(page, "Bake"), fails=True)
    assert "Order" in await agent("back")
    assert "no page to go back" in await agent("back", fails=True)
    assert await agent("tabs") == f"Page p1: Order ({site.url}/)"
    await agent("close")
    assert "p1 is not open" in await agent("read", fails=True)


async def test_a_dialog_is_reported_at_once_and_either_side_can_answer_it(granted, site, new_site):
    site.pages["/"] = """<button onclick="document.title = confirm('Delete all?')">Delete</button>
        <button onclick="document.title = prompt('Name?')">Rename</button>"""
    site.pages["/loud"] = "<script>confirm('Enter?')</script><h1>Inside</h1>"
    agent = granted.agent
    page = await agent("open", url=site.url)

    assert "confirm dialog is open: 'Delete all?'" in await agent("click", ref=ref(page, "Delete"))
    assert "Delete all?" in await agent("click", ref=ref(page, "Rename"), fails=True)
    assert "Page p1: false" in await agent("dialog", accept=False)
    await agent("click", ref=ref(page, "Rename"))
    assert "Page p1: Quartz" in await agent("dialog", text="Quartz")

    assert "'Enter?'" in await agent("open", url=f"{site.url}/loud")
    assert (await granted.page()).dialog == browser.Dialog("confirm", "Enter?")
    await granted.user(browser.AnswerDialog(accept=True))
    assert "Inside" in await agent("read")

    other = new_site({"/": "<script>confirm('Pay 90?')</script>"}, host="localhost")
    site.pages["/framed"] = f"<iframe src={other.url}></iframe>"
    opened = await agent("open", url=f"{site.url}/framed")
    await granted.page(lambda page: page.dialog)
    refusal = await agent("dialog", answers=["deny"], fails=True)
    assert "Pay" not in opened + refusal
    assert "'Pay 90?'" in await agent("read", answers=["once"])


async def test_results_stay_short_on_a_page_of_5000_rows(granted, site):
    rows = "".join(f"<tr><td>Row {n}<td><button>Pick {n}</button>" for n in range(5000))
    site.pages["/"] = f"<table>{rows}</table>"

    first = await granted.agent("open", url=site.url, text='button "Pick 4')
    assert len(first) < 13_000
    assert re.search(r"more lines: read with offset=\d+", first)
    assert len(await granted.agent("click", ref=ref(first, "Pick 4021"))) < 200
