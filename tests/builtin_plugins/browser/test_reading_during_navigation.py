"""Actions that only read outlast a navigation. Those that act are never repeated."""

import itertools

from harness.sites import ref

# Leaves for /next the moment that a read begins, and lets that read never finish.
LEAVES_WHEN_READ = """<h1>Leaving</h1><script>
Object.defineProperty(document, "contentType", {
  get: () => (globalThis.pending = new Promise(() => location.assign("/next"))),
})</script>"""


async def test_a_read_that_a_navigation_interrupts_gives_the_new_page(granted, site):
    site.pages |= {
        "/": "<a href=/leaving>Go</a>",
        "/leaving": LEAVES_WHEN_READ,
        "/next": "<h1>Arrived</h1>",
    }
    assert "Arrived" in await granted.agent("open", url=f"{site.url}/leaving")
    assert site.paths == ["/leaving", "/next"]

    await granted.agent("click", ref=ref(await granted.agent("open", url=site.url), "Go"))
    assert "Arrived" in await granted.agent("read")


async def test_the_page_that_a_read_ends_on_needs_approval_too(granted, site, new_site):
    other = new_site({"/next": "<h1>Private</h1>"}, host="localhost")
    site.pages["/"] = LEAVES_WHEN_READ.replace("/next", f"{other.url}/next")

    refusal = await granted.agent("open", url=site.url, answers=["deny"], fails=True)

    assert f"did not allow {other.name}" in refusal
    assert "Private" not in refusal


async def test_a_page_that_keeps_reloading_can_be_read_in_every_way(granted, site, new_site):
    other = new_site({"/": "Framed"}, host="localhost")
    # Every fourth stays, so that a slow machine gets through too.
    delays = itertools.cycle((20, 60, 150, 1000))
    site.pages["/"] = lambda _: (
        f"<h1>Busy</h1><input type=password value=xkqjzvbn><iframe src={other.url}></iframe>"
        f"<script>setTimeout(() => location.reload(), {next(delays)})</script>"
    )
    await granted.agent("open", url=site.url)

    for _ in range(8):
        await granted.agent("read")
        await granted.agent("screenshot")
        await granted.agent("wait", text="Busy")


async def test_a_script_that_a_navigation_interrupts_is_not_run_again(granted, site):
    site.pages |= {"/": "<h1>Shop</h1>", "/order": "<h1>Ordered</h1>"}
    await granted.agent("open", url=site.url)
    script = "globalThis.pending = new Promise(() => location.assign('/order'))"

    await granted.agent("script", text=script, answers=["allow"], fails=True)

    assert "Ordered" in await granted.agent("read")
    assert site.paths == ["/", "/order"]
