"""Write the reference page of commands from what the plugins declare.

Run it after changing a command: .venv/bin/python scripts/describe_commands.py
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clio_coder.kernel.command_line import PROGRAM, build_parser, load_function
from clio_coder.kernel.main import BUILT_INS
from clio_coder.kernel.registry import Registry, import_plugins
from clio_coder.schemas import hooks

PAGE = Path(__file__).resolve().parents[1] / "docs/commands.md"
INTRODUCTION = """\
# Command reference

Every command, as `--help` describes it. A mistake on the command line exits with 2, and any other
failure with 1 unless the command's own page says more. `scripts/describe_commands.py` writes this
page. These options stand before or after any command:
"""


def parsers(registry: Registry) -> Iterator[tuple[str, Any]]:
    for owner, command in sorted(registry.gather(hooks.commands), key=lambda pair: pair[1].words):
        if not (command.hidden or command.unparsed):
            yield command.words, build_parser(load_function(registry, owner, command))


def generate() -> str:
    registry = Registry(import_plugins(BUILT_INS))
    flags = [item(", ".join(f.names), f.summary) for _, f in registry.gather(hooks.flags)]
    parts = [INTRODUCTION, *flags]
    for words, parser in parsers(registry):
        shown = [option for option in parser.params if not option.hidden]
        about = " ".join(parser.help.replace("\b", "").split())
        parts += [f"\n## {PROGRAM} {words}".rstrip(), f"\n{about}" + "\n" * bool(shown)]
        parts += [item(spelling(option), option.help or "") for option in shown]
    return "\n".join(parts) + "\n"


def spelling(option: Any) -> str:
    if option.param_type_name == "argument":
        name = (option.metavar or option.name).upper()
        return name if option.required else f"[{name}]"
    choices = "|".join(map(str, getattr(option.type, "choices", ())))
    value = "" if option.is_flag else choices or option.metavar or "VALUE"
    return f"{', '.join(option.opts + option.secondary_opts)} {value}".strip()


def item(name: str, meaning: str) -> str:
    return f"- `{name}`" + (f": {meaning}" if meaning else "")


if __name__ == "__main__":
    PAGE.write_text(generate(), encoding="utf-8")
