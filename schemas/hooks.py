"""What a plugin may offer. Hooks only declare and wire, so they are quick and import little."""

from collections.abc import Sequence
from typing import Any

import pluggy

from clio_coder.schemas.agent import PromptSection
from clio_coder.schemas.plugins import Command, Flag, Manifest
from clio_coder.schemas.providers import Provider
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Section
from clio_coder.schemas.tools import Tool
from clio_coder.schemas.views import SlashCommand

hookspec = pluggy.HookspecMarker("clio_coder")
hookimpl = pluggy.HookimplMarker("clio_coder")


@hookspec
def manifest() -> Manifest:
    """Say what the plugin is for and all that it may do on the bus. Every plugin has one."""
    raise NotImplementedError


@hookspec
def connect(bus: Any) -> None:
    """Import the plugin's code and wire it to `bus`. Called once, when it is first needed."""


@hookspec
def commands() -> Sequence[Command]:
    """List the plugin's commands of the command line."""
    return ()


@hookspec
def flags() -> Sequence[Flag]:
    """List the plugin's options, which every command takes."""
    return ()


@hookspec
def settings_sections() -> Sequence[type[Section]]:
    """List the settings that the plugin acts on. Keys that nobody lists are reported as ignored."""
    return ()


@hookspec
def tools(session: Session) -> Sequence[Tool]:
    """List the tools that the plugin offers to this session."""
    return ()


@hookspec
def slash_commands(session: Session) -> Sequence[SlashCommand]:
    """List the slash commands that the plugin answers with `RunSlashCommand`."""
    return ()


@hookspec
def prompt_sections(session: Session) -> Sequence[PromptSection]:
    """List the plugin's parts of the system prompt. They are frozen until compaction."""
    return ()


@hookspec
def providers() -> Sequence[Provider]:
    """List kinds of model server that a target may name as its `runtime`."""
    return ()
