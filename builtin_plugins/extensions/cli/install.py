"""`extensions install` and `update`, from a folder or from git."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import trio
from msgspec.structs import replace
from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import (
    AsJson,
    confirm,
    is_interactive,
    remark,
    say,
    say_json,
)
from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.process import find_program
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.builtin_plugins.common.workspace import project_relative
from clio_coder.builtin_plugins.extensions import cli
from clio_coder.builtin_plugins.extensions.catalog import (
    TRUST_COMMAND,
    CatalogEntry,
    Scope,
    record_of,
)
from clio_coder.builtin_plugins.extensions.cli import Context
from clio_coder.builtin_plugins.extensions.cli.config import set_environment
from clio_coder.builtin_plugins.extensions.review import (
    new_powers,
    read_checked,
    review,
    sandbox_summary,
)
from clio_coder.builtin_plugins.extensions.user_data import (
    environment_of,
    forget_secrets,
    user_config,
)
from clio_coder.extension_host.interpreters import find_python, python_in
from clio_coder.extension_host.package import Package, has_manifest, read_source
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UsageError, UserError

GIT_ADDRESS = r"(git\+)?(https?|ssh|git|file)://\S|\w[\w.-]*@\w[\w.-]*:"
GIT_SECONDS, MAX_COMMITS = 600, 20
# The same bytes, and so the same digest, on every machine. None of the repository's code runs.
GIT_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.autocrlf=false",
    "core.eol=lf",
    "core.fsmonitor=false",
)
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
MAX_LISTED_FILES = 30
Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask.")]
Ref = Annotated[str, Option(help="A branch, tag or commit of the git repository.")]


class GitSource(Data, omit_defaults=True):
    url: str
    ref: str = ""
    subdir: str = ""
    commit: str = ""


class Fetched(NamedTuple):
    package: Package
    source: GitSource
    commits: list[str]
    """Those since the source's earlier commit that touch the package."""


def _is_git_address(text: str) -> bool:
    return re.match(GIT_ADDRESS, text) is not None


async def _fetch(source: GitSource) -> Fetched:
    if not _is_git_address(source.url) or source.ref.startswith("-"):
        raise UsageError(
            f"{one_line(source.url)} {one_line(source.ref)} is no git address and ref."
        )
    # A password in the address is used, but neither shown nor recorded.
    url = re.sub(r"^(https?://)[^/]*@", r"\1", source.url.removeprefix("git+"))
    with tempfile.TemporaryDirectory() as name:
        clone = resolved(Path(name))
        cloning = ("clone", "--quiet", "--no-checkout", "--filter=blob:none", "--")
        done = await _git(clone, *cloning, source.url.removeprefix("git+"), ".")
        if done.returncode:
            cause = one_line(done.stderr.decode(errors="replace").replace(source.url, url), 400)
            raise UserError(f"Could not fetch {url}. {cause}")
        commit = await _commit_at(clone, source.ref)
        if not commit or (await _git(clone, "checkout", "--quiet", "--detach", commit)).returncode:
            raise UserError(f"{url} has no branch, tag or commit {source.ref or 'at all'}.")
        folder = clone / source.subdir.strip("/")
        if not (is_under(resolved(folder), [clone]) and folder.is_dir()):
            raise UserError(f"{url} has no folder {source.subdir} at {commit[:12]}.")
        try:
            package = read_checked(folder)
        except UserError as error:
            problem = str(error).replace(str(clone), url)
            if not (source.subdir or has_manifest(folder)):
                problem += " If it is in a subfolder, name that with --subdir."
            raise UserError(problem) from None
        commits = []
        if re.fullmatch("[0-9a-f]+", source.commit):
            span = f"{source.commit}..{commit}"
            log = await _git(folder, "log", f"-{MAX_COMMITS}", "--format=%h %s", span, "--", ".")
            commits = log.stdout.decode(errors="replace").splitlines()
    return Fetched(package, replace(source, url=url, commit=commit), commits)


