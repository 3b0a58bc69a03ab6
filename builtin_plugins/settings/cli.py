"""The commands `paths`, `config` and `version`, and the rows of `doctor`."""

import os
import shutil
import stat
import textwrap
from pathlib import Path
from typing import Annotated

import trio
from typer import Argument, Option

from clio_coder import __version__
from clio_coder.builtin_plugins.common.console import AsJson, say, say_json, say_table
from clio_coder.builtin_plugins.common.fs import git_root
from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.settings.layers import (
    UNUSED,
    Catalog,
    catalog_of,
    explain,
    find_directories,
    settings_file,
)
from clio_coder.builtin_plugins.settings.panels import format_value, list_rows
from clio_coder.builtin_plugins.settings.trust import (
    CONSEQUENCES,
    Excerpt,
    Review,
    parse_surface,
    review_all,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.settings import GrantTrust, LoadSettings

LOW_DISK_BYTES = 200 * 10**6


async def version(bus: Bus) -> None:
    """Show the version."""
    say(f"clio-coder {__version__}")


async def unsupported(bus: Bus, arguments: list[str]) -> None:
    raise UsageError(
        f"`{arguments[0]}` is a command of the TypeScript Clio Coder, and is unsupported here. "
        "Nothing was done. See: clio-coder --help"
    )


async def paths(bus: Bus, as_json: AsJson = False) -> None:
    """Show where settings, data, state and caches are kept."""
    directories = find_directories()
    if as_json:
        say_json(directories)
        return
    for role in directories.__struct_fields__:
        path = getattr(directories, role)
        say(f"{role:8} {path}{'' if path.exists() else '  (absent)'}")


async def inspect(bus: Bus, as_json: AsJson = False) -> None:
    """Show each setting with its value and origin, and the keys that are ignored."""
    settings, catalog = await bus.request(LoadSettings(Path.cwd())), catalog_of(bus)
    rows = list_rows(settings, catalog)
    ignored = [explain(key, catalog) for key in settings.ignored]
    file = settings_file(settings.directories)
    if as_json:
        say_json({"file": file, "settings": rows, "ignored": ignored, "notices": settings.notices})
        return
    say(f"Your settings: {file}{'' if file.exists() else '  (absent)'}\n")
    say_table([("KEY", "FROM", "VALUE"), *((r.key, r.origin, format_value(r.value)) for r in rows)])
    for source in dict.fromkeys(key.file for key in ignored):
        say(f"\nIgnored in {source}:")
        say_table((key.key, key.why) for key in ignored if key.file == source)
    for notice in settings.notices:
        say(f"\n{notice}")


async def trust(
    bus: Bus,
    surface: Annotated[
        str | None, Argument(help="settings, hooks, safety, extensions or plugins.")
    ] = None,
    digest: Annotated[
        str | None, Option("--hash", metavar="SHA256", help="Approve the files with this digest.")
    ] = None,
    revoke: Annotated[bool, Option("--revoke", help="Withdraw the approval.")] = False,
    as_json: AsJson = False,
) -> None:
    """Review a project's own configuration, which is ignored until you approve it.

    A review changes nothing, and ends with the command that approves. With no surface, list all.
    """
    if (digest is not None) + revoke + as_json > 1:
        raise UsageError("Give only one of --json, --hash and --revoke.")
    workspace = Path.cwd()
    root = git_root(workspace) or workspace
    if surface is None:
        if digest is not None or revoke:
            raise UsageError("Name the surface, as in: clio-coder config trust settings")
        _list_surfaces(review_all(root, workspace), as_json)
        return
    review = Review(root, parse_surface(surface), workspace)
    if digest is not None:
        await bus.request(GrantTrust(root, review.surface, digest, workspace))
        say(f"Trusted the {surface} of {root}. A change needs a new approval.")
    elif revoke:
        review.revoke()
        say(f"No longer trusting the {surface} of {root}.")
    elif as_json:
        say_json(_summary(review) | {"contents": await review.excerpts(bus)})
    else:
        _show_review(review, await review.excerpts(bus))


def _summary(review: Review) -> dict[str, object]:
    return {
        "surface": review.surface,
        "workspaceRoot": review.root,
        "verdict": review.trust.verdict,
        "digest": review.digest,
        "files": review.paths,
    }


def _list_surfaces(reviews: list[Review], as_json: bool) -> None:
    if as_json:
        say_json([_summary(review) for review in reviews])
    else:
        say_table((r.surface, r.trust.verdict, r.file_names) for r in reviews)


def _show_review(review: Review, excerpts: list[Excerpt]) -> None:
    if not review.paths:
        say(f"{review.root} has no project {review.surface}, so there is nothing to trust.")
        return
    say(f"Project {review.surface} of {review.root}: {review.trust.verdict}")
    for excerpt in excerpts:
        # The margin keeps a file from passing its lines off as ours.
        say(f"\n{excerpt.name}\n" + textwrap.indent(excerpt.text.rstrip(), "  | ", lambda _: True))
    say(f"\n{textwrap.fill(CONSEQUENCES[review.surface], 80)}\nDigest: {review.digest}")
    command = f"clio-coder config trust {review.surface}"
    if review.trust.verdict == "trusted":
        say(f"To withdraw your approval: {command} --revoke")
    else:
        say(f"To approve: {command} --hash {review.digest}")


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    return await trio.to_thread.run_sync(
        _findings, request, catalog_of(bus), abandon_on_cancel=True
    )


def _findings(request: Diagnose, catalog: Catalog) -> list[Finding]:
    settings, directories = request.settings, request.settings.directories
    findings = [
        _check_folder(f"{role} folder", getattr(directories, role), request.fix)
        for role in directories.__struct_fields__
    ]
    ignored = [explain(key, catalog) for key in settings.ignored]
    if unused := [key.key for key in ignored if key.why == UNUSED]:
        detail = f"nothing acts on {counted(len(unused), 'key')}: {', '.join(unused)}"
        findings.append(Finding("INFO", "ignored settings", detail))
    findings += [
        Finding("WARN", "ignored setting", f"{key.key} in {key.file}: {key.why}")
        for key in ignored
        if key.why != UNUSED
    ]
    reviews = review_all(settings.project_root, request.workspace)
    return findings + [_check_trust(review) for review in reviews if review.paths]


def _check_folder(name: str, path: Path, fix: bool) -> Finding:
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        return Finding("FAIL", name, f"{nearest} is not a folder. Move it away.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        return Finding("FAIL", name, f"{nearest} is not writable. Check its owner and mode.")
    if nearest != path and fix:
        path.mkdir(0o700, parents=True)
        return Finding("OK", name, f"made {path}")
    if nearest == path and (mode := stat.S_IMODE(path.stat().st_mode)) & stat.S_IWOTH:
        if not fix:
            return Finding("WARN", name, f"any user can write {path}. Run: clio-coder doctor --fix")
        path.chmod(mode & ~stat.S_IWOTH)
        return Finding("OK", name, f"other users can no longer write {path}")
    if (free := shutil.disk_usage(nearest).free) < LOW_DISK_BYTES:
        detail = f"{path} has only {free // 10**6} MB free. Free some space."
        return Finding("WARN" if free else "FAIL", name, detail)
    made = "" if nearest == path else ", made when first needed"
    return Finding("OK", name, f"{path} ({free / 10**9:,.1f} GB free{made})", dull=True)


def _check_trust(review: Review) -> Finding:
    name = f"project {review.surface}"
    if review.trust.verdict == "trusted":
        return Finding("OK", name, f"trusted: {review.file_names}")
    return Finding("WARN", name, review.problem or review.notices()[0])
