"""The steps of a command line: programs, their options, and those that run others."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.policy.shell.words import UNKNOWN, Glob

PIP_OPTIONS = (
    "--python --log --keyring-provider --proxy --retries --timeout --exists-action --trusted-host "
    "--cert --client-cert --cache-dir --use-feature --use-deprecated -r --requirement -c "
    "--constraint -e --editable -t --target --platform --python-version --implementation --abi "
    "--root --prefix --src --upgrade-strategy -C --config-settings --no-binary --only-binary "
    "--progress-bar --root-user-action --report -i --index-url --extra-index-url -f --find-links "
    "--group"
)
UV_OPTIONS = (
    "--cache-dir --color --allow-insecure-host --directory --project --config-file -p --python "
    "--extra --no-extra --group --no-group --only-group --env-file -w --with --with-editable "
    "--with-requirements --from --package --python-platform --python-version --index "
    "--default-index -i --index-url --extra-index-url -f --find-links --index-strategy "
    "--keyring-provider -P --upgrade-package --resolution --prerelease --fork-strategy "
    "--exclude-newer --exclude-newer-package --reinstall-package --refresh-package --link-mode -C "
    "--config-setting --config-settings --no-build-package --no-binary-package "
    "--no-build-isolation-package -r --requirement --requirements -e --editable -c --constraint "
    "--constraints --overrides -b --build-constraints -t --target --prefix --no-binary "
    "--only-binary --torch-backend"
)
NPM_OPTIONS = (
    "-C --prefix -w --workspace --registry --loglevel --userconfig --cache --omit --include --tag "
    "--otp --access --install-strategy"
)
CONDA_OPTIONS = "-n --name -p --prefix -c --channel --file --cwd --revision --repodata-fn"
MAMBA_OPTIONS = (
    f"{CONDA_OPTIONS} -f -r --root-prefix -e --env -a --attach --label --log-level --platform"
)
_VALUED = {
    "git": "-C -c --git-dir --work-tree --namespace --super-prefix --config-env --attr-source",
    "pip": PIP_OPTIONS,
    "uv": UV_OPTIONS,
    "poetry": "-C --directory -P --project",
    "conda": CONDA_OPTIONS,
    **dict.fromkeys(("mamba", "micromamba"), MAMBA_OPTIONS),
    "npm": NPM_OPTIONS,
    "pnpm": (
        "-C --dir -F --filter --filter-prod --registry --loglevel --reporter --package --store-dir "
        "--virtual-store-dir --global-dir --workspace-concurrency"
    ),
    "yarn": (
        "--cwd --registry --mutex --cache-folder --modules-folder --network-timeout --use-yarnrc"
    ),
    "bun": "--cwd -F --filter --registry --omit",
    "cargo": "--config -Z -C --color",
    "clio-coder": "--api-key --skill --autonomy --allow-tools",
}
VALUED = {program: frozenset(options.split()) for program, options in _VALUED.items()}
"""For programs with subcommands, the options that take the next word as their value."""
SPACE = "␣"
"""Stands for white space inside an argument, so that a rule can tell where arguments end."""
# As in python3.12 and mkfs.ext4.
_FAMILY = re.compile(r"(python|pip)(?=[\d.]+$)|(mkfs|newfs)(?=[._]\w+$)")
SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash"})
FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_MODULE_OPTION = re.compile(r"-[bBdEiIOPqsSuv]*m(.*)")


def after_options(words: Sequence[str], valued: Collection[str] = ()) -> list[str]:
    """Drop the options at the start. Those in `valued` take the next word with them."""
    index = 0
    while index < len(words) and words[index].startswith(("-", "+")):
        if words[index] == "--":
            return list(words[index + 1 :])
        index += 2 if _takes_value(words[index], valued) else 1
    return list(words[index:])


def operands(words: Sequence[str], valued: Collection[str] = ()) -> list[str]:
    """Return the words that are neither options nor the values of those in `valued`."""
    found: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            found += rest
        elif not word.startswith("-") or word == "-":
            found.append(word)
        elif _takes_value(word, valued):
            next(rest, None)
    return found


def values_of(words: Sequence[str], options: Collection[str]) -> list[str]:
    """Return the values given to these options, as `-o x`, `-so x`, `-ox` or `--output=x`."""
    found = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if _takes_value(word, options):
            found.append(following)
        elif word.startswith("--") and word.partition("=")[0] in options:
            found.append(word.partition("=")[2])
        elif word[:2] in options:
            found.append(word[2:])
    return [value for value in found if value]


def _takes_value(option: str, valued: Collection[str]) -> bool:
    if option in valued:
        return True
    if not (option.startswith("-") and option[1:].isalpha()):
        return False
    # In a bundle such as -rf, the first letter that takes a value takes the rest of the word.
    *earlier, last = (f"-{letter}" for letter in option[1:])
    return last in valued and not any(letter in valued for letter in earlier)


class Redirect(NamedTuple):
    operator: str
    target: str


@dataclass(eq=False)
class Step:
    """One program with its arguments. A wrapper is a step, and so is the command inside it."""

    words: list[str]
    source: str
    cwd: str | None
    """None after a `cd` that we can't follow."""
    redirects: list[Redirect] = field(default_factory=list)
    assigned: list[str] = field(default_factory=list)
    """Its own `NAME=value` words."""
    input: str = ""
    """The text of its here-document or here-string."""
    upstream: Sequence["Step"] = ()
    """The steps whose output it gets, by a pipe or a substitution."""
    wrapper: "Step | None" = None
    wrapped: Sequence[Sequence[str]] = ()
    """The words of each command that it runs. Shell text is one word."""
    script: str = ""
    """The file that it stands in, if not in the command line itself."""

    @cached_property
    def program(self) -> str:
        name = os.path.basename(self.words[0]) if self.words else ""
        found = _FAMILY.match(name)
        return found[0] if found else name

    @cached_property
    def arguments(self) -> list[str]:
        """The words after the program and any options that stand before its subcommand."""
        valued = VALUED.get(self.program)
        return self.words[1:] if valued is None else after_options(self.words[1:], valued)

    @cached_property
    def line(self) -> str:
        """The arguments as rules see them, each followed by one space."""
        return "".join(f"{SPACE.join(word.split())} " for word in self.arguments)

    @cached_property
    def label(self) -> str:
        """How messages name it."""
        text = f"`{one_line(self.source, 160)}`"
        return f"{text} in {one_line(self.script)}" if self.script else text

    @cached_property
    def folder(self) -> str | None:
        """Where its relative paths start."""
        folder = self.cwd
        if self.program == "git":
            for name in values_of(self.words[: len(self.words) - len(self.arguments)], ("-C",)):
                folder = join(folder, name)
        return folder

    @property
    def has_wildcard(self) -> bool:
        return any(isinstance(word, Glob) for word in self.words)

    @property
    def words_before_wrapped(self) -> list[str]:
        """A wrapper's own words, as opposed to those of the command that ends its line."""
        inner = len(self.wrapped[0]) if self.wrapped else 0
        return self.words[: len(self.words) - inner]

    @property
    def texts(self) -> list[str]:
        """All the text that it is given, as far as the command line spells it out."""
        producers = (self, *self.upstream)
        return [text for step in producers for text in (*step.words[1:], step.input) if text]


@dataclass
class Parsed:
    """The steps of a command line, and how well it could be read."""

    steps: list[Step] = field(default_factory=list)
    is_understood: bool = True
    """False if the grammar failed on some part, so that steps may be missing."""
    is_plain: bool = True
    """Whether it is only lists and pipes of spelled-out words: nothing computed, no loop."""
    is_single: bool = False
    """Whether it is one command, with no operator or redirection."""
    fork_bomb: str = ""

    @property
    def own_steps(self) -> list[Step]:
        """Those of the line itself, without those of the scripts that it runs."""
        return [step for step in self.steps if not step.script]


def join(folder: str | None, name: str) -> str | None:
    """Return the absolute path that a word stands for, if that can be known."""
    if UNKNOWN in name or not name:
        return None
    if name.startswith("/"):
        return "/" + name.lstrip("/")
    return None if folder is None else os.path.join(folder, name)


class Wrapper(NamedTuple):
    """A program that runs the command in its arguments, such as `sudo`."""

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
    producer = step.upstream[-1]
    if producer.program in ("echo", "printf"):
        return " ".join(after_options(producer.arguments)).replace("\\n", "\n")
    return producer.input or None