async def _commit_at(clone: Path, ref: str) -> str:
    for name in (f"origin/{ref}", ref) if ref else ("HEAD",):
        done = await _git(clone, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        if not done.returncode:
            return done.stdout.decode().strip()
    return ""


async def _git(folder: Path, *words: str) -> subprocess.CompletedProcess[bytes]:
    if not (git := find_program("git", Path.cwd())):
        raise UserError("Installing from an address needs git, and there is none on PATH.")
    command = [git, *(part for setting in GIT_SETTINGS for part in ("-c", setting)), *words]
    env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    with trio.move_on_after(GIT_SECONDS):
        return await trio.run_process(
            command, cwd=folder, env=env, capture_stdout=True, capture_stderr=True, check=False
        )
    raise UserError(f"git did not finish in {GIT_SECONDS} s. Nothing changed.")


async def install(
    bus: Bus,
    path: Annotated[str, Argument(help="The package's folder, or a git address.")],
    user: cli.User = False,
    project: cli.Project = False,
    ref: Ref = "",
    subdir: Annotated[str, Option(help="The package's folder in the git repository.")] = "",
    python: cli.Python = None,
    force: Annotated[bool, Option("--force", help="Replace an installed copy.")] = False,
    yes: Yes = False,
    digest: Annotated[
        str | None, Option(help="Install only if its files or envelope have this digest.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Show what a package may do, and install it. None of its code runs."""
    scope, context = cli.chosen_scope(user, project) or "user", await cli.load_context(bus)
    python = python and python_in(python)
    source: GitSource | None = None
    is_bare_repository = Path(path, "objects").is_dir() and Path(path, "HEAD").exists()
    if _is_git_address(path) or ref or is_bare_repository:
        address = path if _is_git_address(path) else Path(path).absolute().as_uri()
        package, source, _ = await _fetch(GitSource(address, ref, subdir))
    else:
        package = read_checked(Path(path, subdir))
    name, record = package.manifest.id, record_of(package)
    digests = record.content_digest, record.envelope_digest
    if digest is not None and digest.strip().lower().removeprefix("sha256:") not in digests:
        raise UserError(
            f"Did not install {name}: it doesn't have the digest that you gave. Its files have "
            f"{digests[0]} and its envelope {digests[1]}."
        )
    old = next((e for e in context.catalog.entries if (e.id, e.scope) == (name, scope)), None)
    await _show_review(bus, context, package, old, source, json)
    if is_interactive() and not yes:
        if not await confirm(f"{'Replace' if old and old.record else 'Install'} {name}?"):
            raise UserError(f"Did not install {name}. Nothing changed.")
    elif old and old.record and not force:
        raise UserError(_already_there(old, package))
    folder = _store_package(context, scope, package, source, enabled=True)
    is_other = old and old.record and _origin(old.record.source) != (source and source.url)
    if old and is_other and forget_secrets(context.settings, old):
        remark(f"This {name} is from another source, so the secrets of the last were deleted.")
    if json:
        found = {"contentDigest": digests[0], "envelopeDigest": digests[1]}
        say_json(
            {"id": name, "scope": scope, "path": folder, "envelope": package.envelope, **found}
        )
    else:
        say(f"Installed {name} in {folder}. A session that is open needs /reload extensions.")
    if python:
        await set_environment(bus, context, package.manifest, python)
    await _say_next_steps(bus, scope, package, json, has_checked_python=bool(python))


async def update(
    bus: Bus,
    name: Annotated[str | None, Argument(metavar="[ID]", help="With none, all.")] = None,
    user: cli.User = False,
    project: cli.Project = False,
    ref: Ref = "",
    yes: Yes = False,
) -> int:
    """Fetch an extension again, show what changed and what it newly asks for, and replace it."""
    scope, context = cli.chosen_scope(user, project), await cli.load_context(bus)
    if ref and not name:
        raise UsageError("With --ref, name the extension.")
    # A clone's records name addresses that the user has yet to see.
    listed = (
        e for e in context.catalog.entries if scope in (None, e.scope) and e.state != "untrusted"
    )
    entries = context.copies(name, scope)[-1:] if name else list(listed)
    failures = 0
    for entry in entries:
        try:
            await _update(bus, context, entry, ref, yes)
        except UserError as error:
            remark(f"Did not update {entry.id}. {error}")
            failures += 1
    if not entries:
        say("No extension is installed.")
    return 1 if failures else 0


async def _update(bus: Bus, context: Context, old: CatalogEntry, ref: str, yes: bool) -> None:
    recorded, source, commits = old.record and old.record.source, None, list[str]()
    if isinstance(recorded, dict) and isinstance(recorded.get("url"), str):
        known = GitSource(*(str(recorded.get(key, "")) for key in GitSource.__struct_fields__))
        package, source, commits = await _fetch(replace(known, ref=ref or known.ref))
    elif isinstance(recorded, str) and not ref:
        package = read_checked(context.settings.project_root / recorded)
    else:
        raise UserError(
            "It did not come from git or a known folder. Install it again with --force."
        )
    if package.manifest.id != old.id:
        raise UserError(f"Its source now holds {package.manifest.id}. Install that instead.")
    if old.package and package.nodes == old.package.nodes and not (ref or old.problem):
        at_ref = f" at {source.ref}" if source and source.ref else ""
        say(f"{old.id} {one_line(package.manifest.version, 40)} is up to date{at_ref}.")
        return
    await _show_review(bus, context, package, old, source, json=False)
    changes = list(_changed_files(old.package, package)) if old.package else []
    for title, lines in (("Commits", commits), ("Files", changes[:MAX_LISTED_FILES])):
        if lines:
            say("\n".join([f"{title}:", *(f"  {one_line(line)}" for line in lines)]))
    if len(changes) > MAX_LISTED_FILES:
        say(f"  and {len(changes) - MAX_LISTED_FILES} more")
    if old.package and set(package.libraries) - set(old.package.libraries):
        # This raises if a library is missing, so that the old version stays.
        environment = environment_of(context.settings, old.id)
        await find_python(bus, context.confinement, package.manifest, environment)
    if not (yes or (is_interactive() and await confirm(f"Update {old.id}?"))):
        raise UserError("Nothing changed. To update it without a question: --yes")
    _store_package(context, old.scope, package, source, enabled=old.is_enabled)
    say(f"Updated {old.id}. A session that is open needs /reload extensions.")
    await _say_next_steps(bus, old.scope, package, json=False, has_checked_python=False)


def _origin(recorded: object) -> object:
    """Every folder on this computer counts as one source: the user."""
    return recorded.get("url") if isinstance(recorded, dict) else None


def _changed_files(old: Package, new: Package) -> Iterator[str]:
    before, after = ({n.path: n for n in p.nodes if n.kind != "directory"} for p in (old, new))
    for path in sorted(before | after):
        if before.get(path) != after.get(path):
            how = "added" if path not in before else "changed" if path in after else "removed"
            yield f"{how} {path}"


def _already_there(old: CatalogEntry, package: Package) -> str:
    if old.package and old.package.nodes == package.nodes:
        return f"{old.id} is installed already, with these very files. To do it again: --force"
    versions = [one_line(p.manifest.version, 40) if p else "?" for p in (old.package, package)]
    return f"{old.id} {versions[0]} is installed. To replace it with this {versions[1]}: --force"


async def _show_review(
    bus: Bus,
    context: Context,
    package: Package,
    old: CatalogEntry | None,
    source: GitSource | None,
    json: bool,
) -> None:
    show = remark if json else say
    for warning in package.warnings:
        remark(warning)
    # A copy whose files changed is no measure of what was approved.
    show(review(package, old.package if old and old.state != "invalid" else None))
    if source:
        show(f"From {one_line(source.url)} at commit {source.commit}")
    show(await sandbox_summary(bus, context.settings, context.workspace))


def _store_package(
    context: Context, scope: Scope, package: Package, source: GitSource | None, *, enabled: bool
) -> Path:
    recorded: Any = msgspec.to_builtins(source)
    if source is None:
        _check_unchanged(package)
        is_shared, root = scope == "project", context.settings.project_root
        named = project_relative(package.folder, root) if is_shared else str(package.folder)
        recorded = named and encodable(named)
    store = context.store_to_change(scope)
    store.install(package, recorded, is_enabled=enabled)
    return store.folder / package.manifest.id


async def _say_next_steps(
    bus: Bus, scope: Scope, package: Package, json: bool, has_checked_python: bool
) -> None:
    context, manifest = await cli.load_context(bus), package.manifest
    if scope == "project" and context.catalog.trust.verdict != "trusted":
        (remark if json else say)(f"It loads once you trust it: {TRUST_COMMAND}")
    config = user_config(context.settings, CatalogEntry(manifest.id, scope, "", package=package))
    if config.problem:
        remark(config.problem)
    try:
        if not has_checked_python:
            await find_python(bus, context.confinement, manifest, config.environment)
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
