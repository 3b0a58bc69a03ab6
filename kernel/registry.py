"""Which plugins there are and what they declare. Nothing here runs their code."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import pluggy

from clio_coder.schemas import hooks
from clio_coder.schemas.bus import Gate, Message, Request
from clio_coder.schemas.errors import WiringError
from clio_coder.schemas.plugins import Manifest

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")


def import_plugins(package: str) -> dict[str, object]:
    """Import the declarations of the plugins that `package.NAMES` lists."""
    names = import_module(package).NAMES
    return {name: import_module(f"{package}.{name}").PLUGIN for name in names}


class Registry:
    def __init__(self, plugins: Mapping[str, object]) -> None:
        self._manager = pluggy.PluginManager("clio_coder")
        self._manager.add_hookspecs(hooks)
        self.manifests: dict[str, Manifest] = {}
        for name, plugin in plugins.items():
            self.add(name, plugin)
        self._manager.check_pending()
        self._check_handlers()

    def add(self, name: str, plugin: Any) -> None:
        """Register a plugin. One that replaces another keeps its place in the order."""
        manifest = plugin.manifest()
        if self._manager.has_plugin(name):
            self._manager.unregister(name=name)
        self._manager.register(plugin, name)
        self.manifests[name] = manifest

    def remove(self, name: str) -> None:
        self._manager.unregister(name=name)
        del self.manifests[name]

    def plugin(self, name: str) -> Any:
        return self._manager.get_plugin(name)

    def gather(
        self,
        hook: Callable[Arguments, Sequence[Item]],
        *_: Arguments.args,
        **arguments: Arguments.kwargs,
    ) -> list[tuple[str, Item]]:
        """Return what a hook lists, each item with its plugin's name, in the plugins' order."""
        caller = getattr(self._manager.hook, hook.__name__)
        # pluggy calls the last registered first, and the prompt's order must not change with that.
        names = [one.plugin_name for one in reversed(caller.get_hookimpls())]
        found = dict(zip(names, caller(**arguments), strict=True))
        return [(name, item) for name in self.manifests for item in found.get(name, ())]

    def handlers(self, kind: type[Message]) -> list[str]:
        return [name for name, found in self.manifests.items() if kind in found.envelope.handles]

    def guardians(self, kind: type[Gate], stage: str) -> list[str]:
        return [n for n, found in self.manifests.items() if (kind, stage) in found.envelope.guards]

    def _check_handlers(self) -> None:
        handlers: dict[type[Message], str] = {}
        for name, manifest in self.manifests.items():
            for kind in filter(needs_one_handler, manifest.envelope.handles):
                if handlers.setdefault(kind, name) != name:
                    raise WiringError(f"{handlers[kind]} and {name} both handle {kind.__name__}.")
        for name, manifest in self.manifests.items():
            for kind in filter(needs_one_handler, manifest.envelope.sends):
                if kind not in handlers:
                    raise WiringError(f"{name} sends {kind.__name__}, which no plugin handles.")


def needs_one_handler(kind: type[Message]) -> bool:
    return issubclass(kind, Request) and not kind.directed
