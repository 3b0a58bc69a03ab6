"""Downloads and screenshots, which are kept in the conversation's folder."""

import re
from itertools import count
from pathlib import Path

import playwright.async_api as pw
import trio

from clio_coder.builtin_plugins.browser.addresses import web_url
from clio_coder.builtin_plugins.browser.engine import cause_of
from clio_coder.builtin_plugins.browser.tab import Tab


def free_path(tab: Tab, kind: str, name: str) -> Path:
    """Return an unused path in the conversation's folder, for a name that a site chose."""
    folder = tab.conversation.folder / "browser" / kind
    folder.mkdir(parents=True, exist_ok=True)
    plain = Path(re.sub(r"[^\w.-]+", "_", name)[-60:].lstrip(".") or "file")
    paths = (folder / (plain.with_stem(f"{plain.stem}-{n}") if n > 1 else plain) for n in count(1))
    path = next(path for path in paths if not path.exists())
    path.touch()
    return path


async def save_download(tab: Tab, download: pw.Download) -> None:
    tab.expects_popup = False  # A link to a new tab opens none if it leads to a file.
    # A redirect may have led to another site, and the agent can read what is saved.
    if tab.driver and (url := web_url(download.url)) and not await tab.driver.may_use(url):
        await tab.engine.run(download.cancel())
        return
    path = free_path(tab, "downloads", download.suggested_filename)
    try:
        await tab.engine.run(download.save_as(path))
    except (pw.Error, trio.Cancelled) as error:
        path.unlink()
        tab.tell(f"The download of {path.name} failed: {cause_of(error)}")
        raise
    tab.downloads.append(path)
    tab.tell(f"Downloaded {path} ({path.stat().st_size:,} bytes).")
