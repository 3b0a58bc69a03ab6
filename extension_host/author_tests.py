"""Runs a package's own tests, which can reach nothing but a copy of it and a scratch folder."""

import re
from pathlib import Path

import msgspec

from clio_coder.extension_host.interpreters import (
    SYSTEM_PATH,
    find_node,
    find_python,
    import_roots,
    program_folders,
    python,
    python_argv,
)
from clio_coder.extension_host.launch import PrivateCopy
from clio_coder.extension_host.package import Package
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Confinement, RunToEnd, Spawn

TEST_SECONDS = 600
_PYTHON_TEST = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_NODE_TEST = re.compile(r"(?!(.*/)?node_modules/).*\.test\.(ts|mts|mjs)")


async def run_author_tests(
    bus: Bus, package: Package, confinement: Confinement, environment: Path | None
) -> tuple[bool, str]:
    """Return whether they passed, and what they printed."""
    files = [node.path for node in package.nodes if node.kind == "file"]
    runtime, node_tests = package.manifest.runtime, list(filter(_NODE_TEST.fullmatch, files))
    is_python = runtime.is_python if runtime else not node_tests
    if not (any(map(_PYTHON_TEST.fullmatch, files)) if is_python else node_tests):
        wanted = "test_*.py" if is_python else "*.test.ts"
        raise UserError(f"{package.folder} has no tests. Add a file named {wanted}.")
    copy = PrivateCopy(package, confinement.settings.directories.cache)
    try:
        scratch, folders = copy.folder / "scratch", python().folders
        scratch.mkdir()
        path: list[Path] = []
        if runtime and runtime.permissions.exec:
            path, readable = program_folders(confinement, has_secrets=False)
            folders += tuple(readable)
        if is_python:
            interpreter = await find_python(bus, confinement, package.manifest, environment)
            folders += interpreter.folders
            path = [interpreter.program.parent, *path] if interpreter.is_users else path
            argv = python_argv("pytest", interpreter, (_link_pytest(copy.folder / "libraries"),))
            argv += ("-q", "-p", "no:cacheprovider", "--rootdir=.", "--confcutdir=.", "--tb=short")
        else:
            needs_types = any(not path.endswith(".mjs") for path in node_tests)
            node = await find_node(bus, confinement, needs_types=needs_types)
            folders += node.folders
            tests = (f"./{path}" for path in node_tests)
            argv = (str(node.program), "--no-warnings", "--test", "--test-reporter=spec", *tests)
        sandbox = Confinement(
            confinement.settings,
            confinement.workspace,
            network=False,
            also_writable=(scratch,),
            only_readable=(*folders, copy.folder),
        )
        spawn = Spawn(sandbox, argv, copy.package, _environment(scratch, path))
        done = await bus.request(RunToEnd(spawn, TEST_SECONDS))
    finally:
        copy.remove()
    output = (done.stdout + done.stderr).decode(errors="replace")
    if done.exit_code is None:
        output += f"\nStopped: the tests printed too much, or ran for {TEST_SECONDS} s."
    return done.exit_code == 0, output.replace(str(copy.package), str(package.folder))


def _link_pytest(folder: Path) -> str:
    """Return a folder with pytest alone, for an environment that has none."""
    folder.mkdir()
    for name in ("pytest", "_pytest", "py.py", "pluggy", "iniconfig", "packaging", "pygments"):
        (folder / name).symlink_to(Path(import_roots()[-1], name))
    return str(folder)


def _environment(scratch: Path, path: list[Path]) -> dict[str, str]:
    checker = python_argv("clio_coder.extension_host.manifest_checker")
    return {
        "PATH": ":".join([*map(str, path), SYSTEM_PATH]),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "LANG": "C.UTF-8",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "CLIO_CODER_MANIFEST_CHECKER": msgspec.json.encode(checker).decode(),
    }
