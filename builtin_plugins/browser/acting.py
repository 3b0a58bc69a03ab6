"""The actions that change a page. Each result is one line, however large the page."""

import json
import math
from mimetypes import guess_type

import trio
from playwright.async_api import FilePayload

from clio_coder.builtin_plugins.browser.declared import Browse
from clio_coder.builtin_plugins.browser.looking import password_fields, read
from clio_coder.builtin_plugins.browser.passwords import is_password_field, is_password_focused
from clio_coder.builtin_plugins.browser.visit import STRAGGLER_SECONDS, Visit
from clio_coder.builtin_plugins.common.text import counted, head_and_tail
from clio_coder.schemas.conversation import ToolResult
from clio_coder.schemas.errors import UserError

DOWNLOAD_SECONDS, LONGEST_WAIT = 10, 300
MOST_SCRIPT_BYTES = 8_000
MOST_UPLOAD_BYTES = 50_000_000
NO_PASSWORDS = (
    "That is a password field, and you never type in one. Ask the user to sign in on this page, "
    "in the side panel of `clio-coder gui`, and then read it again."
)
_HARMLESS_KEYS = ("Enter", "Tab", "Shift+Tab", "Escape")
_IS_FILE_FIELD = "(element) => element.matches('input[type=file]')"


async def load(visit: Visit, request: Browse) -> ToolResult:
    tab, downloads = visit.tab, set(visit.tab.downloads)
    tab.go(request.url)
    await tab.until(lambda: not tab.chores)
    await visit.settle()
    if tab.downloads.keys() - downloads:
        progress = await visit.await_downloads(DOWNLOAD_SECONDS)
        return ToolResult(
            progress or "That address is a file. Use the `read` tool on what is saved."
        )
    return await read(visit, request)


async def move(visit: Visit, request: Browse) -> ToolResult:
    if not await visit.tab.move(request.action):
        raise UserError(f"There is no page to go {request.action} to.")
    return await _done(visit, "Done.")


async def click(visit: Visit, request: Browse) -> ToolResult:
    element = await visit.clickable(request.ref)
    before = set(visit.tab.downloads)
    await visit(element.click(timeout=0, no_wait_after=True))
    await visit.settle()
    progress = (
        await visit.await_downloads(DOWNLOAD_SECONDS) if visit.tab.downloads.keys() - before else ""
    )
    return ToolResult(f"Clicked {request.ref}. {progress}".strip())


async def type_text(visit: Visit, request: Browse) -> ToolResult:
    element = await visit.element(request.ref)
    if await visit(is_password_field(element)):
        raise UserError(NO_PASSWORDS)
    await visit(element.fill(request.text, timeout=0))
    if request.submit:
        await visit(element.press("Enter", timeout=0, no_wait_after=True))
    return await _done(visit, f"Typed in {request.ref}.")


async def press(visit: Visit, request: Browse) -> ToolResult:
    page = visit.tab.page
    if not request.text:
        raise UserError("Give the key in `text`, such as Enter or Control+a.")
    if request.ref:
        await visit((await visit.element(request.ref)).focus(timeout=0))
    if request.text not in _HARMLESS_KEYS and await visit(is_password_focused(page)):
        raise UserError(NO_PASSWORDS)
    await visit.require_focused_frame()
    await visit(page.keyboard.press(request.text))
    return await _done(visit, f"Pressed {request.text}.")


async def select(visit: Visit, request: Browse) -> ToolResult:
    element = await visit.element(request.ref)
    wanted = request.values or (request.text,)
    known = await visit(
        element.evaluate("(list) => [...(list.options ?? [])].flatMap((o) => [o.label, o.value])")
    )
    if missing := [option for option in wanted if option not in known]:
        raise UserError(
            f"{request.ref} has no option {missing[0]!r}. Read the page; if it is no plain list, "
            "click it and then the option."
        )
    await visit(element.select_option(list(wanted), timeout=0))
    return await _done(visit, f"Selected {', '.join(wanted)}.")


