"""The commands for writing an extension: `init`, `validate` and `test`."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import clio_coder
from clio_coder.builtin_plugins.common.console import AsJson, remark, say, say_json
from clio_coder.builtin_plugins.extensions import cli
from clio_coder.builtin_plugins.extensions.catalog import DRAFTS_FOLDER, record_of
from clio_coder.builtin_plugins.extensions.review import read_checked, review, sandbox_summary
from clio_coder.builtin_plugins.extensions.user_data import environment_of
from clio_coder.extension_host.author_tests import run_author_tests
from clio_coder.extension_host.package import Package, parse_package
from clio_coder.extension_host.supervisor import Supervisor, UserConfig
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.extension_manifest import ID_PATTERN
from clio_coder.schemas.plugins import TreeNode
from clio_coder.schemas.reader import FileError
from clio_coder.schemas.reader.tree import BY_PRODUCTS, write_tree
from clio_coder.schemas.sandbox import Confinement, DescribeSandbox
from clio_coder.schemas.settings import LoadSettings

PLACEHOLDER = b"my-extension"


async def init(
    bus: Bus,
    name: Annotated[str, Argument(metavar="ID", help="Such as lab-guard.")],
    template: Annotated[
        Literal["status", "hook", "panel", "tool", "workspace"], Option(help="What to start from.")
    ] = "status",
    language: Annotated[Literal["python", "typescript"], Option()] = "python",
    folder: Annotated[
        Path | None, Option("--dir", help="The package's folder. It must be new or empty.")
    ] = None,
) -> None:
    """Write a manifest, an entrypoint and a passing test, in .clio-coder/dev/extensions/ID."""
    if not re.fullmatch(ID_PATTERN, name) or len(name) > 80:
        raise UsageError(
            f"{name!r} can't be an id. Use 2 to 80 lower-case letters, digits, dots, dashes and "
            "underscores, with a letter or digit at each end."
        )
    folder = folder or DRAFTS_FOLDER / name
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"Wrote nothing: {folder} is not empty. Choose another --dir.")
    nodes = _template(template, language, name)
    try:
        parse_package(folder, nodes)
    except FileError as error:
        raise UsageError(f"{name!r} can't be the id here: {error.problem}.") from None
    folder.mkdir(parents=True, exist_ok=True)
    write_tree(nodes[1:], folder)
    say(f"Wrote the {template} template to {folder}. Next:")
    for step in ("validate", "test", "install"):
        say(f"  clio-coder extensions {step} {shlex.quote(str(folder))}")


def _template(template: str, language: str, name: str) -> tuple[TreeNode, ...]:
    templates = Path(clio_coder.__path__[0], "templates").resolve()
    root, nodes = templates / language / template, [TreeNode("directory", "")]
    # Installers make hard links, which a package may not have, so this is no `read_tree`.
    for top in (templates / language / "common", root):
        for path in sorted(top.rglob("*")):
            relative = path.relative_to(top)
            if not BY_PRODUCTS.isdisjoint(relative.parts):
                continue
            if path.is_dir():
                nodes.append(TreeNode("directory", str(relative)))
            else:
                # Quoted, an id such as 1.0 or null stays text.
                data = path.read_bytes().replace(b"id: " + PLACEHOLDER, b'id: "%s"' % PLACEHOLDER)
                data = data.replace(PLACEHOLDER, name.encode())
                nodes.append(TreeNode("file", str(relative), data))
    return tuple(dict.fromkeys(nodes))


async def validate(
    bus: Bus, path: cli.Folder, python: cli.Python = None, json: AsJson = False
) -> int:
    """Check a package and show what it may do. Its code is started, but only in a sandbox."""
    report: dict[str, Any] = {"path": path.absolute(), "envelope": None, "envelopeDigest": None}
    errors, warnings, status = [], [], "skipped"
    try:
        package = read_checked(path)
        record, warnings = record_of(package), list(package.warnings)
        report |= {"envelope": package.envelope, "envelopeDigest": record.envelope_digest}
        report["contentDigest"] = record.content_digest
        if not json:
            say(review(package))
        status = "failed"
        status = await _try_to_start(bus, package, python, warnings)
    except UserError as error:
        errors.append(str(error))
    if json:
        found = [*(("error", text) for text in errors), *(("warning", text) for text in warnings)]
        report["diagnostics"] = [
            {"type": t, "message": m, "path": report["path"]} for t, m in found
        ]
        say_json({"valid": not errors, **report, "registration": {"status": status}})
        return 1 if errors else 0
    for warning in warnings:
        remark(warning)
    if errors:
        raise UserError(errors[0])
    if status == "ok":
        say("Valid. Its code registers what it declares.")
    else:
        say("Its manifest is valid.")
    return 0


async def _try_to_start(
    bus: Bus, package: Package, python: Path | None, warnings: list[str]
) -> str:
    if package.manifest.runtime is None:
        return "skipped"
    settings = await bus.request(LoadSettings(Path.cwd()))
    confinement = Confinement(settings, Path.cwd())
    if (await bus.request(DescribeSandbox(confinement))).backend is None:
        reason = await sandbox_summary(bus, settings, Path.cwd())
        warnings.append(f"Its code was not started. {reason}")
        return "skipped"
    config = UserConfig(environment=python or environment_of(settings, package.manifest.id))
    supervisor = Supervisor(bus, package, settings.directories, config, is_trial=True)
    try:
        await supervisor.start(confinement)
    except UserError as error:
        raise UserError(f"{package.manifest.id} did not start. {error}") from None
    finally:
        await supervisor.close("exit")
        cli.show_log(supervisor.log)
    return "ok"


async def run_tests(bus: Bus, path: cli.Folder, python: cli.Python = None) -> int:
    """Run a package's tests on a copy of it, in the sandbox: pytest, or node --test."""
    package = read_checked(path)
    confinement = Confinement(await bus.request(LoadSettings(Path.cwd())), Path.cwd())
    if (await bus.request(DescribeSandbox(confinement))).backend is None:
        remark(await sandbox_summary(bus, confinement.settings, confinement.workspace))
    python = python or environment_of(confinement.settings, package.manifest.id)
    passed, output = await run_author_tests(bus, package, confinement, python)
    say(output.rstrip())
    return 0 if passed else 1
