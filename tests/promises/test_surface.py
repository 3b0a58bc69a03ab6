"""Names that the manual shows, and so programs rely on, are never taken away.

The `.txt` files list them. To add new ones, run this folder's tests with `CLIO_TEST_PROMISE=1`.
"""

from starlette.routing import Route, WebSocketRoute

from clio_coder import sdk
from clio_coder.builtin_plugins.app import server
from clio_coder.builtin_plugins.app.manager import ConversationManager
from clio_coder.builtin_plugins.settings.layers import Catalog
from clio_coder.kernel.command_line import build_parser, load_function
from clio_coder.kernel.main import BUILT_INS
from clio_coder.kernel.registry import Registry, import_plugins
from clio_coder.schemas import hooks
from harness.promises import assert_kept


def surface():
    registry = Registry(import_plugins(BUILT_INS))
    for owner, command in registry.gather(hooks.commands):
        if not command.unparsed:
            parser = build_parser(load_function(registry, owner, command))
            options = [name for p in parser.params for name in p.opts if name.startswith("-")]
            yield f"command {command.words}".strip(), options
    yield "flags", [name for _, flag in registry.gather(hooks.flags) for name in flag.names]
    for key in Catalog(section for _, section in registry.gather(hooks.settings_sections)).keys:
        yield f"settings {'.'.join(key[:-1])}".strip(), key[-1:]
    yield "sdk", sdk.__all__
    for kind in (sdk.Extension, sdk.Context):
        yield f"class {kind.__name__}", [name for name in dir(kind) if not name.startswith("_")]


def test_nothing_public_has_been_taken_away():
    assert_kept("surface.txt", surface())


async def test_no_route_of_the_app_has_gone(live):
    routes = server._application(
        live.bus, ConversationManager(live.bus, live.workspace), "token"
    ).routes
    plain = [(route.path, route.methods - {"HEAD"}) for route in routes if type(route) is Route]
    sockets = [(route.path, ["WebSocket"]) for route in routes if type(route) is WebSocketRoute]
    found = [(path.replace(":path}", "}"), methods) for path, methods in plain + sockets]
    assert_kept("routes.txt", found)
