"""What a command gets of the user's environment: tool caches, shell functions and Python.

Each tool gets a cache that it can write, through which it still sees the user's downloads. A tool
that takes a list of folders gets ours and then the user's. Any other gets a mirror: our own
folders, with links to the user's files, which stay read-only.

The user's start-up files are read once, contained, for functions such as `conda activate` and
`module load`. A command gets a one-line stub for each, which loads the real ones at first use.
"""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from clio_coder.builtin_plugins.sandbox.backends import store_bytes
from clio_coder.builtin_plugins.sandbox.secrets.redaction import is_secret_variable

MAX_MIRRORED = 50_000
"""Entries for one tool. It downloads again what lies beyond them."""
NOT_MIRRORED = ("token", "tokens", "credentials", "credentials.toml", ".lock", ".sqlite", ".db")
"""Endings of secrets, and of files that a tool writes in place."""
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
"""Prints the functions and variables. It first sets up the tools of users of another shell."""
WRAPPED_PROGRAMS = ("conda", "mamba", "micromamba", "module", "ml", "spack", "pyenv")
BUILT_IN = ("cd", "pushd", "popd", "source", "export", "exec", "exit", "command_not_found_handle")
OWN_VARIABLES = ("_", "SHLVL", "PWD", "OLDPWD", "PS1", "BASH_ENV", "PROMPT_COMMAND")


class Cache(NamedTuple):
    variable: str
    folder: str
    """Ours, below the tool cache."""
    users: str = ""
    """Where the user's is, unless the variable says. `~cache` is their folder of caches."""
    value: str = "{ours}"
    mirror_depth: int = 0
    """How many levels of the user's folders are mirrored. Those below are linked whole."""


CACHES = (
    Cache("XDG_CACHE_HOME", ""),
    Cache("PIP_CACHE_DIR", "pip"),
    Cache("UV_CACHE_DIR", "uv"),
    Cache("npm_config_cache", "npm"),
    Cache("YARN_CACHE_FOLDER", "yarn"),
    Cache("CONDA_PKGS_DIRS", "conda", "~/.conda/pkgs", "{ours},{users}{conda}"),
    Cache("CONDA_REGISTER_ENVS", "", value="false"),
    Cache("CARGO_HOME", "cargo", "~/.cargo", mirror_depth=4),
    Cache("GOMODCACHE", "go-modules"),
    Cache("GOPROXY", "", "https://proxy.golang.org,direct", "file://{go}/cache/download,{users}"),
    Cache("GOPATH", "go"),
    Cache("GOCACHE", "go-build"),
    Cache("MAVEN_OPTS", "maven", "", "{users} -Dmaven.repo.local={ours} {maven}"),
    Cache("GRADLE_USER_HOME", "gradle"),
    Cache("GRADLE_RO_DEP_CACHE", "", "~/.gradle/caches", "{users}"),
    Cache("JULIA_DEPOT_PATH", "julia", "~/.julia:", "{ours}:{users}"),
    Cache("R_LIBS", "R", "", "{ours}:{users}"),
    Cache("CCACHE_DIR", "ccache", "~cache/ccache", mirror_depth=3),
    Cache("CCACHE_TEMPDIR", "ccache-drafts"),
    Cache("HF_HOME", "huggingface", "~cache/huggingface", mirror_depth=8),
    Cache("HF_HUB_CACHE", "huggingface-hub", mirror_depth=7),
    Cache("HF_DATASETS_CACHE", "huggingface-datasets", mirror_depth=7),
    Cache("TORCH_HOME", "torch", "~cache/torch", mirror_depth=3),
    Cache("TRITON_CACHE_DIR", "triton"),
    Cache("CUDA_CACHE_PATH", "cuda"),
    Cache("PLAYWRIGHT_BROWSERS_PATH", "ms-playwright", "~cache/ms-playwright", mirror_depth=1),
    Cache("MPLCONFIGDIR", "matplotlib", "~/.config/matplotlib", mirror_depth=1),
    Cache("IPYTHONDIR", "ipython", "~/.ipython", mirror_depth=2),
    Cache("JUPYTER_RUNTIME_DIR", "jupyter"),
)  # fmt: skip


def prepare_caches(root: Path) -> tuple[dict[str, str], list[Path]]:
    """Return the variables, and the user's folders whose change calls for a new mirror."""
    home, env, sources = Path.home(), os.environ, []
    go = env.get("GOMODCACHE") or f"{(env.get('GOPATH') or f'{home}/go').split(':')[0]}/pkg/mod"
    bases = (
        env.get("MAMBA_ROOT_PREFIX"),
        os.path.dirname(os.path.dirname(env.get("CONDA_EXE", ""))),
    )
    conda = "".join(f",{base}/pkgs" for base in bases if base)
    others = {"go": go, "conda": conda, "maven": f"-Dmaven.repo.local.tail={home}/.m2/repository"}
    variables = {}
    for cache in CACHES:
        usual = cache.users.replace("~cache", env.get("XDG_CACHE_HOME") or "~/.cache")
        users, ours = env.get(cache.variable) or os.path.expanduser(usual), root / cache.folder
        if cache.variable == "GOPROXY":
            users = env.get("GOPROXY") or _go_setting("GOPROXY") or users
        if cache.mirror_depth and not users:
            continue
        with contextlib.suppress(OSError):
            ours.mkdir(exist_ok=True)
            if cache.mirror_depth and os.path.isdir(users) and not ours.is_symlink():
                sources += _mirror(Path(users), ours, cache.mirror_depth)
        variables[cache.variable] = cache.value.format(ours=ours, users=users, **others).strip()
    return variables, sources


def _go_setting(name: str) -> str:
    """Return what `go env -w` has stored."""
    with contextlib.suppress(OSError):
        lines = (Path.home() / ".config/go/env").read_text(errors="replace").splitlines()
        return dict(line.partition("=")[::2] for line in lines).get(name, "")
    return ""


def _mirror(users: Path, ours: Path, depth: int) -> list[Path]:
    """Programs can write our side, so we never follow a link there."""
    waiting, count = [(users, ours, 1)], 0
    for source, mirror, level in waiting:
        with contextlib.suppress(OSError):
            present = set(os.listdir(mirror))
            for entry in os.scandir(source):
                copy, count = mirror / entry.name, count + 1
                is_state = entry.name.startswith(".") and entry.name != ".cache"
                if count > MAX_MIRRORED or is_state or entry.name.endswith(NOT_MIRRORED):
                    continue
                if entry.is_dir(follow_symlinks=False) and level < depth:
                    if entry.name not in present:
                        copy.mkdir()
                    if not copy.is_symlink():
                        waiting.append((Path(entry.path), copy, level + 1))
                elif entry.name not in present and source.name == "refs" and entry.is_file():
                    # Hugging Face rewrites these in place.
                    shutil.copyfile(entry.path, copy, follow_symlinks=False)
                elif entry.name not in present and entry.name != "stats":
                    copy.symlink_to(entry.path)
    return [source for source, _, level in waiting if level <= 2][:8]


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
    real = shlex.quote(str(store_bytes(store, os.fsencode("\n".join(lines)))))
    stubs = [f'{name}() {{ unset -f {name}; . {real}; {name} "$@"; }}' for name in names]
    # Scripts that the command starts get what the user's own would, and not these.
    theirs = shlex.quote(os.environ.get("BASH_ENV", ""))
    return store_bytes(store, os.fsencode("\n".join([f"BASH_ENV={theirs}", *stubs])))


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
