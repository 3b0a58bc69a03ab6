"""What a user adds to a conversation: optional plugins, content packages and MCP servers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clio_coder.schemas.bus import Data, Request
from clio_coder.schemas.sessions import Session, SessionEvent
from clio_coder.schemas.settings import Settings


class Addon(Data):
    """A plugin that is off until the user adds it."""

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


class ContentPackage(Data):
    """Content such as skills and prompts, which is never run as code."""

    name: str
    folder: Path
    digest: str
    prompts: tuple[str, ...]
    """The names of its prompts, each of which is the slash command `/PACKAGE:NAME`."""


class ListPackages(Request[list[ContentPackage]]):
    """List the packages that load here: the user's, and the project's if they are trusted."""

    settings: Settings
    workspace: Path


class AddServers(Request[None]):
    """Give one session further servers, which the user set up in their editor. They start lazily.

    Only front ends may send it. A bad entry raises UserError, and then none is added.
    """

    session: Session
    servers: Mapping[str, Mapping[str, Any]]
    """As under `mcpServers`: by name, `{command, args, env}` or `{type: http, url, headers}`."""
