"""Makes a listed tool fit for any model. Loaded with the SDK, before a server's time runs."""

from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.mcp.listing import RemoteTool

LONGEST_DESCRIPTION = 4000
LARGEST_SCHEMA = 32 * 1024
OUTLINE_KEYS = ("type", "description", "enum", "x-mcp-header")


def mended(raw: object) -> RemoteTool:
    """Return a listed tool in a usable form, or raise ValueError with why it has none."""
    if not (isinstance(raw, dict) and isinstance(raw.get("name"), str) and raw["name"]):
        raise ValueError("a tool with no name")
    name, given = one_line(raw["name"], 80), raw.get("inputSchema") or {}
    if not isinstance(given, dict) or given.get("type", "object") != "object":
        raise ValueError(f"{name}, whose arguments are not an object")
    schema = {key: value for key, value in given.items() if value is not None}
    schema = {"type": "object", "properties": {}} | schema
    schema.pop("$schema", None)
    if len(msgspec.json.encode(schema)) > LARGEST_SCHEMA:
        raise ValueError(f"{name}, whose schema is over {LARGEST_SCHEMA:,} bytes")
    if _flaw(schema):
        schema = _outline(schema)
        if flaw := _flaw(schema):
            raise ValueError(f"{name}, whose schema is invalid: {flaw}")
    description = raw.get("description")
    text = description if isinstance(description, str) else ""
    return RemoteTool(raw["name"], text[:LONGEST_DESCRIPTION], schema)


def _flaw(schema: dict[str, Any]) -> str:
    """Say why admission could not check arguments against a schema, if it could not."""
    try:
        Draft202012Validator.check_schema(schema)
        parts = [DRAFT202012.create_resource(schema)]
        resolver = Registry().resolver_with_root(parts[0])
        for part in parts:
            parts += part.subresources()
            if isinstance(part.contents, dict) and "$ref" in part.contents:
                resolver.lookup(part.contents["$ref"])
    except SchemaError as error:
        return one_line(error.message, 120)
    except (Unresolvable, RecursionError):
        return "a reference leads nowhere, or it nests too deeply"
    return ""


def _outline(schema: dict[str, Any]) -> dict[str, Any]:
    """Keep what means the same in every dialect. The server checks the rest."""
    if not isinstance(schema["properties"], dict):
        return schema
    properties = {
        name: {key: part[key] for key in OUTLINE_KEYS if key in part}
        for name, part in schema["properties"].items()
        if isinstance(part, dict)
    }
    return {"type": "object", "properties": properties, "required": schema.get("required", [])}
