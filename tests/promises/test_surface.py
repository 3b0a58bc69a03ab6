"""Names and types that programs rely on are never taken away.

The `.txt` files list them. To add new ones, run this folder's tests with `CLIO_TEST_PROMISE=1`.
"""

import ast
import functools
import importlib
import inspect
import pkgutil
import types
import typing

import msgspec
from starlette.routing import Route, WebSocketRoute

from clio_coder import schemas, sdk
from clio_coder.builtin_plugins.app import server
from clio_coder.builtin_plugins.app.hub import Hub
from clio_coder.builtin_plugins.settings.catalog import Catalog
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.command_line import load_function
from clio_coder.kernel.main import BUILT_INS
from clio_coder.kernel.options import build_parser
from clio_coder.kernel.registry import Registry, import_plugins
from clio_coder.schemas import hooks
from clio_coder.schemas.bus import Message
from harness.promises import assert_kept


def messages():
    for module in pkgutil.iter_modules(schemas.__path__, f"{schemas.__name__}."):
        for kind in vars(importlib.import_module(module.name)).values():
            if isinstance(kind, type) and issubclass(kind, Message):
                yield kind


def title(kind):
    return f"{kind.__module__.rpartition('.')[2]}.{kind.__name__}"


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
    yield "hooks", [name for name, hook in vars(hooks).items() if hasattr(hook, "clio_coder_spec")]
    for kind in (Bus, sdk.Extension, sdk.Context):
        yield f"class {kind.__name__}", [name for name in dir(kind) if not name.startswith("_")]
    for kind in messages():
        yield f"message {title(kind)}", kind.__struct_fields__


def spellings(hint, structs):
    """Spell each choice of a type apart, so that one may be added. Note the structs met."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return spellings(parts[0], structs)
    if origin in (typing.Union, types.UnionType):
        return [one for part in parts for one in spellings(part, structs)]
    if origin is typing.Literal:
        return [repr(value).replace(" ", "_") for value in parts]
    if origin:
        inner = [one for part in parts if part is not ... for one in spellings(part, structs)]
        return [f"{origin.__name__}[{one}]" for one in inner]
    if isinstance(hint, type) and issubclass(hint, msgspec.Struct):
        structs.append(hint)
    return ["None" if hint in (None, types.NoneType) else getattr(hint, "__name__", "...")]


@functools.cache
def bases_in(module):
    tree = ast.parse(inspect.getsource(module))
    return {node.name: node.bases for node in tree.body if isinstance(node, ast.ClassDef)}


def reply_of(kind):
    """`Request[Reply]` leaves no trace at run time, so read it from the source."""
    module = inspect.getmodule(kind)
    for base in bases_in(module).get(kind.__name__, ()):
        if isinstance(base, ast.Subscript) and ast.unparse(base.value) == "Request":
            return {"(reply)": eval(ast.unparse(base.slice), vars(module))}
    return {}


def typed_fields():
    """Yield the fields of each message and of all that it holds, under their names in JSON."""
    waiting, seen = list(messages()), set()
    while waiting:
        if (kind := waiting.pop()) in seen:
            continue
        seen.add(kind)
        hints = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
        hints |= reply_of(kind)
        pairs = [f"{name}={one}" for name in hints for one in spellings(hints[name], waiting)]
        yield title(kind), pairs


def test_nothing_public_has_been_taken_away():
    assert_kept("surface.txt", surface())


def test_no_field_of_a_message_has_gone_or_changed_its_type():
    assert_kept("types.txt", typed_fields())


async def test_no_route_of_the_app_has_gone(live):
    routes = server._application(live.bus, Hub(live.bus, live.workspace), "token").routes
    plain = [(route.path, route.methods - {"HEAD"}) for route in routes if type(route) is Route]
    sockets = [(route.path, ["WebSocket"]) for route in routes if type(route) is WebSocketRoute]
    found = [(path.replace(":path}", "}"), methods) for path, methods in plain + sockets]
    assert_kept("routes.txt", found)
