"""The kinds of model server that we know. Each is one declaration."""

from clio_coder.builtin_plugins.common.plugin import Plugin

PLUGIN = Plugin(__name__, providers=["registry:HOSTED", "registry:SERVERS"])
