"""Saves a browser's downloads in the conversation's folder."""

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
from clio_coder.builtin_plugins.browser.chromium.engine import Engine, cause_of
from clio_coder.builtin_plugins.browser.chromium.tab import Tab
from clio_coder.schemas.browser import Download

PROGRESS_SECONDS = 0.25


def free_path(tab: Tab, kind: str, name: str) -> Path:
    """Return an unused path in the conversation's folder, for a name that a site chose."""
    folder = tab.conversation.folder / "browser" / kind
    folder.mkdir(parents=True, exist_ok=True)
    safe = Path(_safe_name(name))
    paths = (folder / (safe.with_stem(f"{safe.stem}-{n}") if n > 1 else safe) for n in count(1))
    path = next(path for path in paths if not path.exists())
    path.touch()
    return path


def _safe_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[-60:].lstrip(".") or "file"


class Downloads:
    """The downloads of one browser. Each runs in the background, so that its tab stays free."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._numbers = engine, count(1)
        # Playwright reports no progress. Chromium does, and only the address links the two.
        self._guids: dict[str, list[str]] = defaultdict(list)
        self._sizes: dict[str, tuple[int, int]] = {}
        engine.run.on(engine.cdp, "Browser.downloadWillBegin", self._will_begin)
        engine.run.on(engine.cdp, "Browser.downloadProgress", self._progress)

    async def enable(self) -> None:
        if launch := self._engine.launch:
            options = {"behavior": "allowAndName", "downloadPath": str(launch.profile.downloads)}
            await self._engine.send("Browser.setDownloadBehavior", **options, eventsEnabled=True)

    def _will_begin(self, event: dict[str, Any]) -> None:
        self._guids[event["url"]].append(event["guid"])

    def _progress(self, event: dict[str, Any]) -> None:
        self._sizes[event["guid"]] = int(event["receivedBytes"]), int(event["totalBytes"])

    async def begin(self, tab: Tab, download: pw.Download, max_mb: int) -> None:
        tab.expects_popup = False  # A link to a new tab opens none if it leads to a file.
        # A redirect may have led to another site, and the agent can read what is saved.
        if (
            tab.agent_call
            and (url := web_url(download.url))
            and not await tab.agent_call.may_use(url)
        ):
            self._take_guid(download)
            await self._engine.run(download.cancel())
            return
        name = _safe_name(download.suggested_filename)
        state = Download(next(self._numbers), name, text="Starting")
        tab.download_scopes[state.number] = trio.CancelScope()
        _show(tab, state)
        self._engine.spawn(partial(self._save, tab, download, state, max_mb))

    def _take_guid(self, download: pw.Download) -> str:
        return waiting.pop(0) if (waiting := self._guids[download.url]) else ""

    async def _save(self, tab: Tab, download: pw.Download, state: Download, max_mb: int) -> None:
        too_large = f"It is over {max_mb:,} MB (browser.max_download_mb)."
        scope, why, saved = tab.download_scopes[state.number], "It was cancelled.", None

        async def show_progress() -> None:
            nonlocal why
            guid = ""
            while True:
                guid = guid or self._take_guid(download)
                received, total = self._sizes.get(guid, (0, 0))
                if max(received, total) > max_mb * 10**6:
                    why = too_large
                    scope.cancel()
                text = f"{received / 1e6:,.1f}" + (f" of {total / 1e6:,.1f} MB" if total else " MB")
                _show(tab, replace(state, received=received, total=total, text=text))
                tab.touch()
                await trio.sleep(PROGRESS_SECONDS)

        try:
            with scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(show_progress)
                    try:
                        source = await self._engine.run(download.path())
                        if source.stat().st_size > max_mb * 10**6:
                            why = too_large
                        else:
                            saved = await trio.to_thread.run_sync(
                                _move_to_folder, tab, source, state.name
                            )
                    except (pw.Error, OSError) as error:
                        why = cause_of(error).replace("canceled", "It was cut short.")
                    nursery.cancel_scope.cancel()
        finally:
            del tab.download_scopes[state.number]
            if saved:
                tab.add_notice(f"Downloaded {saved} ({saved.stat().st_size:,} bytes).")
                _show(tab, replace(state, state="saved", text=f"Saved as {saved}"))
            else:
                tab.add_notice(f"The download of {state.name} failed: {why}")
                _show(tab, replace(state, state="failed", text=why))
        if not saved:
            await self._engine.run(download.cancel())
            with suppress(pw.Error):
                await self._engine.run(download.delete())


def _move_to_folder(tab: Tab, source: Path, name: str) -> Path:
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