async def scroll(visit: Visit, request: Browse) -> ToolResult:
    page = visit.tab.page
    if request.ref:
        await visit((await visit.element(request.ref)).scroll_into_view_if_needed(timeout=0))
    else:
        size = page.viewport_size or {"width": 0, "height": 0}
        await visit(page.mouse.move(size["width"] / 2, size["height"] / 2))
        await visit(page.mouse.wheel(0, request.pixels))
    return await _done(visit, "Scrolled.")


async def answer_dialog(visit: Visit, request: Browse) -> ToolResult:
    if visit.tab.dialog is None:
        raise UserError("No dialog is open. The user may have closed it: read the page.")
    visit.tab.answer_dialog(request.accept, request.text)
    return await _done(visit, f"{'Accepted' if request.accept else 'Dismissed'} the dialog.")


async def upload(visit: Visit, request: Browse) -> ToolResult:
    async def choose() -> None:
        async with visit.tab.page.expect_file_chooser(timeout=0) as asked:
            await element.click(timeout=0)
        await (await asked.value).set_files(files, timeout=0)

    files = await trio.to_thread.run_sync(_payloads, request)
    element = await visit.clickable(request.ref)
    is_field = await visit(element.evaluate(_IS_FILE_FIELD))
    await visit(element.set_input_files(files, timeout=0) if is_field else choose())
    return await _done(visit, f"Chose {counted(len(files), 'file')} in {request.ref}.")


async def download(visit: Visit, request: Browse) -> ToolResult:
    tab, before = visit.tab, set(visit.tab.downloads)
    if not (request.url or request.ref):
        if not tab.downloads:
            raise UserError("Give the file's `url`, or the `ref` of what downloads it.")
        return ToolResult(await visit.await_downloads(LONGEST_WAIT) or "No download is running.")
    tab.wants_file = True
    try:
        if request.url:
            tab.go(request.url)
        else:
            await visit((await visit.clickable(request.ref)).click(timeout=0, no_wait_after=True))
        await visit.settle()
        if tab.engine.launch is None:
            return ToolResult("The user's own browser puts the file where it always does.")
        # A page may take its time to prepare the file, but an address has answered by now.
        with trio.move_on_after(STRAGGLER_SECONDS if request.url else math.inf):
            await tab.until(lambda: tab.downloads.keys() - before)
    finally:
        tab.wants_file = False
    if not (new := tab.downloads.keys() - before):
        raise UserError("That address is a page, perhaps a sign-in, and no file. Read it.")
    progress = await visit.await_downloads(DOWNLOAD_SECONDS)
    has_failed = any(one.state == "failed" for n, one in tab.downloads.items() if n in new)
    return ToolResult(progress, is_error=has_failed)


async def script(visit: Visit, request: Browse) -> ToolResult:
    if await password_fields(visit):
        raise UserError("No script runs while a field of the page holds a password.")
    value = await visit(visit.tab.page.evaluate(request.text))
    text = visit.tabs.passwords.scrub(json.dumps(value, ensure_ascii=False, default=str))
    return await _done(visit, head_and_tail(text, MOST_SCRIPT_BYTES))


def _payloads(request: Browse) -> list[FilePayload]:
    """Given a path, Chromium would read it only at submission, when it may lead to a secret."""
    paths = request.files
    if not paths or not all(path.is_file() for path in paths):
        raise UserError("Nothing was uploaded: `values` must list the paths of files that exist.")
    if sum(path.stat().st_size for path in paths) > MOST_UPLOAD_BYTES:
        raise UserError(f"Nothing was uploaded: the limit is {MOST_UPLOAD_BYTES:,} bytes a call.")
    kinds = (guess_type(path)[0] or "application/octet-stream" for path in paths)
    return [
        FilePayload(name=path.name, mimeType=kind, buffer=path.read_bytes())
        for path, kind in zip(paths, kinds, strict=True)
    ]


async def _done(visit: Visit, text: str) -> ToolResult:
    await visit.settle()
    return ToolResult(text)
