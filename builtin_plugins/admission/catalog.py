"""The tools that a session has, and how each is described to the model."""

import inspect
from functools import cache
from typing import Any, NamedTuple

import msgspec

from clio_coder.builtin_plugins.admission.contract import Gateway
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import hooks
from clio_coder.schemas.conversation import ToolSpec
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.tools import DiscoverTools, ListTools, Tool, ToolRequest, Toolset

_SILENT_IF_EMPTY = ("default", "required")


def spec_of(tool: Tool) -> ToolSpec:
    return tool.spec or ToolSpec(tool.name, *_declared(tool.request))


@cache
def arguments_type(request: type[ToolRequest]) -> type[msgspec.Struct]:
    """Return a struct of the fields that the model fills in."""
    field: Any = msgspec.field
    fields = [
        (
            f.name,
            f.type,
            field(default=f.default, default_factory=f.default_factory, name=f.encode_name),
        )
        for f in msgspec.structs.fields(request)
        if f.name not in ToolRequest.__struct_fields__
    ]
    return msgspec.defstruct(request.__name__, fields, kw_only=True)


@cache
def _declared(request: type[ToolRequest]) -> tuple[str, dict[str, Any]]:
    (schema,), definitions = msgspec.json.schema_components(
        [arguments_type(request)], ref_template="{name}"
    )
    return " ".join(inspect.cleandoc(request.__doc__ or "").split()), _plain(schema, definitions)


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Inline references and drop null choices, which the grammars of local servers trip on."""
    schema = dict(schema)
    choices = [choice for choice in schema.pop("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        return _plain(choices[0] | schema, definitions)
    if reference := schema.pop("$ref", None):
        body = {key: value for key, value in definitions[reference].items() if key != "description"}
        return _plain(body | schema, definitions)
    if choices:
        schema["anyOf"] = [_plain(choice, definitions) for choice in choices]
    if "properties" in schema:
        schema["properties"] = {k: _plain(v, definitions) for k, v in schema["properties"].items()}
    if isinstance(schema.get("items"), dict):
        schema["items"] = _plain(schema["items"], definitions)
    if "enum" in schema and all(isinstance(value, str) for value in schema["enum"]):
        schema["type"] = "string"
    schema.pop("title", None)
    return {key: value for key, value in schema.items() if value or key not in _SILENT_IF_EMPTY}


class Offered(NamedTuple):
    plugin: str
    tool: Tool


def may_call(session: Session, name: str) -> bool:
    allowed, denied = session.authority.tools, session.authority.denied_tools
    return name not in denied and (allowed is None or name in allowed)


class Catalog:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def _offered(self, session: Session) -> dict[str, Offered]:
        offered: dict[str, Offered] = {}
        for plugin, tool in self._bus.gather(hooks.tools, session=session):
            # Built-ins come first, so nothing can take the name of one.
            offered.setdefault(tool.name, Offered(plugin, tool))
        return offered

    def usable(self, session: Session) -> list[Tool]:
        return [tool for _, tool in self._offered(session).values() if may_call(session, tool.name)]

    async def toolset(self, request: ListTools) -> Toolset:
        usable = self.usable(request.session)
        has_gateway = any(tool.request is Gateway for tool in usable)
        later = [tool.name for tool in usable if tool.on_demand and has_gateway]
        direct = [spec_of(tool) for tool in usable if tool.name not in later]
        return Toolset(
            tuple(sorted(direct, key=lambda spec: spec.name == Gateway.name)),
            tuple(later),
            {tool.name: tool.gist for tool in usable if tool.gist},
            frozenset(tool.name for tool in usable if tool.is_concurrent),
        )

    async def discover(self, session: Session, query: str) -> None:
        await self._bus.poll(DiscoverTools(session, query))

    async def find(self, session: Session, name: str) -> Offered:
        if found := self._offered(session).get(name):
            return found
        await self.discover(session, name)
        if found := self._offered(session).get(name):
            return found
        names = one_line(", ".join(tool.name for tool in self.usable(session)), 1000)
        raise UserError(
            f"There is no tool {one_line(name, 80)!r}. The tools are: {names or 'none'}."
        )
