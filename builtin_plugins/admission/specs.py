"""Describes a tool to the model, in as few bytes as will do."""

import inspect
from functools import cache
from typing import Any

import msgspec

from clio_coder.schemas.conversation import ToolSpec
from clio_coder.schemas.tools import Tool, ToolRequest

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
