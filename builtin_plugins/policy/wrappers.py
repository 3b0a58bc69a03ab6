"""Programs that run another command, and where in their arguments it stands."""

import re
from typing import NamedTuple

from clio_coder.builtin_plugins.policy.options import (
    CONDA_OPTIONS,
    MAMBA_OPTIONS,
    NPM_OPTIONS,
    UV_OPTIONS,
    after_options,
    values_of,
)
from clio_coder.builtin_plugins.policy.steps import Step, join
from clio_coder.builtin_plugins.policy.words import UNKNOWN

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash"})
FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_MODULE_OPTION = re.compile(r"-[bBdEiIOPqsSuv]*m(.*)")


class Wrapper(NamedTuple):
    valued: str = ""
    """Its options that take a value."""
    skips: int = 0
    """How many operands stand before the command."""
    moves: tuple[str, ...] = ()
    """Its options that name the folder to run in."""


_NPX = Wrapper(f"-p --package {NPM_OPTIONS}")
_UV = Wrapper(UV_OPTIONS, moves=("--directory",))
WRAPPERS = {
    **dict.fromkeys(("builtin", "busybox", "chronic", "command", "nohup", "setsid"), Wrapper()),
    **dict.fromkeys(("bundle exec", "hatch run", "pdm run", "pipenv run"), Wrapper()),
    **dict.fromkeys(("pixi run", "pnpm exec", "poetry run", "yarn exec", "coproc"), Wrapper()),
    **dict.fromkeys(("npx", "npm exec", "npm x", "pnpx", "pnx", "pnpm dlx"), _NPX),
    **dict.fromkeys(("yarn dlx", "bunx", "bun x"), _NPX),
    **dict.fromkeys(("mamba run", "micromamba run"), Wrapper(MAMBA_OPTIONS, moves=("--cwd",))),
    **dict.fromkeys(("uv run", "uvx"), _UV),
    "conda run": Wrapper(CONDA_OPTIONS, moves=("--cwd",)),
    "doas": Wrapper("-u -C"),
    "env": Wrapper("-u --unset -C --chdir", moves=("-C", "--chdir")),
    "exec": Wrapper("-a"),
    "flock": Wrapper("-w --timeout -E --conflict-exit-code", skips=1),
    "ionice": Wrapper("-c --class -n --classdata"),
    "nice": Wrapper("-n --adjustment"),
    "parallel": Wrapper("-j --jobs -n -N -I -a"),
    "stdbuf": Wrapper("-i --input -o --output -e --error"),
    "strace": Wrapper("-o -e -p -s"),
    "sudo": Wrapper(
        "-u --user -g --group -h --host -p --prompt -r --role -t --type -C -D --chdir -R -T -U",
        moves=("-D", "--chdir"),
    ),
    "taskset": Wrapper(skips=1),
    "time": Wrapper("-f --format -o --output"),
    "timeout": Wrapper("-s --signal -k --kill-after", skips=1),
    "xvfb-run": Wrapper("-n -s -e -f"),
    "xargs": Wrapper(
        "-a --arg-file -d --delimiter -E -I -L -n --max-args -P --max-procs -s --max-chars"
    ),
}


def wrapped_commands(step: Step) -> list[list[str]]:
    """Return the words of each command that this step runs on its own behalf."""
    program, words = step.program, step.arguments
    if program == "find":
        return _find_actions(words)
    if program == "python":
        return _python_module(words)
    wrapper, words = _wrapper_of(step)
    if wrapper is None or (program == "command" and words[:1] in (["-v"], ["-V"])):
        return []
    inner = after_options(words, wrapper.valued.split())[wrapper.skips :]
    if inner and program in ("xargs", "parallel"):
        marks = values_of(words[: len(words) - len(inner)], ("-I",)) or ["{}"]
        filled = [_filled(word, marks[0]) for word in inner]
        inner = filled if filled != inner else [*inner, UNKNOWN]
    return [inner] if inner else []


