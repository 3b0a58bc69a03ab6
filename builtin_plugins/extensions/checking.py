"""Reads an author's package, with the checks that are too slow to repeat at every start."""

from pathlib import Path

from msgspec.structs import replace

from clio_coder.builtin_plugins.extensions.catalog import incompatibility
from clio_coder.builtin_plugins.extensions.hook_files import HookFiles
from clio_coder.extension_host.package import Package, read_source
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import CommandTool, ToolEntry


def read_checked(path: Path) -> Package:
    package = read_source(path.absolute())
    manifest, hooks = package.manifest, HookFiles()
    if problem := incompatibility(manifest):
        raise UserError(f"{manifest.id} can't run here. {problem}")
    for tool in manifest.all_tools:
        _check_schema(tool)
    hooks.add_package(package)
    return replace(package, warnings=(*package.warnings, *hooks.problems))


def _check_schema(tool: ToolEntry | CommandTool) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(tool.input_schema)
    except SchemaError as error:
        where = f"The inputSchema of {tool.name} is wrong at {error.json_path}"
        raise UserError(f"{where}: {error.message[:300]}.") from None
