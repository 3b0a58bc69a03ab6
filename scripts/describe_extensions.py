"""Write the SDK's reference, and JSON Schemas of manifests, hooks, rules and checks.

Run it after changing those: .venv/bin/python scripts/describe_extensions.py
"""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import msgspec

from clio_coder.builtin_plugins.policy.project import SafetyFile
from clio_coder.builtin_plugins.verify.catalog import CatalogFile
from clio_coder.schemas.extension_manifest import ExtensionManifest
from clio_coder.schemas.extension_outputs import EFFECTS_AT
from clio_coder.schemas.hooks_file import AnyHook, HooksFile
from clio_coder.sdk import extension, inputs, outputs, testing, views
from clio_coder.sdk.record import Record

REPOSITORY = Path(__file__).resolve().parents[1]
INTRODUCTION = """\
# Python SDK reference

All of this is in `clio_coder.sdk`. A handler takes what it gets, and then a `Context`.
[The reference](extension-reference.md) has the manifest and the limits.
`scripts/describe_extensions.py` writes this page from the code.
"""
HIDDEN = {"names", "Given", "Part", "Effect"}
SCHEMAS = {
    "extension-manifest": ExtensionManifest,
    "hooks": list[AnyHook] | HooksFile,
    "safety": SafetyFile,
    "verifiers": CatalogFile,
}


def generate() -> dict[str, str]:
    events, effects = inputs.Given.__subclasses__(), outputs.Effect.__subclasses__()
    parts = {
        "Handlers": [kind for kind in classes_of(extension, inputs) if kind not in events],
        "What handlers get": events,
        "Effects": effects,
        "What handlers return": [kind for kind in classes_of(outputs) if kind not in effects],
        "Views, in `clio_coder.sdk.views`": classes_of(views),
        "Tests, in `clio_coder.sdk.testing`": classes_of(testing),
    }
    page = [INTRODUCTION]
    for title, kinds in parts.items():
        lines = "\n".join(line for kind in kinds for line in describe(kind))
        page.append(f"## {title}\n\n```text\n{lines.rstrip()}\n```\n")
    files = {"docs/sdk-reference.md": "\n".join(page)}
    for name, kind in SCHEMAS.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        schema |= json.loads(msgspec.json.encode(msgspec.json.schema(kind)))
        files[f"schemas/json/{name}.schema.json"] = json.dumps(schema, indent=2) + "\n"
    return files


def classes_of(*modules: object) -> list[type]:
    return [
        kind
        for module in modules
        for name, kind in vars(module).items()
        if inspect.isclass(kind) and inspect.getmodule(kind) is module and name not in HIDDEN
    ]


def describe(kind: type) -> Iterator[str]:
    tree = ast.parse(inspect.getsource(kind)).body[0]
    yield f"{kind.__name__}({fields_of(kind)})" if issubclass(kind, Record) else kind.__name__
    points = [p for p, kinds in EFFECTS_AT.items() if kind.__name__ in [k.__name__ for k in kinds]]
    yield from comment(ast.get_docstring(tree), "    ")
    yield from comment(f"At {', '.join(points)}." if points else None, "    ")
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and (node.name, kind) == ("__init__", testing.Host):
            yield f"    Host({arguments_of(node)})"
        elif isinstance(node, ast.FunctionDef) and not (node.name[0] == "_" or node.name in HIDDEN):
            call = "" if node.decorator_list else f"({arguments_of(node)})"
            yield f"    .{node.name}{call} -> {ast.unparse(node.returns)}"
            yield from comment(ast.get_docstring(node), " " * 8)
    for body in (tree.body, *(n.body for n in tree.body if getattr(n, "name", "") == "__init__")):
        for node, after in pairwise(body):
            is_text = isinstance(getattr(after, "value", None), ast.Constant)
            if isinstance(node, ast.AnnAssign) and isinstance(after, ast.Expr) and is_text:
                name = ast.unparse(node.target).removeprefix("self.")
                yield f"    .{name}: {ast.unparse(node.annotation)}"
                yield from comment(after.value.value, " " * 8)
    yield ""


def arguments_of(function: ast.FunctionDef) -> str:
    return re.sub(r"^self(, )?", "", ast.unparse(function.args))


def fields_of(kind: type[Record]) -> str:
    types = {k: v for base in kind.__mro__ for k, v in inspect.get_annotations(base).items()}
    names = [*kind._positional, "*", *kind._named] if kind._named else kind._positional
    fields = [
        f"{name}: {types[name]}" + (f" = {getattr(kind, name)!r}" if hasattr(kind, name) else "")
        if name != "*"
        else name
        for name in names
    ]
    line = ", ".join(fields)
    return line if len(line) < 80 else "".join(f"\n    {field}," for field in fields) + "\n"


def comment(text: str | None, margin: str) -> Iterator[str]:
    yield from (f"{margin}# {line}" for line in (text or "").splitlines() if line)


if __name__ == "__main__":
    for name, text in generate().items():
        (REPOSITORY / name).write_text(text)
        print(f"Wrote {name}")
