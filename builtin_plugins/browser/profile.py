"""The folder in which our browser keeps cookies. One process has it at a time."""

import contextlib
import os
import socket
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.records import remove_tree
from clio_coder.schemas.browser import BrowserSettings
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError

VERSION = 1


class SessionCookies(Data):
    version: int
    cookies: list[Any] = []


class Profile:
    def __init__(self, home: Path, settings: BrowserSettings) -> None:
        self.name = settings.profile
        folder = home / "profiles" / settings.channel / settings.profile
        self.data, self.downloads = folder / "data", folder / "downloads"
        self._cookies = folder / "session-cookies.json"
        self._lock = FileLock(folder / "lock", thread_local=False)

    def acquire(self) -> None:
        self.data.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise self.in_use() from None
        remove_tree(self.downloads)
        # Chromium clears a lock that died on this computer, but not one left by another that
        # shares the home folder.
        with contextlib.suppress(OSError):
            if not os.readlink(self.data / "SingletonLock").startswith(f"{socket.gethostname()}-"):
                for stale in self.data.glob("Singleton*"):
                    stale.unlink()

    def release(self) -> None:
        self._lock.release()

    def in_use(self) -> UserError:
        return UserError(
            f"The browser profile {self.name!r} is in use by another clio-coder or its browser. "
            "Close that one, or start this one with CLIO_BROWSER_PROFILE=second for a profile "
            "with sign-ins of its own."
        )

    def keep_session_cookies(self, cookies: list[Any]) -> None:
        """Chromium drops undated cookies as it ends, and many sign-ins are just that."""
        undated = [cookie for cookie in cookies if cookie["expires"] < 0]
        stored = msgspec.json.encode(SessionCookies(VERSION, undated))
        write_atomically(self._cookies, stored, 0o600)

    def take_session_cookies(self) -> list[Any]:
        """They are good once, so that a crash can't bring back a sign-in that was ended."""
        try:
            stored = msgspec.json.decode(self._cookies.read_bytes(), type=SessionCookies)
        except (OSError, msgspec.DecodeError):
            return []
        if stored.version > VERSION:
            raise NewerFormat(self._cookies)
        self._cookies.unlink()
        return stored.cookies
