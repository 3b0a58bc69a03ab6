"""The sites and certificates that the user has allowed. Every process reads the same file."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.locks import locked
from clio_coder.builtin_plugins.common.text import timestamp
from clio_coder.schemas.browser import Certificate, Permit, Scope
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.sessions import Session

VERSION = 1


class Versioned(Data):
    version: int


class PermitsFile(Versioned):
    permits: tuple[Permit, ...] = ()
    pins: dict[str, str] = {}
    """For the id of each certificate's permit, its key."""


def _holder(conversation: Session, scope: Scope) -> str:
    return conversation.id if scope == "conversation" else str(conversation.workspace)


class PermissionStore:
    """Keeps one `Permit` for each allowed site or trusted certificate."""

    def __init__(self, home: Path, on_change: Callable[[], None]) -> None:
        self._path, self._on_change = home / "permits.json", on_change

    def all(self) -> list[Permit]:
        return list(self._read().permits)

    def for_conversation(self, conversation: Session) -> list[Permit]:
        return [p for p in self.all() if p.holder == _holder(conversation, p.scope)]

    def pins(self) -> set[str]:
        return set(self._read().pins.values())

    def allows(self, conversation: Session, site: str) -> bool:
        permits = self.for_conversation(conversation)
        return any(permit.site == site and not permit.certificate for permit in permits)

    def trusts(self, conversation: Session, certificate: Certificate) -> bool:
        return any(p.certificate == certificate for p in self.for_conversation(conversation))

    def certificate_for(self, conversation: Session, site: str) -> Certificate | None:
        found = (p.certificate for p in self.for_conversation(conversation) if p.site == site)
        return next(filter(None, found), None)

    def add(
        self,
        conversation: Session,
        scope: Scope,
        site: str,
        certificate: Certificate | None = None,
        pin: str = "",
    ) -> None:
        holder = _holder(conversation, scope)
        permit = Permit(os.urandom(6).hex(), site, scope, holder, timestamp(), certificate)
        # A site's new certificate takes the place of its old one.
        key = (site, holder, bool(certificate))
        self._rewrite(lambda p: (p.site, p.holder, bool(p.certificate)) == key, permit, pin)

    def remove(self, should_remove: Callable[[Permit], bool]) -> list[Permit]:
        if removed := list(filter(should_remove, self.all())):
            self._rewrite(should_remove)
        return removed

    def _rewrite(
        self, should_remove: Callable[[Permit], bool], new: Permit | None = None, pin: str = ""
    ) -> None:
        with locked(self._path):
            stored = self._read()
            permits = [p for p in stored.permits if not should_remove(p)] + ([new] if new else [])
            pins = {p.id: stored.pins.get(p.id, pin) for p in permits if p.certificate}
            data = msgspec.json.encode(PermitsFile(VERSION, tuple(permits), pins))
            write_atomically(self._path, data, 0o600)
        self._on_change()

    def _read(self) -> PermitsFile:
        try:
            data = self._path.read_bytes()
            if msgspec.json.decode(data, type=Versioned).version > VERSION:
                raise NewerFormat(self._path)
            return msgspec.json.decode(data, type=PermitsFile)
        except FileNotFoundError:
            return PermitsFile(VERSION)
        except msgspec.DecodeError as error:
            raise UserError(
                f"{self._path} is damaged ({error}). Delete it, and you will be asked for each "
                "site and certificate again."
            ) from None
