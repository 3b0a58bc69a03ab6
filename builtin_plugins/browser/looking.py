"""The actions that show the agent a page, less its passwords and frames that aren't allowed."""

from contextlib import suppress

import playwright.async_api as pw
import trio

from clio_coder.builtin_plugins.browser.declared import Browse
from clio_coder.builtin_plugins.browser.outline import excerpt, frame_refs, lines_of
from clio_coder.builtin_plugins.browser.passwords import Field, filled_fields
from clio_coder.builtin_plugins.browser.saving import free_path
from clio_coder.builtin_plugins.browser.visit import FRAME_HOLDERS, Visit, frame_url
from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.schemas.conversation import Image, ToolResult


async def read(visit: Visit, request: Browse) -> ToolResult:
    tab, scrub = visit.tab, visit.tabs.passwords.scrub
    while True:
        await visit.require_page()
        tab.is_read, tab.user_acted = True, False
        if await visit(tab.page.evaluate("document.contentType")) == "application/pdf":
            return ToolResult("This is a PDF. To read it, `download` its address.")
        await password_fields(visit)
        tree = await visit(tab.page.aria_snapshot_json(mode="ai", timeout=0))
        closed = {ref: site for ref in frame_refs(tree) if (site := await _closed_site(visit, ref))}
        await tab.refresh()
        # The page may have moved on to another site meanwhile.
        if visit.allows(tab.url):
            lines = await trio.to_thread.run_sync(list[str], lines_of(tree, closed, scrub))
            return ToolResult(excerpt(lines, request.text, request.offset))


async def screenshot(visit: Visit, request: Browse) -> ToolResult:
    tab, passwords = visit.tab, visit.tabs.passwords
    while True:
        await visit.require_page()
        masks = [field.locator for field in await password_fields(visit)]
        for frame in [frame for frame in tab.page.frames if frame.url]:
            if visit.allows(frame_url(frame)):
                masks += map(frame.get_by_text, passwords.patterns)
            else:
                masks += await _holder_of(visit, frame)
        picture = await visit(tab.page.screenshot(mask=masks, scale="css", timeout=0))
        if visit.allows(tab.url):
            break
    path = free_path(tab, "screenshots", f"{tab.id}.png")
    write_atomically(path, picture)
    write_atomically(path.with_suffix(".txt"), f"{passwords.scrub(tab.page.url)}\n".encode())
    return ToolResult(f"Saved {path}.", images=(Image("image/png", picture),))


async def wait(visit: Visit, request: Browse) -> ToolResult:
    visit.may_ask_to_load = False
    await visit.require_page()
    if not request.text:
        with visit.clock_stopped():
            await trio.sleep(request.seconds)
        return ToolResult(f"Waited {request.seconds:g} s.")
    shown = visit.tab.page.get_by_text(request.text).filter(visible=True)
    await visit(shown.first.wait_for(timeout=0))
    await visit.require_page()
    return ToolResult("The text is there.")


async def password_fields(visit: Visit) -> list[Field]:
    """Return the fields that hold a password now, and remember each value."""
    passwords = visit.tabs.passwords
    fields = await visit(filled_fields(visit.tab.page))
    for field in fields:
        if field.is_password:
            site = visit.tab.url.authority if visit.tab.url else ""
            passwords.remember(site, field.value, field.value)
    return [field for field in fields if passwords.scrub(field.value, True) != field.value]


async def _closed_site(visit: Visit, ref: str) -> str | None:
    with suppress(pw.Error):
        for handle in await visit(visit.tab.page.locator(f"aria-ref={ref}").element_handles()):
            if (frame := await visit(handle.content_frame())) and (url := frame_url(frame)):
                return None if visit.allows(url) else url.authority
    return "a site that we can't check"


async def _holder_of(visit: Visit, frame: pw.Frame) -> list[pw.Locator]:
    """Return the element that holds a frame, as a mask wants it."""
    if frame.parent_frame is None:
        return []
    holders = frame.parent_frame.locator(FRAME_HOLDERS)
    element = await visit(frame.frame_element())
    index = await visit(holders.evaluate_all("(all, one) => all.indexOf(one)", element))
    return [holders.nth(index) if index >= 0 else holders]
