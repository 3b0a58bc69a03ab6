"""Shows the agent a page, without its passwords or frames that aren't allowed."""

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import playwright.async_api as pw
import trio

from clio_coder.builtin_plugins.browser.agent.call import FRAME_HOLDERS, BrowserCall, frame_url
from clio_coder.builtin_plugins.browser.chromium.downloads import free_path
from clio_coder.builtin_plugins.browser.contract import Browse
from clio_coder.builtin_plugins.browser.passwords import Field, filled_fields
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.conversation import Image, ToolResult

Node = str | dict[str, Any]
Result = TypeVar("Result")
NAVIGATION_ERRORS = (
    "Execution context was destroyed",
    "Cannot find context with specified id",
    "Frame was detached",
    "Frame has been detached",
    "Not attached to an active page",
    "Unable to adopt element handle",
    "Unable to capture screenshot",
)
"""What Playwright and Chromium say when a document is replaced during a call."""
RETRY_SECONDS = 0.05
MAX_CHARACTERS = 12_000
MAX_LINE_LENGTH = 2_000
_SHOWN_APART = ("role", "name", "text", "children", "baseURI", "cursor")


def _frame_refs(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, dict):
            if node["role"] == "iframe" and "ref" in node:
                yield node["ref"]
            yield from _frame_refs(node.get("children", ()))


def _lines_of(
    nodes: Sequence[Node],
    blocked: Mapping[str, str],
    scrub: Callable[[str, bool], str],
    indent: str = "",
) -> Iterator[str]:
    """`blocked` has the site of each frame, by its ref, whose content the agent may not read."""

    def text(value: object, is_typed: bool = False) -> str:
        return one_line(scrub(str(value), is_typed), MAX_LINE_LENGTH)

    for node in nodes:
        if isinstance(node, str):
            yield f"{indent}- text: {text(node)}"
            continue
        line = f"{indent}- {node['role']}"
        if "name" in node:
            line += f" {json.dumps(text(node['name']), ensure_ascii=False)}"
        for key, value in node.items():
            if key not in _SHOWN_APART:
                line += f" [{key}]" if value is True else f" [{key}={text(value)}]"
        if site := blocked.get(node.get("ref", "")):
            yield f"{line}: (shows {site}, which is not allowed; open that site to ask)"
        else:
            is_typed = node["role"] in ("textbox", "searchbox", "combobox", "spinbutton")
            yield f"{line}: {text(node['text'], is_typed)}" if "text" in node else line
            yield from _lines_of(node.get("children", ()), blocked, scrub, f"{indent}  ")


def _excerpt(lines: Sequence[str], wanted: str, offset: int) -> str:
    if wanted:
        lines = [line.strip() for line in lines if wanted.casefold() in line.casefold()]
    kept, size = [], 0
    for line in lines[offset:]:
        if (size := size + len(line) + 1) > MAX_CHARACTERS:
            break
        kept.append(line)
    if (end := offset + len(kept)) < len(lines):
        kept.append(f"[{len(lines) - end:,} more lines: read with offset={end}, or with `text`.]")
    return "\n".join(kept) or ("(No line has that text.)" if wanted else "(Nothing to read.)")


async def _from_one_document(
    call: BrowserCall, capture: Callable[[BrowserCall], Awaitable[Result]]
) -> Result:
    """Capture a page that the agent may use, and start over if a navigation replaces it meanwhile.

    `capture` must change nothing. The call's timeout ends the tries.
    """
    tab = call.tab
    while True:
        await call.require_page()
        # Playwright doesn't always fail with the old document: a snapshot may hang instead.
        with trio.CancelScope() as tab.read_scope:
            try:
                result = await capture(call)
                if call.allows(tab.url):
                    return result
            except pw.Error as error:
                if tab.is_closed or not any(text in error.message for text in NAVIGATION_ERRORS):
                    raise
        # An error can reach us before the event that a load has begun.
        await trio.sleep(RETRY_SECONDS)
        await tab.until(lambda: not tab.is_navigating)


async def read(call: BrowserCall, request: Browse) -> ToolResult:
    outline = await _from_one_document(call, _outline)
    if outline is None:
        return ToolResult("This is a PDF. To read it, `download` its address.")
    lines = await trio.to_thread.run_sync(list[str], outline)
    return ToolResult(_excerpt(lines, request.text, request.offset))


async def _outline(call: BrowserCall) -> Iterator[str] | None:
    """Return the lines of the page's accessibility tree, or None for a PDF."""
    tab = call.tab
    tab.is_read, tab.user_acted = True, False
    if await call.run(tab.page.evaluate("document.contentType")) == "application/pdf":
        return None
    await password_fields(call)
    tree = await call.run(tab.page.aria_snapshot_json(mode="ai", timeout=0))
    blocked = {ref: site for ref in _frame_refs(tree) if (site := await _blocked_site(call, ref))}
    await tab.refresh()
    return _lines_of(tree, blocked, call.tabs.passwords.scrub)


async def _masked_picture(call: BrowserCall) -> bytes:
    page = call.tab.page
    masks = [field.locator for field in await password_fields(call)]
    for frame in [frame for frame in page.frames if frame.url]:
        if call.allows(frame_url(frame)):
            masks += map(frame.get_by_text, call.tabs.passwords.patterns)
        else:
            masks += await _frame_mask(call, frame)
    return await call.run(page.screenshot(mask=masks, scale="css", timeout=0))


async def screenshot(call: BrowserCall, request: Browse) -> ToolResult:
    tab, passwords = call.tab, call.tabs.passwords
    picture = await _from_one_document(call, _masked_picture)
    path = free_path(tab, "screenshots", f"{tab.id}.png")
    write_atomically(path, picture)
    write_atomically(path.with_suffix(".txt"), f"{passwords.scrub(tab.page.url)}\n".encode())
    return ToolResult(f"Saved {path}.", images=(Image("image/png", picture),))


async def wait(call: BrowserCall, request: Browse) -> ToolResult:
    await call.require_page()
    if not request.text:
        with call.timeout_paused():
            await trio.sleep(request.seconds)
        return ToolResult(f"Waited {request.seconds:g} s.")
    shown = call.tab.page.get_by_text(request.text).filter(visible=True)
    # Unlike its other calls, Playwright carries this one over to the next document.
    await call.run(shown.first.wait_for(timeout=0))
    await call.require_page()
    return ToolResult("The text is there.")


async def password_fields(call: BrowserCall) -> list[Field]:
    """Return the fields that hold a password now, and remember each value."""
    passwords = call.tabs.passwords
    fields = await call.run(filled_fields(call.tab.page))
    for field in fields:
        if field.is_password:
            site = call.tab.url.authority if call.tab.url else ""
            passwords.remember(site, field.value, field.value)
    return [field for field in fields if passwords.scrub(field.value, True) != field.value]


async def _blocked_site(call: BrowserCall, ref: str) -> str | None:
    with suppress(pw.Error):
        for handle in await call.run(call.tab.page.locator(f"aria-ref={ref}").element_handles()):
            if (frame := await call.run(handle.content_frame())) and (url := frame_url(frame)):
                return None if call.allows(url) else url.authority
    return "a site that we can't check"


async def _frame_mask(call: BrowserCall, frame: pw.Frame) -> list[pw.Locator]:
    """Return the element that holds a frame, as a mask wants it."""
    if frame.parent_frame is None:
        return []
    holders = frame.parent_frame.locator(FRAME_HOLDERS)
    element = await call.run(frame.frame_element())
    index = await call.run(holders.evaluate_all("(all, one) => all.indexOf(one)", element))
    return [holders.nth(index) if index >= 0 else holders]
