"""The user's shell functions, such as `conda activate` and `module load`, and the project's Python.

Their start-up files are read once, contained. A command gets a one-line stub for each function,
which loads the real ones at first use.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from clio_coder.builtin_plugins.sandbox.bubblewrap import stored
from clio_coder.builtin_plugins.sandbox.variables import is_secret_variable

READ_SECONDS, MAX_BYTES = 15, 4 << 20
MARK = "\0clio-coder\0"
TOOL_VARIABLES = ("CONDA_EXE", "MAMBA_EXE", "NVM_DIR", "MODULESHOME")
SCRIPT = r"""
lacks() { [ "$(builtin type -t "$1")" != function ]; }
if lacks conda && [ -x "$CONDA_EXE" ]; then eval "$("$CONDA_EXE" shell.bash hook)"; fi
if lacks "${MAMBA_EXE##*/}" && [ -x "$MAMBA_EXE" ]; then
    eval "$("$MAMBA_EXE" shell hook -s bash)"
fi
if lacks nvm && [ -f "$NVM_DIR/nvm.sh" ]; then . "$NVM_DIR/nvm.sh" --no-use; fi
if lacks module && [ -f "$MODULESHOME/init/bash" ]; then . "$MODULESHOME/init/bash"; fi
unset -f lacks
builtin printf '\0clio-coder\0'; builtin declare -f
builtin printf '\0clio-coder\0'; /usr/bin/env -0
builtin printf '\0clio-coder\0'
for _n in $(compgen -v); do builtin printf '%s=' "$_n"; declare -p "$_n"; builtin printf '\0'; done
"""
"""For users of another shell, it makes from their variables what bash's files would have."""
WRAPPED_PROGRAMS = ("conda", "mamba", "micromamba", "module", "ml", "spack", "pyenv")
BUILT_IN = ("cd", "pushd", "popd", "source", "export", "exec", "exit", "command_not_found_handle")
OWN_VARIABLES = ("_", "SHLVL", "PWD", "OLDPWD", "PS1", "BASH_ENV", "PROMPT_COMMAND")


def has_start_up_files() -> bool:
    return (Path.home() / ".bashrc").exists() or any(map(os.environ.get, TOOL_VARIABLES))


def stubs_from(output: bytes, store: Path, given: Iterable[str]) -> Path | None:
    """Return the file for `BASH_ENV`, if the start-up files define any function."""
    parts = os.fsdecode(output).split(MARK)
    if len(parts) != 4:
        return None
    defined = re.findall(r"(?m)^([A-Za-z][\w-]*) \(\) ?$", parts[1])
    # One that stands in for a common program would make a command mean something else to us.
    names = [
        name
        for name in defined
        if name in WRAPPED_PROGRAMS or not (name in BUILT_IN or shutil.which(name, path=os.defpath))
    ]
    if not names:
        return None
    shadowing = set(defined) - set(names)
    variables = (entry.partition("=")[::2] for entry in parts[2].split("\0"))
    exports = [
        f"export {name}=${{{name}-{shlex.quote(value)}}}"
        for name, value in variables
        if name.isidentifier() and name not in (*given, *OWN_VARIABLES)
        if not is_secret_variable(name, value)
    ]
    # The variables that the functions use, though the user never exported them.
    used = set(re.findall(r"\$\{?[#!]?(\w+)", parts[1])) - {*OWN_VARIABLES, "_n"}
    exports += [
        f"declare -p {name} &>/dev/null || {line.strip().replace('declare', 'declare -g', 1)}"
        for name, _, line in (entry.partition("=") for entry in parts[3].split("\0"))
        if name in used and re.match(r"declare -[-aAi] ", line) and not name.startswith("BASH")
        if not is_secret_variable(name, line.partition("=")[2].strip('"\n'))
    ]
    lines = ["shopt -s extglob", parts[1], *exports, f"unset -f {' '.join(sorted(shadowing))}"]
    real = shlex.quote(str(stored(store, os.fsencode("\n".join(lines)))))
    stubs = [f'{name}() {{ unset -f {name}; . {real}; {name} "$@"; }}' for name in names]
    # Scripts that the command starts get what the user's own would, and not these.
    theirs = shlex.quote(os.environ.get("BASH_ENV", ""))
    return stored(store, os.fsencode("\n".join([f"BASH_ENV={theirs}", *stubs])))


def project_python(folders: Iterable[Path]) -> dict[str, str]:
    """Return the variables that activate the project's environment, unless the user has one on."""
    if os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_DEFAULT_ENV", "base") != "base":
        return {}
    for place in environment_places(folders):
        if (place / "pyvenv.cfg").exists():
            path = f"{place}/bin:{os.environ.get('PATH', os.defpath)}"
            return {"VIRTUAL_ENV": str(place), "PATH": path}
    return {}


def environment_places(folders: Iterable[Path]) -> list[Path]:
    return [folder / name for folder in folders for name in (".venv", "venv")]
