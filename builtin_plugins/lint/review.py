"""Checks a file as it was and as it is, and reports only the difference."""

import ast
import json
import re
import shutil
import tomllib
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.documents import read_cells
from clio_coder.builtin_plugins.common.fs import is_under
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import ReviewEdit
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Completed, RunToEnd, Spawn, confinement_of

SECONDS, MAX_BYTES, MAX_REPORTED = 5, 1 << 20, 10
SCRIPTS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx")
PLAIN_SCRIPTS = (".js", ".mjs", ".cjs")
JSON_WITH_COMMENTS = r"([jt]sconfig[^/]*|devcontainer|\.eslintrc|\.vscode/[^/]*)\.json$"
PYTHON_PARSER = ("python3", "-I", "-c", "import ast, sys; ast.parse(sys.stdin.buffer.read())")
NODE_PARSERS = [("node", "--input-type", kind, "--check") for kind in ("commonjs", "module")]
PARSERS: dict[str, Sequence[tuple[str, ...]]] = {
    **dict.fromkeys((".py", ".pyi"), (PYTHON_PARSER,)),
    **dict.fromkeys(PLAIN_SCRIPTS, NODE_PARSERS),
}
SYNTAX_ERROR = (
    r'(?s)(?:"<unknown>", line |\[stdin\]:)(\d+).*\n(?:Syntax|Indentation|Tab)Error: ([^\n]*)'
)
GCC_STYLE_FINDING = r"(?m)^[^\n]*?:(\d+):(?:\d+:)? (.+)$"


class Checker(NamedTuple):
    """A program that reads a file's text on its input."""

    suffixes: tuple[str, ...]
    command: str
    """`{}` stands for the file's path."""
    configured_by: tuple[tuple[str, str], ...] = ()
    """A pattern of file names, and what such a file must hold. With none, it checks syntax."""
    finding: str = GCC_STYLE_FINDING
    """Its groups are the line and the message."""


CHECKERS = (
    Checker(
        (".py", ".pyi"),
        "ruff check --quiet --no-cache --no-fix --force-exclude --output-format concise "
        "--stdin-filename {} -",
        (("ruff.toml", ""), (".ruff.toml", ""), ("pyproject.toml", "[tool.ruff")),
    ),
    Checker(
        (".py",),
        "flake8 --format default --stdin-display-name {} -",
        ((".flake8", ""), ("setup.cfg", "[flake8]"), ("tox.ini", "[flake8]")),
    ),
    Checker(
        (".py",),
        "pylint --persistent n --output-format text --from-stdin {}",
        ((".pylintrc", ""), ("pylintrc", ""), ("pyproject.toml", "[tool.pylint")),
    ),
    Checker(
        SCRIPTS,
        "eslint --no-color --stdin --stdin-filename {}",
        (("eslint.config.*", ""), (".eslintrc*", "")),
        r"(?m)^ +(\d+):\d+ +(.+)$",
    ),
    Checker((".sh", ".bash"), "shellcheck --format gcc -", ((".shellcheckrc", ""),)),
    Checker((".sh", ".bash", ".sbatch"), "bash -O extglob -n", (), r"(?m)line (\d+): ([^`].*)$"),
    Checker((".r",), "Rscript -e invisible(parse(file('stdin')))", (), r"(\d+):\d+: (unexp.*)"),
    Checker((".c",), "cc -fsyntax-only -w -x c -", (), r"<stdin>:(\d+):\d+: error: (expected.*)"),
)


async def review(bus: Bus, edit: ReviewEdit) -> str:
    suffix = edit.path.suffix.lower()
    if len(edit.new) > MAX_BYTES or re.search(JSON_WITH_COMMENTS, str(edit.path)):
        return ""
    if suffix == ".ipynb":
        return await _cell_error(bus, edit)
    if error := await _new_syntax_error(bus, edit, suffix):
        return f"It now has a syntax error: {one_line(error, 300)}"
    for checker in CHECKERS:
        if suffix in checker.suffixes and (folder := _folder_for(checker, edit)):
            with suppress(UserError):
                if report := await _new_findings(bus, checker, folder, edit):
                    return report
    return ""


