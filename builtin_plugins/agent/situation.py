"""Where the model stands as a conversation begins: the repository, the tools and the sandbox."""

import os
import subprocess
from contextlib import suppress

import trio

from clio_coder.builtin_plugins.common.paths import git_root
from clio_coder.builtin_plugins.common.programs import find_program
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.sandbox import SandboxSettings
from clio_coder.schemas.sessions import Session

GIT_SECONDS = 1
MAX_LISTED = 8


async def describe_situation(session: Session) -> str:
    repository = await trio.to_thread.run_sync(describe_repository, session)
    return "\n".join(filter(None, (repository, describe_environment(session), _sandbox(session))))


def describe_repository(session: Session) -> str:
    if not (git_root(session.workspace) and (git := find_program("git", session.workspace))):
        return "Git: no repository."
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}

    def run(*words: str) -> list[str]:
        command = [git, "--no-optional-locks", "-c", "core.fsmonitor=false", *words]
        done = subprocess.run(
            command,
            cwd=session.workspace,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GIT_SECONDS,
            check=False,
        )
        return os.fsdecode(done.stdout).splitlines()

    with suppress(OSError, subprocess.TimeoutExpired, ValueError):
        # This runs outside the sandbox, where the repository's filters must not.
        filters = run("config", "--name-only", "--get-regexp", r"^filter\.")
        for number, key in enumerate(filters):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": ""}
        env |= {"GIT_CONFIG_COUNT": str(len(filters)), "GIT_NO_LAZY_FETCH": "1"}
        branch, *changes = run("status", "--porcelain", "--branch", "--ignore-submodules=dirty")
        listed = ", ".join(one_line(change, 60) for change in changes[:MAX_LISTED])
        more = f" and {len(changes) - MAX_LISTED} more" if changes[MAX_LISTED:] else ""
        return f"Git: branch {one_line(branch[3:], 100)}. Uncommitted: {listed or 'nothing'}{more}."
    return "Git: see `git status`."


def describe_environment(session: Session) -> str:
    conda = os.environ.get("CONDA_DEFAULT_ENV", "base")
    places = (
        f / name for f in (session.workspace, session.project_root) for name in (".venv", "venv")
    )
    own = next((place.name for place in places if (place / "pyvenv.cfg").exists()), "")
    python = os.environ.get("VIRTUAL_ENV") or (own if conda == "base" else f"conda's {conda}")
    modules = os.environ.get("LOADEDMODULES", "").replace(":", ", ")
    facts = [f"Python environment, active: {python}." if python else ""]
    facts += [f"Loaded modules: {one_line(modules, 200)}." if modules else ""]
    return " ".join(filter(None, facts))


def _sandbox(session: Session) -> str:
    safety = session.settings.sections.get(SandboxSettings)
    if not isinstance(safety, SandboxSettings) or safety.sandbox == "off":
        return "Sandbox: off."
    own = (
        []
        if session.authority.read_only and session.mode != "plan"
        else ["this folder", *map(str, session.added_folders)]
    )
    writable = ", ".join([*own, "/tmp"]) + " (but only /tmp in plan mode)" * (
        session.mode == "plan"
    )
    network = safety.network if session.authority.network else "off"
    return f"Sandbox: reads all but secrets; writes {writable}; network {network}."
