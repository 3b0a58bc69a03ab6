"""Writes and installs small extensions."""

import json
import os
import shutil
import subprocess
import textwrap
from pathlib import Path

from clio_coder.builtin_plugins.extensions.catalog import InstallStore
from clio_coder.extension_host.package import read_source
from harness.command import need

PYTHON_HEAD = "import os, time\nfrom clio_coder.sdk import *\nextension = Extension()\n"
GUARD = {"hooks": [{"on": "before_tool", "tools": ["write", "edit"], "timeoutMs": 2000}]}
RAW_GUARD = """
@extension.before_tool
def guard(call, ctx):
    if call.target.is_under("raw"):
        return BlockTool("raw/ holds the instrument's output.")
"""


def commands(*names):
    return [{"name": name, "description": name} for name in names]


def write_package(clio, code="", name="lab", entrypoint="main.py", files=None, top=None, **runtime):
    folder = clio.root / "sources" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    manifest = {"id": name, "version": "1.0.0", "description": "A test.", **(top or {})}
    files = dict(files or {})
    if entrypoint:
        manifest["runtime"] = {"api": 2, "entrypoint": entrypoint, **runtime}
        files[entrypoint] = PYTHON_HEAD * entrypoint.endswith(".py") + textwrap.dedent(code)
    for path, text in {"clio-coder-extension.yaml": json.dumps(manifest), **files}.items():
        (folder / path).write_text(text)
    return folder


def install(clio, code="", project=False, **options):
    """Install a package as `extensions install` does, without the cost of starting the command."""
    package = read_source(write_package(clio, code, **options))
    store = InstallStore(
        (clio.workspace / ".clio-coder" if project else clio.config) / "extensions"
    )
    store.install(package)
    return store.folder / package.manifest.id


def need_node(types=False):
    check = "process.exit(process.features.typescript ? 0 : 1)" if types else "0"
    program = shutil.which("node")
    works = program and subprocess.run([program, "-e", check], check=False).returncode == 0
    need(works, "Node 22.18 or later" if types else "Node")


def running_extensions(clio):
    """Return the ids of the processes that run from this user's private copies."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if str(clio.cache / "extension-runs") in os.readlink(process / "cwd"):
                found.append(int(process.name))
        except OSError:
            continue
    return found