async def _cell_error(bus: Bus, edit: ReviewEdit) -> str:
    old, new = (read_cells(text.encode(errors="replace")) or [] for text in (edit.old, edit.new))
    if not re.search(r'"(language|name)": "python', edit.new) and '"kernelspec"' in edit.new:
        return ""
    for number, cell in enumerate(new, 1):
        code = "".join(cell.source)
        is_new = cell.cell_type == "code" and cell.source not in [one.source for one in old]
        if not is_new or re.search(r"(?m)^\s*[%!?]|= *[%!]|\?$", code):
            continue
        if error := await _new_syntax_error(bus, replace(edit, old="", new=code), ".py"):
            return f"Cell {number} has a syntax error: {one_line(error, 300)}"
    return ""


async def _new_syntax_error(bus: Bus, edit: ReviewEdit, suffix: str) -> str:
    """Text is wrong only if no parser takes it, as the project's Python may be newer than ours."""

    async def error_in(text: str) -> str:
        errors = [] if suffix in PLAIN_SCRIPTS else [_syntax_error(suffix, text)]
        if suffix in PLAIN_SCRIPTS and re.search(r"</|/>", text):
            return ""  # It may be JSX.
        for command in PARSERS.get(suffix, ()):
            if all(errors):
                with suppress(UserError):
                    errors += await _parse_with(bus, edit, command, text)
        return errors[-1] if errors and all(errors) else ""

    return error if (error := await error_in(edit.new)) and not await error_in(edit.old) else ""


async def _parse_with(bus: Bus, edit: ReviewEdit, command: tuple[str, ...], text: str) -> list[str]:
    """Return the parser's error, which is empty if it takes the text. A crash gives none."""
    done = await _run(bus, edit, command, edit.session.workspace, text)
    if found := re.search(SYNTAX_ERROR, done.stderr.decode(errors="replace")):
        return [f"line {found[1]}: {found[2]}"]
    return [""] if done.exit_code == 0 else []


async def _run(
    bus: Bus, edit: ReviewEdit, argv: tuple[str, ...], cwd: Path, text: str
) -> Completed:
    confinement = replace(confinement_of(edit.session), read_only=True, network=False)
    spawn = Spawn(confinement, argv, cwd, must_contain=True)
    return await bus.request(RunToEnd(spawn, SECONDS, input=text.encode(errors="replace")))


def _syntax_error(suffix: str, text: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            if suffix in (".py", ".pyi"):
                ast.parse(text)
            elif suffix == ".json" and text.strip():
                json.loads(text)
            elif suffix == ".toml":
                tomllib.loads(text)
            elif suffix in (".yaml", ".yml") and "{{" not in text:
                list(yaml.parse(text))
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except (ValueError, yaml.YAMLError) as error:
        return str(error)
    except (RecursionError, MemoryError):
        return ""
    return ""


def _folder_for(checker: Checker, edit: ReviewEdit) -> Path | None:
    """Return the folder to run a checker in, if the project wants it and it is there."""
    if not checker.configured_by:
        return edit.path.parent if shutil.which(checker.command.split()[0]) else None
    tops = [edit.session.workspace, edit.session.project_root]
    for folder in (folder for folder in edit.path.parents if is_under(folder, tops)):
        for pattern, words in checker.configured_by:
            for file in filter(Path.is_file, folder.glob(pattern)):
                with suppress(OSError), file.open("rb") as config:
                    if words.encode() in config.read(MAX_BYTES):
                        return folder
    return None


async def _new_findings(bus: Bus, checker: Checker, folder: Path, edit: ReviewEdit) -> str:
    name, *words = (str(edit.path) if word == "{}" else word for word in checker.command.split())
    own = folder / "node_modules/.bin" / name
    argv = (str(own) if own.exists() else name, *words)

    async def findings(text: str) -> list[tuple[str, str]]:
        done = await _run(bus, edit, argv, folder, text)
        if done.exit_code is None:
            raise UserError(f"{name} took over {SECONDS} s.")
        return re.findall(checker.finding, (done.stdout + done.stderr).decode(errors="replace"))

    now = await findings(edit.new) if edit.new else []
    # Lines move, so a finding is known by its words alone.
    before = await findings(edit.old) if now and edit.old else []
    known, new = Counter(re.sub(r"line \d+", "", message) for _, message in before), []
    for line, message in now:
        known[key := re.sub(r"line \d+", "", message)] -= 1
        if known[key] < 0:
            new.append(f"line {line}: {one_line(message, 200)}")
    if len(new) > MAX_REPORTED:
        new[MAX_REPORTED:] = [f"and {len(new) - MAX_REPORTED} more"]
    return "\n".join([f"New findings of {name}:", *new]) if new else ""
