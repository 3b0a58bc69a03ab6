"""Downloads and screenshots, which are kept in the conversation's folder."""

import re
import shutil
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import playwright.async_api as pw
import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.browser.addresses import web_url
from clio_coder.builtin_plugins.browser.engine import Engine, cause_of
from clio_coder.builtin_plugins.browser.tab import Tab
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.browser import Download

PROGRESS_SECONDS = 0.25


def free_path(tab: Tab, kind: str, name: str) -> Path:
    """Return an unused path in the conversation's folder, for a name that a site chose."""
    folder = tab.conversation.folder / "browser" / kind
    folder.mkdir(parents=True, exist_ok=True)
    plain = Path(_plain(name))
    paths = (folder / (plain.with_stem(f"{plain.stem}-{n}") if n > 1 else plain) for n in count(1))
    path = next(path for path in paths if not path.exists())
    path.touch()
    return path


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[-60:].lstrip(".") or "file"


class Downloads:
    """Those of one browser. Each runs in the background, so that its tab stays free."""

    def __init__(self, bus: Bus, engine: Engine) -> None:
        self._bus, self._engine, self._numbers = bus, engine, count(1)
        # Playwright tells of no progress, and Chromium's events share only the address with its.
        self._begun: dict[str, list[str]] = defaultdict(list)
        self._sizes: dict[str, tuple[int, int]] = {}
        engine.run.on(engine.cdp, "Browser.downloadWillBegin", self._will_begin)
        engine.run.on(engine.cdp, "Browser.downloadProgress", self._progress)

    async def watch(self) -> None:
        if launch := self._engine.launch:
            options = {"behavior": "allowAndName", "downloadPath": str(launch.profile.downloads)}
            await self._engine.send("Browser.setDownloadBehavior", **options, eventsEnabled=True)

    def _will_begin(self, event: dict[str, Any]) -> None:
        self._begun[event["url"]].append(event["guid"])

    def _progress(self, event: dict[str, Any]) -> None:
        self._sizes[event["guid"]] = int(event["receivedBytes"]), int(event["totalBytes"])

    async def begin(self, tab: Tab, download: pw.Download, most_mb: int) -> None:
        tab.expects_popup = False  # A link to a new tab opens none if it leads to a file.
        # A redirect may have led to another site, and the agent can read what is saved.
        if tab.driver and (url := web_url(download.url)) and not await tab.driver.may_use(url):
            self._claim(download)
            await self._engine.run(download.cancel())
            return
        name = _plain(download.suggested_filename)
        state = Download(next(self._numbers), name, text="Starting")
        tab.download_scopes[state.number] = trio.CancelScope()
        _show(tab, state)
        self._bus.spawn(self._engine.bound(partial(self._save, tab, download, state, most_mb)))

    def _claim(self, download: pw.Download) -> str:
        return waiting.pop(0) if (waiting := self._begun[download.url]) else ""

    async def _save(self, tab: Tab, download: pw.Download, state: Download, most_mb: int) -> None:
        too_large = f"It is over {most_mb:,} MB (browser.max_download_mb)."
        scope, why, saved = tab.download_scopes[state.number], "It was cancelled.", None

        async def follow() -> None:
            nonlocal why
            guid = ""
            while True:
                guid = guid or self._claim(download)
                received, total = self._sizes.get(guid, (0, 0))
                if max(received, total) > most_mb * 10**6:
                    why = too_large
                    scope.cancel()
                text = f"{received / 1e6:,.1f}" + (f" of {total / 1e6:,.1f} MB" if total else " MB")
                _show(tab, replace(state, received=received, total=total, text=text))
                tab.touch()
                await trio.sleep(PROGRESS_SECONDS)

        try:
            with scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(follow)
                    try:
                        source = await self._engine.run(download.path())
                        if source.stat().st_size > most_mb * 10**6:
                            why = too_large
                        else:
                            saved = await trio.to_thread.run_sync(_keep, tab, source, state.name)
                    except (pw.Error, OSError) as error:
                        why = cause_of(error)
                    nursery.cancel_scope.cancel()
        finally:
            del tab.download_scopes[state.number]
            if saved:
                tab.tell(f"Downloaded {saved} ({saved.stat().st_size:,} bytes).")
                _show(tab, replace(state, state="saved", text=f"Saved as {saved}"))
            else:
                tab.tell(f"The download of {state.name} failed: {why}")
                _show(tab, replace(state, state="failed", text=why))
        if not saved:
            await self._engine.run(download.cancel())
            with suppress(pw.Error):
                await self._engine.run(download.delete())


def _keep(tab: Tab, source: Path, name: str) -> Path:
    path = free_path(tab, "downloads", name)
    try:
        shutil.move(source, path)
    except OSError:
        path.unlink()
        raise
    return path


def _show(tab: Tab, download: Download) -> None:
    tab.downloads[download.number] = download
    tab.update(downloads=tuple(tab.downloads.values()))


def drop_download(tab: Tab, number: int) -> None:
    if scope := tab.download_scopes.get(number):
        scope.cancel()
    elif tab.downloads.pop(number, None):
        tab.update(downloads=tuple(tab.downloads.values()))
