"""Project trust: a project's own files, what the user approved of them, and whether they match."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, cast

import msgspec
import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import display_path, resolved, write_atomically
from clio_coder.builtin_plugins.common.locks import locked
from clio_coder.builtin_plugins.common.text import decoded, encodable, one_line
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER, find_upwards
from clio_coder.builtin_plugins.settings.layers import find_directories
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UsageError, UserError
from clio_coder.schemas.extensions import KeepApproved, ReviewExtensions
from clio_coder.schemas.reader import FileError, load_bytes, read_bytes
from clio_coder.schemas.reader.problems import suggestion
from clio_coder.schemas.settings import CheckTrust, GrantTrust, Surface, Trust

FILES: Mapping[Surface, tuple[str, ...]] = {
    "settings": ("settings.yaml", "settings.local.yaml"),
    "hooks": ("hooks.yaml", "hooks.local.yaml"),
    "safety": ("safety.yaml",),
    "extensions": ("extensions/state.json",),
    "plugins": ("plugins/state.json",),
}
CLAUDE_FILES = (".claude/settings.json", ".claude/settings.local.json")
CONSEQUENCES = {
    "settings": "They may choose the model and the server that your prompts and code go to. "
    "They can't loosen safety, redirect your keys or replace the judge.",
    "hooks": "They may run commands in the sandbox and add text to the conversation.",
    "safety": "They may protect paths, ask for confirmation, and let commands run unasked where "
    "there is no sandbox.",
    "extensions": "Their code will run, and each hides your own extension of the same id.",
    "plugins": "They may add skills and prompts that the model follows.",
}
RECORD_VERSION = 1
STORED = ("hooks", "settings")
"""Surfaces whose approved bytes are stored, since guards and their options must outlast a pull."""
PACKAGED = ("extensions", "plugins")
"""Surfaces that are approved package by package."""


class Versioned(Data):
    version: int


class TrustRecord(Versioned, rename="camel"):
    workspace_root: str
    surfaces: dict[str, Any] = {}
    """The approved digest of each surface."""
    packages: dict[str, list[str]] = {}
    """The digest of each approved package, so that removing one keeps the others approved."""
    hooks: dict[str, dict[str, bytes]] = {}
    """The approved files of hooks and settings, by their path in the project."""


class PackageIdentity(Data, rename="camel"):
    source: Any = None
    content_digest: str | None = None
    envelope_digest: str | None = None

    def describe(self) -> str:
        facts = {
            "source": self.source,
            "files": self.content_digest,
            "envelope": self.envelope_digest,
        }
        return "\n".join(f"{k}: {one_line(str(fact), 500)}" for k, fact in facts.items() if fact)


class InstallState(Data):
    installed: dict[str, PackageIdentity] = {}


class Excerpt(Data):
    """One file or package, as a review shows it."""

    name: str
    text: str


async def check(bus: Bus, request: CheckTrust) -> Trust:
    return Review(request.project_root, request.surface, request.workspace).trust


async def grant(bus: Bus, request: GrantTrust) -> None:
    review = Review(request.project_root, request.surface, request.workspace)
    await trio.to_thread.run_sync(review.approve, request.digest)
    if request.surface == "extensions" and bus.serves(KeepApproved):
        await bus.request(KeepApproved(request.workspace or request.project_root))


def parse_surface(name: str) -> Surface:
    if name not in FILES:
        hint = suggestion(name, FILES) or f" Choose from {', '.join(FILES)}."
        raise UsageError(f"There is no surface {name!r} to trust.{hint}")
    return cast(Surface, name)


def review_all(root: Path, workspace: Path) -> list["Review"]:
    return [Review(root, surface, workspace) for surface in FILES]


def find_files(root: Path, surface: Surface, workspace: Path) -> tuple[Path, ...]:
    """Return each file of a surface from the nearest folder that has it, up to the root."""
    found = [find_upwards(f"{PROJECT_FOLDER}/{name}", root, workspace) for name in FILES[surface]]
    if surface == "hooks":
        claude_files = (find_upwards(name, root, workspace) for name in CLAUDE_FILES)
        found += [path for path in claude_files if path and _has_hooks(path)]
    return tuple(filter(None, found))


def _is_claude_file(path: Path) -> bool:
    return path.parent.name == ".claude"


def _reviewed_bytes(path: Path) -> bytes:
    """Claude Code keeps adding permissions to its files, of which only the hooks concern us."""
    data = load_bytes(path)
    with suppress(ValueError, AttributeError, RecursionError):
        if _is_claude_file(path):
            found = json.loads(data)
            kept = {key: found[key] for key in ("hooks", "disableAllHooks") if found.get(key)}
            return json.dumps(kept, indent=2, ensure_ascii=False).encode()
    return data


def _has_hooks(path: Path) -> bool:
    with suppress(UserError, OSError):
        return b'"hooks"' in _reviewed_bytes(path)
    return False


class Review:
    """One surface of one project, read once: what is shown, digested and used is the same."""

    def __init__(self, root: Path, surface: Surface, workspace: Path | None) -> None:
        self.root, self.surface, self._workspace = root, surface, workspace or root
        self.paths = find_files(root, surface, self._workspace)
        self.files: dict[Path, bytes] = {}
        self.packages: dict[str, PackageIdentity] = {}
        self.problem = ""
        """Why the files can't be reviewed, if they can't."""
        self._real_root = os.fsencode(resolved(root))
        records = find_directories().config / "workspace-trust"
        self._record_path = records / f"{sha256(self._real_root).hexdigest()}.json"
        try:
            self._read_files()
        except FileError as error:
            self.problem = str(error)
        except FileNotFoundError as error:
            self.problem = f"{error.filename} is a link that leads nowhere."
        self.digest = (
            "" if self.problem or not self.paths else _digest([surface, self._item_digests()])
        )
        verdict = self._verdict()
        trust = Trust(verdict, self.digest, self.paths, self.files if verdict == "trusted" else {})
        self.trust = self._with_earlier_approval(trust)

    def _with_earlier_approval(self, trust: Trust) -> Trust:
        """Add what stays in force of an earlier approval, even if the files have changed."""
        record = self._read_record()
        if self.surface in PACKAGED and trust.verdict in ("trusted", "changed"):
            approved = set(record.packages.get(self._record_key, ()))
            kept = {
                name: (identity.content_digest, identity.envelope_digest)
                for name, identity in self.packages.items()
                if trust.verdict == "trusted" or _digest((name, identity)) in approved
            }
            return replace(trust, packages=kept, has_lapsed=len(kept) < len(approved))
        if self.surface not in STORED:
            return trust
        if trust.verdict == "trusted":
            if self._record_key not in record.hooks:  # An older record holds only the digest.
                with suppress(OSError, UserError):
                    self._write_record(approve=True)
            return trust
        # Files that were added in a subfolder, or removed, leave the approved ones above in force.
        here = f"{self.surface}:{ascii(display_path(self._workspace, self.root))[1:-1]}/"
        above = (s for s in record.hooks if s == self.surface or here.startswith(s))
        key = (
            self._record_key
            if self.paths and self._record_key in record.hooks
            else max(above, default="")
        )
        earlier = {self.root / name: data for name, data in record.hooks.get(key, {}).items()}
        ours = {path: data for path, data in self.files.items() if not _is_claude_file(path)}
        is_ours_approved = record.surfaces.get(self._record_key) == _digest(
            ["hooks", self._file_digests(ours)]
        )
        return replace(trust, earlier=earlier or (ours if is_ours_approved else {}))

    @property
    def file_names(self) -> str:
        return ", ".join(display_path(path, self.root) for path in self.paths)

    async def excerpts(self, bus: Bus) -> list[Excerpt]:
        """Return what the user reads before approving."""
        if self.problem:
            raise UserError(f"Can't review the project's {self.surface}: {self.problem}")
        if self.surface not in PACKAGED:
            return [
                Excerpt(display_path(p, self.root), decoded(data)) for p, data in self.files.items()
            ]
        excerpts = [Excerpt(one_line(name), one.describe()) for name, one in self.packages.items()]
        if excerpts and self.surface == "extensions" and bus.serves(ReviewExtensions):
            powers = await bus.request(ReviewExtensions(self.paths[0]))
            excerpts.append(Excerpt("What they may do", powers))
        return excerpts

    def notices(self) -> list[str]:
        if self.trust.verdict in ("trusted", "absent"):
            return []
        names = " and ".join(display_path(path, self.root) for path in self.paths)
        cause = "changed since approval" if self.trust.verdict == "changed" else "not yet trusted"
        return [f"Ignoring {names}: {cause}. To review: clio-coder config trust {self.surface}"]

    def approve(self, digest: str) -> None:
        if self.problem or not self.paths:
            cause = self.problem or f"this project has no {self.surface} to trust."
            raise UserError(f"Approved nothing: {cause}")
        if digest.strip().lower() != self.digest:
            raise UserError(
                f"Approved nothing: that is not the digest of the project's {self.surface} now, so "
                f"they may have changed. To review again: clio-coder config trust {self.surface}"
            )
        self._write_record(approve=True)

    def revoke(self) -> None:
        """Withdraw the approval of this surface, in every folder of the project."""
        if self._record_path.exists():
            self._write_record(approve=False)

    def _read_files(self) -> None:
        self.files = {path: _reviewed_bytes(path) for path in self.paths}
        if self.surface in PACKAGED:
            for path, data in self.files.items():
                self.packages = read_bytes(data, path).convert(InstallState).installed

    def _item_digests(self) -> list[str]:
        if self.surface in PACKAGED:
            return sorted(_digest(package) for package in self.packages.items())
        return self._file_digests(self.files)

    def _file_digests(self, files: dict[Path, bytes]) -> list[str]:
        return [
            _digest([os.fsencode(display_path(p, self.root)), data]) for p, data in files.items()
        ]

    @property
    def _record_key(self) -> str:
        """The record's key. Files in a subfolder are approved apart from those at the root."""
        paths = [path for path in self.paths if not _is_claude_file(path)] or self.paths
        names = (display_path(path, self.root) for path in paths)
        deepest = max(names, key=lambda name: name.count("/"), default="")
        folder = deepest.rpartition(PROJECT_FOLDER if PROJECT_FOLDER in deepest else ".claude")[0]
        return f"{self.surface}:{ascii(folder)[1:-1]}" if folder else self.surface

    def _verdict(self) -> Literal["trusted", "untrusted", "changed", "absent"]:
        if not self.paths:
            return "absent"
        record = self._read_record()
        if self._record_key not in record.surfaces:
            return "untrusted"
        packages = record.packages.get(self._record_key)
        is_subset = packages is not None and set(self._item_digests()) <= set(packages)
        is_approved = is_subset or record.surfaces[self._record_key] == self.digest
        return "trusted" if is_approved and not self.problem else "changed"

    def _read_record(self) -> TrustRecord:
        try:
            data = load_bytes(self._record_path)
            if msgspec.json.decode(data, type=Versioned).version > RECORD_VERSION:
                raise NewerFormat(self._record_path)
            return msgspec.json.decode(data, type=TrustRecord)
        except (FileNotFoundError, ValueError):
            # A damaged record approves nothing, and the next approval replaces it.
            return TrustRecord(RECORD_VERSION, self._real_root.decode(errors="backslashreplace"))

    def _write_record(self, *, approve: bool) -> None:
        with locked(self._record_path):
            record = self._read_record()
            if approve:
                record.surfaces[self._record_key] = self.digest
                if self.surface in PACKAGED:
                    record.packages[self._record_key] = self._item_digests()
                if self.surface in STORED:
                    named = {
                        encodable(display_path(p, self.root)): d for p, d in self.files.items()
                    }
                    record.hooks[self._record_key] = named
            else:
                for key in [s for s in record.surfaces if s.partition(":")[0] == self.surface]:
                    del record.surfaces[key]
                    record.packages.pop(key, None)
                    record.hooks.pop(key, None)
            write_atomically(self._record_path, msgspec.json.encode(record), 0o600)


def _digest(value: object) -> str:
    return sha256(msgspec.json.encode(value, order="sorted")).hexdigest()
