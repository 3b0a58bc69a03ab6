"""Checks packages, and describes them for whoever is to approve them and for `doctor`."""

import shlex
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.extensions.catalog import (
    CatalogEntry,
    InstallStore,
    approved_copies,
    check_entry,
    incompatibility,
    read_catalog,
    record_of,
)
from clio_coder.builtin_plugins.extensions.hooks.files import HookFiles, read_hook_files, summary
from clio_coder.builtin_plugins.extensions.user_data import user_config
from clio_coder.extension_host.interpreters import find_node, find_python
from clio_coder.extension_host.manifest_rules import covers_tool, failure_blocks, tick_ms
from clio_coder.extension_host.package import Package, read_source
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import (
    CommandTool,
    ExtensionManifest,
    HookEntry,
    Permissions,
    Runtime,
    ToolEntry,
)
from clio_coder.schemas.extensions import ReviewExtensions
from clio_coder.schemas.sandbox import Confinement, DescribeSandbox
from clio_coder.schemas.settings import LoadSettings, Settings

CONTENT = {
    "prompt": "your messages",
    "tool-args": "the arguments of tool calls",
    "tool-results": "the results of tool calls",
    "assistant-text": "the model's answers",
}
READ_ROOTS = {"workspace": "the workspace", ".": "the workspace", "home": "your home folder"}
HOOK_POWERS = {
    "before_tool": "refuse or annotate",
    "after_tool": "annotate the results of",
    "prompt_submit": "refuse your messages",
    "turn_start": "give the model notes as a turn starts",
    "turn_end": "send the model back to work",
}
NOTABLE_TIMEOUT_MS = 2000
CONTAINED_AS_SHELL = "with all that a shell command may do"


def powers(package: Package) -> list[str]:
    """Return one line for each thing that the package may do, so that two can be compared."""
    manifest, files = package.manifest, HookFiles([package])
    lines = list(_runtime_powers(package, manifest.runtime)) if manifest.runtime else []
    lines += [
        f"run its script {shlex.quote(tool.entrypoint)} as the tool {tool.name}, "
        + CONTAINED_AS_SHELL
        for tool in manifest.capabilities.tools
    ]
    lines += [f"hook: {summary(found.hook)}" for found in files.enabled]
    # A line break in a name must not be able to forge a line.
    return [one_line(line, len(line) + 1) for line in lines]


def new_powers(package: Package, earlier: Package) -> list[str]:
    """Return the lines of `powers` that go beyond those of an earlier version."""
    had, now, before = set(powers(earlier)), package.manifest.runtime, earlier.manifest.runtime
    if now and before:
        for hook, old in product(now.hooks, before.hooks):
            is_within = all(covers_tool(old.tools, tool) for tool in hook.tools or ["*"])
            if is_within and _hook_power(replace(hook, tools=old.tools), now) in had:
                had.add(_hook_power(hook, now))
        if before.permissions.net is True:
            had.update(_permitted(Permissions(net=now.permissions.net), False))
    return [line for line in powers(package) if line not in had]


def _runtime_powers(package: Package, runtime: Runtime) -> Iterator[str]:
    manifest = package.manifest
    yield from (f"see {CONTENT[label]}" for label in runtime.access)
    yield from _permitted(runtime.permissions, package.writes_workspace)
    yield from (f"get the secret {key}, once you set it" for key in runtime.secrets)
    yield from (_hook_power(hook, runtime) for hook in runtime.hooks)
    yield from (f"offer the model the tool {t.name} ({t.action_class})" for t in runtime.tools)
    yield from (f"put the tool {name} in every request" for name in runtime.promote)
    for command in runtime.commands:
        yield f"add /ext:{manifest.id}:{command.name}"
        if command.replaces:
            yield f"take over /{manifest.plugin}:{command.name}"
    yield from (f"hear of {name}" for name in runtime.event_names if name != "tick")
    yield from (f"watch {pattern}" for pattern in runtime.watch)
    if interval := tick_ms(runtime):
        yield f"run every {interval / 1000:g} s"
    yield from (f"use the {slot} slot" for slot in runtime.ui)
    yield from (f"open the workspace {w.id} ({', '.join(w.regions)})" for w in runtime.workspaces)
    if runtime.state.session:
        yield "keep state for a session"
    if runtime.state.store:
        yield "keep state between sessions"
    if runtime.services.embedding:
        yield "ask for embeddings"


def _permitted(permissions: Permissions, writes_workspace: bool) -> Iterator[str]:
    for root in permissions.fs.read:
        yield f"read {READ_ROOTS.get(root, root)}"
    for root in permissions.fs.write:
        if root == "workspace" and writes_workspace:
            yield "write anywhere in the workspace"
        else:
            yield "write its own folder" if root == "store" else f"write {root}/ in the workspace"
    if permissions.exec:
        yield "start programs"
    if isinstance(permissions.net, tuple):
        yield from (f"connect to {host}" for host in permissions.net)
    elif permissions.net:
        yield "go online"


