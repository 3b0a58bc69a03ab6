"""`extensions install`: shows what a package asks for, and records the user's approval."""

from typing import Annotated

from typer import Option

from clio_coder.builtin_plugins.common.console import confirm, is_interactive, remark, say, say_json
from clio_coder.builtin_plugins.extensions import options
from clio_coder.builtin_plugins.extensions.catalog import TRUST_COMMAND
from clio_coder.builtin_plugins.extensions.checking import read_checked
from clio_coder.builtin_plugins.extensions.review import confinement_line, powers, review
from clio_coder.builtin_plugins.extensions.shelf import record_of
from clio_coder.extension_host.package import Package, read_source
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError


async def install(
    bus: Bus,
    path: options.Folder,
    user: options.User = False,
    project: options.Project = False,
    force: Annotated[bool, Option("--force", help="Replace an installed copy.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Don't ask.")] = False,
    digest: Annotated[
        str | None, Option(help="Install only if its files or envelope have this digest.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Show what a package may do, and install it. None of its code runs."""
    scope = options.chosen_scope(user, project) or "user"
    package, here = read_checked(path), await options.look_around(bus)
    name, record, shelf = package.manifest.id, record_of(package), here.shelf_to_change(scope)
    digests = record.content_digest, record.envelope_digest
    if digest is not None and digest.strip().lower().removeprefix("sha256:") not in digests:
        raise UserError(
            f"Did not install {name}: it doesn't have the digest that you gave. Its files have "
            f"{digests[0]} and its envelope {digests[1]}."
        )
    old = next((e for e in here.catalog.entries if (e.id, e.scope) == (name, scope)), None)
    # A copy whose files changed is no measure of what was approved.
    earlier = old.package if old and old.state != "invalid" else None
    show = remark if json else say
    for warning in package.warnings:
        remark(warning)
    show(review(package, earlier))
    show(await confinement_line(bus, here.settings, here.workspace))
    is_upgrade = bool(old and old.record)
    if is_interactive() and not yes:
        if not await confirm(f"{'Replace' if is_upgrade else 'Install'} {name}?"):
            raise UserError(f"Did not install {name}. Nothing changed.")
    elif is_upgrade and not force:
        raise UserError(f"{name} is installed already, and is unchanged. To replace it: --force")
    _check_unchanged(package)
    shelf.install(package)
    folder = shelf.folder / name
    if json:
        found = {"contentDigest": digests[0], "envelopeDigest": digests[1]}
        say_json(
            {"id": name, "scope": scope, "path": folder, "envelope": package.envelope, **found}
        )
    else:
        say(f"Installed {name} in {folder}. A session that is open needs /reload extensions.")
    if scope == "project" and (await options.look_around(bus)).catalog.trust.verdict != "trusted":
        show(f"It loads once you trust it: {TRUST_COMMAND}")


def _check_unchanged(reviewed: Package) -> None:
    now = read_source(reviewed.folder)
    if now.nodes != reviewed.nodes:
        more = [line for line in powers(now) if line not in powers(reviewed)]
        asks = f"It now also asks to {'; '.join(more)}. " if more else ""
        raise UserError(
            f"Did not install {reviewed.manifest.id}: it changed after you reviewed it. {asks}"
            f"To review it again: clio-coder extensions install {reviewed.folder}"
        )
