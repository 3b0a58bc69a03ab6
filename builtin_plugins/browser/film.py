"""The live picture of one page. Only the newest frame is kept, so no viewer falls behind."""

from base64 import b64decode
from collections.abc import Callable
from typing import Any

import trio

from clio_coder.schemas.browser import BrowserSettings, Frame

UNWATCHED_SECONDS = 3


class Film:
    def __init__(self, post: Callable[..., None], settings: BrowserSettings) -> None:
        self._post, self._settings = post, settings
        self._latest: Frame | None = None
        self._count = 0
        self._is_rolling = self._has_ended = False
        self._viewers = 0
        self._watched_at = 0.0
        self._changed = trio.Event()

    async def next(self, after: int) -> Frame | None:
        self._viewers += 1
        try:
            if not self._is_rolling:
                self._start()
            while not self._has_ended:
                if self._latest and self._latest.number > after:
                    return self._latest
                await self._changed.wait()
            return None
        finally:
            self._viewers -= 1
            self._watched_at = trio.current_time()

    def take(self, event: dict[str, Any]) -> None:
        self._post("Page.screencastFrameAck", sessionId=event["sessionId"])
        if not self._viewers and trio.current_time() - self._watched_at > UNWATCHED_SECONDS:
            self._is_rolling, self._latest = False, None
            self._post("Page.stopScreencast")
            return
        self._count += 1
        width, height = (round(event["metadata"][key]) for key in ("deviceWidth", "deviceHeight"))
        self._latest = Frame(self._count, b64decode(event["data"]), width, height)
        self._wake()

    def resume(self) -> None:
        """Start filming afresh, now that the page or its size is another."""
        if self._is_rolling:
            self._post("Page.stopScreencast")
            self._start()

    def use_settings(self, settings: BrowserSettings) -> None:
        self._settings = settings
        self.resume()

    def end(self) -> None:
        self._has_ended = True
        self._wake()

    def _start(self) -> None:
        self._is_rolling = True
        self._post(
            "Page.startScreencast",
            format="jpeg",
            quality=self._settings.frame_quality,
            maxWidth=self._settings.frame_width,
            # Else a frame that comes while we lag is dropped, though it may be the page's last.
            sendLastFrame=True,
        )

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
