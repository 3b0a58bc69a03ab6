"""`extensions install` and `update`: show what a package asks for, and record the approval."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace
from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import confirm, is_interactive, remark, say, say_json
from clio_coder.builtin_plugins.common.paths import portable
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.builtin_plugins.extensions import options
from clio_coder.builtin_plugins.extensions.catalog import TRUST_COMMAND, Entry, Scope
from clio_coder.builtin_plugins.extensions.checking import read_checked
from clio_coder.builtin_plugins.extensions.configuring import set_environment
from clio_coder.builtin_plugins.extensions.options import Here
from clio_coder.builtin_plugins.extensions.remote import GitSource, fetch, is_address
from clio_coder.builtin_plugins.extensions.review import confinement_line, new_powers, review
from clio_coder.builtin_plugins.extensions.setup import environment_of, forget_secrets, setup_of
from clio_coder.builtin_plugins.extensions.shelf import record_of
from clio_coder.extension_host.environments import find_python, python_in
from clio_coder.extension_host.package import Package, read_source
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sandbox import Confinement

MAX_LISTED_FILES = 30
Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask.")]
Ref = Annotated[str, Option(help="A branch, tag or commit of the git repository.")]


async def install(
    bus: Bus,
    path: Annotated[str, Argument(help="The package's folder, or a git address.")],
    user: options.User = False,
    project: options.Project = False,
    ref: Ref = "",
    subdir: Annotated[str, Option(help="The package's folder in the git repository.")] = "",
    python: options.Python = None,
    force: Annotated[bool, Option("--force", help="Replace an installed copy.")] = False,
    yes: Yes = False,
    digest: Annotated[
        str | None, Option(help="Install only if its files or envelope have this digest.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Show what a package may do, and install it. None of its code runs."""
    scope, here = options.chosen_scope(user, project) or "user", await options.look_around(bus)
    python = python and python_in(python)
    source: GitSource | None = None
    if is_address(path) or ref or (Path(path, "objects").is_dir() and Path(path, "HEAD").exists()):
        address = path if is_address(path) else Path(path).absolute().as_uri()
        package, source, _ = await fetch(GitSource(address, ref, subdir))
    else:
        package = read_checked(Path(path, subdir))
    name, record = package.manifest.id, record_of(package)
    digests = record.content_digest, record.envelope_digest
    if digest is not None and digest.strip().lower().removeprefix("sha256:") not in digests:
        raise UserError(
            f"Did not install {name}: it doesn't have the digest that you gave. Its files have "
            f"{digests[0]} and its envelope {digests[1]}."
        )
    old = next((e for e in here.catalog.entries if (e.id, e.scope) == (name, scope)), None)
    await _show_review(bus, here, package, old, source, json)
    if is_interactive() and not yes:
        if not await confirm(f"{'Replace' if old and old.record else 'Install'} {name}?"):
            raise UserError(f"Did not install {name}. Nothing changed.")
    elif old and old.record and not force:
        raise UserError(_already_there(old, package))
    folder = _put(here, scope, package, source)
    is_other = old and old.record and _origin(old.record.source) != (source and source.url)
    if old and is_other and forget_secrets(here.settings, old):
        remark(f"This {name} is from another source, so the secrets of the last were deleted.")
    if json:
        found = {"contentDigest": digests[0], "envelopeDigest": digests[1]}
        say_json(
            {"id": name, "scope": scope, "path": folder, "envelope": package.envelope, **found}
        )
    else:
        say(f"Installed {name} in {folder}. A session that is open needs /reload extensions.")
    if python:
        await set_environment(bus, here, package.manifest, python)
    await _say_what_is_left(bus, scope, package, json, has_checked_python=bool(python))


async def update(
    bus: Bus,
    name: Annotated[str | None, Argument(metavar="[ID]", help="With none, all.")] = None,
    user: options.User = False,
    project: options.Project = False,
    ref: Ref = "",
    yes: Yes = False,
) -> int:
    """Fetch an extension again, show what changed and what it newly asks for, and replace it."""
    scope, here = options.chosen_scope(user, project), await options.look_around(bus)
    if ref and not name:
        raise UsageError("With --ref, name the extension.")
    # A clone's records name addresses that the user has yet to see.
    listed = (
        e for e in here.catalog.entries if scope in (None, e.scope) and e.state != "untrusted"
    )
    entries = here.copies(name, scope)[-1:] if name else list(listed)
    failures = 0
    for entry in entries:
        try:
            await _update(bus, here, entry, ref, yes)
        except UserError as error:
            remark(f"Did not update {entry.id}. {error}")
            failures += 1
    if not entries:
        say("No extension is installed.")
    return int(bool(failures))