def folder_inside(step: Step) -> str | None:
    """Return the folder in which a wrapper runs its command."""
    wrapper, _ = _wrapper_of(step)
    names = values_of(step.words_before_wrapped, wrapper.moves) if wrapper else []
    return join(step.cwd, names[-1]) if names else step.cwd


def _wrapper_of(step: Step) -> tuple[Wrapper | None, list[str]]:
    """Return what kind of wrapper a step is, and the words after its name."""
    words = step.arguments
    if step.program in WRAPPERS or not words:
        return WRAPPERS.get(step.program), words
    return WRAPPERS.get(f"{step.program} {words[0]}"), words[1:]


def _filled(word: str, mark: str) -> str:
    # A word that has no mark stays the same object, which may be a `Glob`.
    return word.replace(mark, UNKNOWN) if mark in word else word


def _python_module(words: list[str]) -> list[list[str]]:
    options = words[: len(words) - len(after_options(words, ("-W", "-X", "-c")))]
    for index, option in enumerate(options):
        if found := _MODULE_OPTION.fullmatch(option):
            command = [found[1], *words[index + 1 :]] if found[1] else words[index + 1 :]
            if command and command[0].partition(".")[0] == "clio_coder":
                command[0] = "clio-coder"
            return [command] if command else []
    return []


def _find_actions(words: list[str]) -> list[list[str]]:
    commands: list[list[str]] = []
    is_inside = False
    for word in words:
        if not is_inside and word in FIND_ACTIONS:
            is_inside = True
            commands.append([])
        elif word in (";", "+"):
            is_inside = False
        elif is_inside:
            commands[-1].append(_filled(word, "{}"))
    return [command for command in commands if command]


def shell_text(step: Step) -> str | None:
    """Return the shell text that a step runs, if the command line spells it out."""
    program, words = step.program, step.arguments
    if program == "eval":
        return " ".join(words)
    if program == "watch":
        return " ".join(after_options(words, ("-n", "--interval", "-q", "--equexit")))
    if program == "git" and words[:2] == ["submodule", "foreach"]:
        return " ".join(after_options(words[2:]))
    if program == "trap":
        return words[0] if len(words) > 1 else None
    if program == "env" and words[:1] in (["-S"], ["--split-string"]):
        return " ".join(words[1:])
    if program == "npx" and words and words[0].partition("=")[0] in ("-c", "--call"):
        return next(iter(values_of(words, ("-c", "--call"))), None)
    if program in ("su", "script") or (program == "flock" and "-c" in words[:2]):
        return next(iter(values_of(words, ("-c", "--command"))), None)
    if program not in SHELLS:
        return None
    rest = _after_shell_options(words)
    if _has_flag(words, rest, "c"):
        return rest[0] if rest else None
    return _given_input(step) if not rest or _has_flag(words, rest, "s") else None


def script_file(step: Step) -> str | None:
    """Return the word that names the file that a step runs, if it may be a shell script."""
    if step.program in ("source", "."):
        return next(iter(step.arguments), None)
    if step.program not in SHELLS:
        return step.words[0] if step.words and "/" in step.words[0] else None
    rest = _after_shell_options(step.arguments)
    if _has_flag(step.arguments, rest, "n"):
        return None
    return next(iter(rest or [r.target for r in step.redirects if r.operator == "<"]), None)


def _after_shell_options(words: list[str]) -> list[str]:
    return after_options(words, ("-o", "+o", "-O", "--rcfile", "--init-file"))


def _has_flag(words: list[str], rest: list[str], letter: str) -> bool:
    options = words[: len(words) - len(rest)]
    return any(re.fullmatch(rf"-[a-zA-Z]*{letter}[a-zA-Z]*", option) for option in options)


def _given_input(step: Step) -> str | None:
    if step.input or not step.upstream:
        return step.input or None
    giver = step.upstream[-1]
    if giver.program in ("echo", "printf"):
        return " ".join(after_options(giver.arguments)).replace("\\n", "\n")
    return giver.input or None
