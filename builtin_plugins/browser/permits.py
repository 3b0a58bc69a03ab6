"""What the browser stores: allowed sites, trusted certificates and cookie profiles."""

import contextlib
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from clio_coder.builtin_plugins.common.fs import remove_tree, write_atomically
from clio_coder.builtin_plugins.common.locks import holding, locked
from clio_coder.builtin_plugins.common.text import timestamp
from clio_coder.schemas.browser import BrowserSettings, Certificate, Permit, Scope
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.sessions import Session

# The sites and certificates that the user has allowed. Every process reads the same file.

VERSION = 1


class Versioned(Data):
    version: int


class Stored(Versioned):
    permits: tuple[Permit, ...] = ()
    pins: dict[str, str] = {}
    """For the id of each certificate's permit, its key."""


def holder_of(conversation: Session, scope: Scope) -> str:
    return conversation.id if scope == "conversation" else str(conversation.workspace)


class Permits:
    def __init__(self, home: Path, on_change: Callable[[], None]) -> None:
        self._path, self._on_change = home / "permits.json", on_change

    def all(self) -> list[Permit]:
        return list(self._read().permits)

    def of(self, conversation: Session) -> list[Permit]:
        return [p for p in self.all() if p.holder == holder_of(conversation, p.scope)]

    def pins(self) -> set[str]:
        return set(self._read().pins.values())

    def allows(self, conversation: Session, site: str) -> bool:
        return any(p.site == site and not p.certificate for p in self.of(conversation))

    def trusts(self, conversation: Session, certificate: Certificate) -> bool:
        return any(permit.certificate == certificate for permit in self.of(conversation))

    def certificate_for(self, conversation: Session, site: str) -> Certificate | None:
        found = (p.certificate for p in self.of(conversation) if p.site == site)
        return next(filter(None, found), None)

    def add(
        self,
        conversation: Session,
        scope: Scope,
        site: str,
        certificate: Certificate | None = None,
        pin: str = "",
    ) -> None:
        holder = holder_of(conversation, scope)
        permit = Permit(os.urandom(6).hex(), site, scope, holder, timestamp(), certificate)
        # A site's new certificate takes the place of its old one.
        place = (site, holder, bool(certificate))
        self._rewrite(lambda p: (p.site, p.holder, bool(p.certificate)) == place, permit, pin)

    def remove(self, is_gone: Callable[[Permit], bool]) -> list[Permit]:
        if gone := list(filter(is_gone, self.all())):
            self._rewrite(is_gone)
        return gone

    def _rewrite(
        self, is_gone: Callable[[Permit], bool], new: Permit | None = None, pin: str = ""
    ) -> None:
        with locked(self._path):
            stored = self._read()
            permits = [p for p in stored.permits if not is_gone(p)] + ([new] if new else [])
            pins = {p.id: stored.pins.get(p.id, pin) for p in permits if p.certificate}
            data = msgspec.json.encode(Stored(VERSION, tuple(permits), pins))
            write_atomically(self._path, data, 0o600)
        self._on_change()

    def _read(self) -> Stored:
        try:
            data = self._path.read_bytes()
            if msgspec.json.decode(data, type=Versioned).version > VERSION:
                raise NewerFormat(self._path)
            return msgspec.json.decode(data, type=Stored)
        except FileNotFoundError:
            return Stored(VERSION)
        except msgspec.DecodeError as error:
            raise UserError(
                f"{self._path} is damaged ({error}). Delete it, and you will be asked for each "
                "site and certificate again."
            ) from None


# The folder in which our browser keeps cookies. One process has it at a time.


class SessionCookies(Data):
    version: int
    cookies: list[Any] = []


class Profile:
    def __init__(self, home: Path, settings: BrowserSettings) -> None:
        self.name = settings.profile
        folder = home / "profiles" / settings.channel / settings.profile
        self.data, self.downloads = folder / "data", folder / "downloads"
        self._cookies = folder / "session-cookies.json"
        self._lock, self._held = folder / "lock", contextlib.ExitStack()

    def acquire(self) -> None:
        self.data.mkdir(parents=True, exist_ok=True)
        try:
            self._held.enter_context(holding(self._lock))
        except BlockingIOError:
            raise self.in_use() from None
        remove_tree(self.downloads)
        # Chromium clears a lock that died on this computer, but not one left by another that
        # shares the home folder.
        with contextlib.suppress(OSError):
            if not os.readlink(self.data / "SingletonLock").startswith(f"{socket.gethostname()}-"):
                for stale in self.data.glob("Singleton*"):
                    stale.unlink()

    def release(self) -> None:
        self._held.close()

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