def _hook_power(hook: HookEntry, runtime: Runtime) -> str:
    text = HOOK_POWERS[hook.on]
    if hook.on == "before_tool" and "tool-args" in runtime.access:
        text = f"rewrite, {text}"
    if hook.on == "prompt_submit" and "prompt" in runtime.access:
        text = f"rewrite or {text}"
    if hook.on.endswith("_tool"):
        text += f" calls to {', '.join(hook.tools)}" if hook.tools else " all tool calls"
    if hook.on in ("before_tool", "prompt_submit"):
        fails_closed = failure_blocks(hook, is_late=True) and failure_blocks(hook, is_late=False)
        text += f" (while it is down they {'are refused' if fails_closed else 'may pass'})"
    if hook.timeout_ms > NOTABLE_TIMEOUT_MS:
        text += f", taking up to {hook.timeout_ms / 1000:g} s"
    return text


def review(package: Package, earlier: Package | None = None) -> str:
    manifest, record, lines = package.manifest, record_of(package), powers(package)
    new = new_powers(package, earlier) if earlier else []
    text = [
        one_line(f"{manifest.id} {manifest.version}: {manifest.description}", 400),
        "It may:" if lines else "It asks for nothing.",
        *(f"  {'+' if line in new else '-'} {line}" for line in lines),
        *_limits(manifest),
    ]
    if libraries := ", ".join(package.libraries):
        text.append(one_line(f"It needs these libraries: {libraries}.", 999))
    if earlier:
        new += [f"need {name}" for name in package.libraries if name not in earlier.libraries]
        since = f"since {one_line(earlier.manifest.version, 40)}"
        text.append(f"New {since}: {'; '.join(new)}." if new else f"Nothing is new {since}.")
    text += [f"Envelope digest: {record.envelope_digest}", f"Files digest: {record.content_digest}"]
    return "\n".join(text)


def _limits(manifest: ExtensionManifest) -> list[str]:
    if manifest.runtime is None:
        return []
    permissions = manifest.runtime.permissions
    asked = {
        "read your files": permissions.fs.read or permissions.fs.write,
        "start programs": permissions.exec,
        "go online": permissions.net,
    }
    denied = [power for power, is_asked in asked.items() if not is_asked]
    return [f"In the sandbox it may not: {', '.join(denied)}."] if denied else []


async def review_project(bus: Bus, request: ReviewExtensions) -> str:
    folder = request.state_file.parent
    root = folder.parent.parent
    settings = await bus.request(LoadSettings(root))
    reviews = _review_store(folder, approved_copies(settings, folder))
    return f"{reviews}\n{await sandbox_summary(bus, settings, root)}"


def _review_store(folder: Path, approved: InstallStore) -> str:
    store, records = InstallStore(folder), approved.state().installed
    try:
        installed = store.state().installed
    except UserError as error:
        return str(error)
    reviews = []
    for name, record in installed.items():
        entry = check_entry(CatalogEntry(name, "project", "untrusted"), store, record)
        if entry.package and not entry.problem:
            old = check_entry(entry, approved, records[name]) if name in records else None
            earlier = old.package if old and old.state != "invalid" else None
            lead = [f"{name} is new to this project."] if records and not old else []
            lines = [*lead, review(entry.package, earlier), *entry.package.warnings]
            reviews.append("\n".join(lines))
        else:
            # Files that match the record could arrive later, and would then load unreviewed.
            reviews.append(f"{name} can't be reviewed, so don't approve this. {entry.problem}")
    reviews += [f"{name} is gone, and will stop running." for name in records.keys() - installed]
    return "\n\n".join(reviews)


async def sandbox_summary(bus: Bus, settings: Settings, workspace: Path) -> str:
    found = await bus.request(DescribeSandbox(Confinement(settings, workspace)))
    if found.refuses:
        return f"Extensions can't run: a sandbox is required. {found.problem}"
    if found.backend is None:
        return f"No sandbox: extensions run with all your permissions. {found.problem}".strip()
    return f"Extensions run in the sandbox ({found.backend}). {found.problem}".strip()


def read_checked(path: Path) -> Package:
    package = read_source(path.absolute())
    manifest = package.manifest
    if problem := incompatibility(manifest):
        raise UserError(f"{manifest.id} can't run here. {problem}")
    for tool in manifest.all_tools:
        _check_schema(tool)
    return replace(package, warnings=(*package.warnings, *HookFiles([package]).problems))


def _check_schema(tool: ToolEntry | CommandTool) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(tool.input_schema)
    except SchemaError as error:
        where = f"The inputSchema of {tool.name} is wrong at {error.json_path}"
        raise UserError(f"{where}: {error.message[:300]}.") from None


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    """Return the doctor's rows on extensions and hooks. No extension's code runs for them."""
    settings, workspace = request.settings, request.workspace
    catalog = await read_catalog(bus, settings, workspace)
    packages = [entry.package for entry in catalog.eligible if entry.package]
    detail = "none installed" if not catalog.entries else f"{len(packages)} eligible."
    if packages:
        detail += f" {await sandbox_summary(bus, settings, workspace)}"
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
    if count := len(files.enabled) + len(files.claude_hooks):
        rows.append(Finding("OK", "hooks", f"{counted(count, 'hook')} from files"))
    return rows


async def _check_can_start(bus: Bus, entry: CatalogEntry, confinement: Confinement) -> None:
    assert entry.package
    manifest, config = entry.package.manifest, user_config(confinement.settings, entry)
    if config.problem:
        raise UserError(config.problem)
    if manifest.runtime and manifest.runtime.is_python:
        await find_python(bus, confinement, manifest, config.environment)
    elif manifest.runtime:
        await find_node(bus, confinement, needs_types=manifest.runtime.needs_types)
