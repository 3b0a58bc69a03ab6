"""The settings under `extensions`."""

from collections.abc import Mapping

from clio_coder.schemas.settings import Section

APPROVED_FOLDER = "approved-extensions"
"""In the data folder: a store for each project, of its packages as they were approved."""


class ExtensionOptions(Section):
    path = "extensions"

    config: Mapping[str, Mapping[str, str | int | float | bool]] = {}
    """For an extension's id, the values of its options. `extensions config` sets them."""


class ExtensionSettings(Section):
    path = "extensions"
    guarded = True

    python: Mapping[str, str] = {}
    """For an extension's id, the Python environment that it runs in."""
    claude_hooks: bool = True
    """Whether the hooks in your own `~/.claude/settings.json` run."""
