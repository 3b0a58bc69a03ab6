"""The doctor's rows on extensions and hooks. No extension's code runs for them."""

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.extensions.catalog import Entry, read_catalog
from clio_coder.builtin_plugins.extensions.hook_files import read_hook_files
from clio_coder.builtin_plugins.extensions.review import confinement_line
from clio_coder.builtin_plugins.extensions.setup import setup_of
from clio_coder.extension_host.environments import find_python
from clio_coder.extension_host.interpreters import find_node
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import Confinement


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    settings, workspace = request.settings, request.workspace
    catalog = await read_catalog(bus, settings, workspace)
    packages = [entry.package for entry in catalog.eligible if entry.package]
    detail = "none installed" if not catalog.entries else f"{len(packages)} eligible."
    if packages:
        detail += f" {await confinement_line(bus, settings, workspace)}"
    rows = [Finding("OK", "extensions", detail, dull=not catalog.entries)]
    rows += [Finding("FAIL", "extensions", problem) for problem in catalog.problems]
    rows += [Finding("WARN", f"extension {e.id}", e.problem) for e in catalog.entries if e.problem]
    for entry in catalog.eligible:
        try:
            await _check_can_start(bus, entry, Confinement(settings, workspace))
        except UserError as error:
            rows.append(Finding("FAIL", f"extension {entry.id}", str(error)))
    files = await read_hook_files(bus, settings, workspace, packages)
    rows += [Finding("WARN", "hooks", problem) for problem in files.problems]
    if count := len(files.enabled) + len(files.claudes):
        rows.append(Finding("OK", "hooks", f"{counted(count, 'hook')} from files"))
    return rows


async def _check_can_start(bus: Bus, entry: Entry, place: Confinement) -> None:
    assert entry.package
    manifest, setup = entry.package.manifest, setup_of(place.settings, entry)
    if setup.problem:
        raise UserError(setup.problem)
    if manifest.runtime and manifest.runtime.is_python:
        await find_python(bus, place, manifest, setup.environment)
    elif manifest.runtime:
        await find_node(bus, place, needs_types=manifest.runtime.needs_types)
