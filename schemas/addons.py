"""Plugins that are off until the user adds them to a conversation."""

from clio_coder.schemas.bus import Data, Request
from clio_coder.schemas.sessions import Session, SessionEvent


class Addon(Data):
    plugin: str
    """Where to send `SwitchAddon`."""
    title: str
    summary: str
    is_on: bool
    problem: str = ""
    """Why it can't be added here, and the remedy."""
    document: str = ""
    """What it has open, which switching it on again shows."""


class DescribeAddon(Request[Addon]):
    """Poll this to list them all."""

    directed = True
    session: Session


class SwitchAddon(Request[Addon]):
    """Add or remove one. The choice outlasts a resume. Only front ends may send it."""

    directed = True
    session: Session
    on: bool


class AddonSwitched(SessionEvent):
    addon: Addon
