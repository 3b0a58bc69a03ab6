"""Write the settings' JSON Schema and reference page from what the plugins declare.

Run it after changing a section: .venv/bin/python scripts/describe_settings.py
"""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import msgspec

from clio_coder.builtin_plugins.settings.layers import VERSION, Catalog, Key, plain
from clio_coder.builtin_plugins.settings.project_limits import USER_ONLY_IN_TARGETS
from clio_coder.kernel.main import BUILT_INS
from clio_coder.kernel.registry import Registry, import_plugins
from clio_coder.schemas import hooks
from clio_coder.schemas.reader import dotted
from clio_coder.schemas.reader.problems import expected, fields_of, members

REPOSITORY = Path(__file__).resolve().parents[1]
Schema = dict[str, Any]
INTRODUCTION = """\
# Settings reference

Every key that clio-coder acts on. [Settings](settings.md) explains the files and their layers.
The Project column says what a trusted project may do with the key.
`scripts/describe_settings.py` writes this page from the plugins' declarations.
"""


def generate() -> dict[str, str]:
    """Return the text of each file by its path in the repository."""
    declared = Registry(import_plugins(BUILT_INS)).gather(hooks.settings_sections)
    catalog = Catalog(section for _, section in declared)
    keys = [first for _, (first, *_) in sorted(catalog.keys.items())]
    return {
        "schemas/json/settings.schema.json": json.dumps(whole_schema(keys), indent=2) + "\n",
        "docs/settings-reference.md": reference(keys),
    }


def whole_schema(keys: list[Key]) -> Schema:
    """Unknown keys are allowed, as they are in the file."""
    root: Schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "clio-coder settings.yaml",
        "type": "object",
        "properties": {"version": {"type": "integer", "maximum": VERSION}},
    }
    for key in keys:
        group = root
        for name in key.path[:-1]:
            empty = {"type": ["object", "null"], "properties": {}}
            group = group["properties"].setdefault(name, empty)
        group["properties"][key.path[-1]] = key_schema(key)
    return root


def key_schema(key: Key) -> Schema:
    default = {"default": plain(key.value_in(key.section()))}
    return field_schema(key.holder, str(key.path[-1])) | default


def field_schema(struct: Any, name: str) -> Schema:
    field = fields_of(struct)[name]
    schema = msgspec.json.schema(field.type)
    structs = {kind.__name__: kind for kind in structs_in(msgspec.inspect.type_info(field.type))}
    described = inlined(schema, structs)
    # msgspec sorts choices, but their declared order often has a meaning.
    declared = [value for member in members(field.type) for value in get_args(member)]
    for option in described.get("anyOf", [described]):
        if "enum" in option:
            option["enum"] = [value for value in declared if value in option["enum"]] or option[
                "enum"
            ]
    if text := docstrings(struct).get(field.name):
        described["description"] = text
    if field.default is not msgspec.NODEFAULT and not isinstance(field.default, msgspec.Struct):
        described["default"] = plain(field.default)
    return described


def inlined(schema: Any, structs: dict[str, Any]) -> Any:
    """Replace each reference with the struct's own schema, its fields described."""
    if isinstance(schema, list):
        return [inlined(item, structs) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        struct = structs[schema["$ref"].rpartition("/")[2]]
        return {
            "type": "object",
            "properties": {name: field_schema(struct, name) for name in fields_of(struct)},
            "required": [name for name, field in fields_of(struct).items() if field.required],
        }
    return {name: inlined(item, structs) for name, item in schema.items() if name != "$defs"}


def structs_in(info: Any) -> Iterator[type]:
    if isinstance(info, msgspec.inspect.StructType):
        yield info.cls
    elif isinstance(info, msgspec.inspect.Type | tuple):
        for part in info if isinstance(info, tuple) else msgspec.structs.astuple(info):
            yield from structs_in(part)


@cache
def docstrings(struct: type) -> dict[str, str]:
    """Return the string under each field, which Python keeps only in the source."""
    definition: Any = ast.parse(inspect.getsource(struct)).body[0]
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(below.value).split())
        for field, below in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def reference(keys: list[Key]) -> str:
    lines = [INTRODUCTION.rstrip()]
    for heading in dict.fromkeys(key.path[0] for key in keys):
        lines += ["", f"## {heading}", "", "| Key | Value | Default | Project | Meaning |"]
        lines.append("|---|---|---|---|---|")
        for key in (key for key in keys if key.path[0] == heading):
            lines += rows(dotted(key.path), key_schema(key), project_may(key))
    return "\n".join(lines) + "\n"


def rows(name: str, schema: Schema, project: str) -> Iterator[str]:
    if name.removeprefix("targets[].") in USER_ONLY_IN_TARGETS:
        project = "no"
    default = f"`{json.dumps(schema['default'])}`" if "default" in schema else ""
    cells = (f"`{name}`", expected(schema), default, project, schema.get("description", ""))
    yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
    for inner_name, inner in fields_below(name, schema):
        yield from rows(inner_name, inner, project)


def fields_below(name: str, schema: Schema) -> Iterator[tuple[str, Schema]]:
    for option in schema.get("anyOf", [schema]):
        yield from ((f"{name}.{key}", inner) for key, inner in option.get("properties", {}).items())
        for suffix, keyword in (("[]", "items"), (".NAME", "additionalProperties")):
            if isinstance(option.get(keyword), dict):
                yield from fields_below(name + suffix, option[keyword])


def project_may(key: Key) -> str:
    if not key.is_guarded:
        return "set"
    if isinstance(key.tighter, tuple):
        return "tighten: " + " → ".join(json.dumps(value).strip('"') for value in key.tighter)
    return {None: "no", "lower": "lower", "superset": "add"}[key.tighter]


if __name__ == "__main__":
    for path, content in generate().items():
        (REPOSITORY / path).write_text(content, encoding="utf-8")
        print(f"Wrote {path}", file=sys.stderr)