async def _update(bus: Bus, here: Here, old: Entry, ref: str, yes: bool) -> None:
    recorded, source, commits = old.record and old.record.source, None, list[str]()
    if isinstance(recorded, dict) and isinstance(recorded.get("url"), str):
        known = GitSource(*(str(recorded.get(key, "")) for key in GitSource.__struct_fields__))
        package, source, commits = await fetch(replace(known, ref=ref or known.ref))
    elif isinstance(recorded, str) and not ref:
        package = read_checked(here.settings.project_root / recorded)
    else:
        raise UserError(
            "It did not come from git or a known folder. Install it again with --force."
        )
    if package.manifest.id != old.id:
        raise UserError(f"Its source now holds {package.manifest.id}. Install that instead.")
    if old.package and package.nodes == old.package.nodes and not (ref or old.problem):
        say(
            f"{old.id} {one_line(package.manifest.version, 40)} is up to date"
            + (f" at {source.ref}." if source and source.ref else ".")
        )
        return
    await _show_review(bus, here, package, old, source, json=False)
    changes = list(_changed_files(old.package, package)) if old.package else []
    for title, lines in (("Commits", commits), ("Files", changes[:MAX_LISTED_FILES])):
        if lines:
            say("\n".join([f"{title}:", *(f"  {one_line(line)}" for line in lines)]))
    if changes[MAX_LISTED_FILES:]:
        say(f"  and {len(changes) - MAX_LISTED_FILES} more")
    if old.package and _libraries(package) - _libraries(old.package):
        environment = environment_of(here.settings, old.id)
        place = Confinement(here.settings, here.workspace)
        await find_python(bus, place, package.manifest, environment)  # Or the old one stays.
    if not (yes or (is_interactive() and await confirm(f"Update {old.id}?"))):
        raise UserError("Nothing changed. To update it without a question: --yes")
    _put(here, old.scope, package, source, is_enabled=old.is_enabled)
    say(f"Updated {old.id}. A session that is open needs /reload extensions.")
    await _say_what_is_left(bus, old.scope, package, json=False, has_checked_python=False)


def _libraries(package: Package) -> set[str]:
    return set(package.manifest.runtime.requires if package.manifest.runtime else ())


def _origin(recorded: object) -> object:
    """Every folder on this computer counts as one source: the user."""
    return recorded.get("url") if isinstance(recorded, dict) else None


def _changed_files(old: Package, new: Package) -> Iterator[str]:
    before, after = ({n.path: n for n in p.nodes if n.kind != "directory"} for p in (old, new))
    for path in sorted(before | after):
        if before.get(path) != after.get(path):
            how = "added" if path not in before else "changed" if path in after else "removed"
            yield f"{how} {path}"


def _already_there(old: Entry, package: Package) -> str:
    if old.package and old.package.nodes == package.nodes:
        return f"{old.id} is installed already, with these very files. To do it again: --force"
    versions = [one_line(p.manifest.version, 40) if p else "?" for p in (old.package, package)]
    return f"{old.id} {versions[0]} is installed. To replace it with this {versions[1]}: --force"


async def _show_review(
    bus: Bus, here: Here, package: Package, old: Entry | None, source: GitSource | None, json: bool
) -> None:
    show = remark if json else say
    for warning in package.warnings:
        remark(warning)
    # A copy whose files changed is no measure of what was approved.
    show(review(package, old.package if old and old.state != "invalid" else None))
    if source:
        show(f"From {one_line(source.url)} at commit {source.commit}")
    show(await confinement_line(bus, here.settings, here.workspace))


def _put(
    here: Here, scope: Scope, package: Package, source: GitSource | None, *, is_enabled: bool = True
) -> Path:
    recorded: Any = msgspec.to_builtins(source)
    if source is None:
        _check_unchanged(package)
        is_shared, root = scope == "project", here.settings.project_root
        named = portable(package.folder, root) if is_shared else str(package.folder)
        recorded = named and encodable(named)
    shelf = here.shelf_to_change(scope)
    shelf.install(package, recorded, is_enabled=is_enabled)
    return shelf.folder / package.manifest.id


async def _say_what_is_left(
    bus: Bus, scope: Scope, package: Package, json: bool, has_checked_python: bool
) -> None:
    here, manifest = await options.look_around(bus), package.manifest
    if scope == "project" and here.catalog.trust.verdict != "trusted":
        (remark if json else say)(f"It loads once you trust it: {TRUST_COMMAND}")
    setup = setup_of(here.settings, Entry(manifest.id, scope, "", package=package))
    if setup.problem:
        remark(setup.problem)
    try:
        if not has_checked_python:
            await find_python(
                bus, Confinement(here.settings, here.workspace), manifest, setup.environment
            )
    except UserError as error:
        remark(str(error))


def _check_unchanged(reviewed: Package) -> None:
    now = read_source(reviewed.folder)
    if now.nodes != reviewed.nodes:
        more = new_powers(now, reviewed)
        asks = f"It now also asks to {'; '.join(more)}. " if more else ""
        raise UserError(
            f"Did not install {reviewed.manifest.id}: it changed after you reviewed it. {asks}"
            f"To review it again: clio-coder extensions install {reviewed.folder}"
        )
