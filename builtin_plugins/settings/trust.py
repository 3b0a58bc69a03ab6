"""The record of what the user approved in a project, and how the files compare with it now."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import PROJECT_FOLDER, resolved, shown, write_atomically
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.settings.layers import approved_part, find_files, is_claudes
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.reader import FileError, load_bytes, read_bytes
from clio_coder.schemas.settings import Directories, Surface, Trust

RECORD_VERSION = 1
KEPT = ("hooks", "settings")
"""Their approved bytes are kept, since guards and their options must outlast a pull."""
PACKAGED = ("extensions", "plugins")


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


class Identity(Data, rename="camel"):
    source: Any = None
    content_digest: str | None = None
    envelope_digest: str | None = None


class Packages(Data):
    installed: dict[str, Identity] = {}


class Review:
    """One surface of one project, read once: what is shown, digested and used is the same."""

    def __init__(
        self, directories: Directories, root: Path, surface: Surface, workspace: Path | None
    ) -> None:
        self.root, self.surface, self._workspace = root, surface, workspace or root
        self.paths = find_files(root, surface, workspace)
        self.files: dict[Path, bytes] = {}
        self.packages: dict[str, Identity] = {}
        self.problem = ""
        """Why the files can't be reviewed, if they can't."""
        self._real_root = os.fsencode(resolved(root))
        self._record_path = (
            directories.config / "workspace-trust" / f"{sha256(self._real_root).hexdigest()}.json"
        )
        try:
            self._read()
        except FileError as error:
            self.problem = str(error)
        except FileNotFoundError as error:
            self.problem = f"{error.filename} is a link that leads nowhere."
        self.digest = "" if self.problem or not self.paths else _digest([surface, self._pins()])
        verdict = self._verdict()
        trust = Trust(verdict, self.digest, self.paths, self.files if verdict == "trusted" else {})
        self.trust = self._with_earlier(trust)

    def _with_earlier(self, trust: Trust) -> Trust:
        record = self._record()
        if self.surface in PACKAGED and trust.verdict in ("trusted", "changed"):
            pins = set(record.packages.get(self._slot, ()))
            kept = {
                name: (identity.content_digest, identity.envelope_digest)
                for name, identity in self.packages.items()
                if trust.verdict == "trusted" or _digest((name, identity)) in pins
            }
            return replace(trust, packages=kept, has_lapsed=len(kept) < len(pins))
        if self.surface not in KEPT:
            return trust
        if trust.verdict == "trusted":
            if self._slot not in record.hooks:
                with suppress(OSError, UserError):
                    self._update(approve=True)
            return trust
        # Files that were added in a subfolder, or removed, leave the approved ones above in force.
        here = f"{self.surface}:{ascii(shown(self._workspace, self.root))[1:-1]}/"
        above = (s for s in record.hooks if s == self.surface or here.startswith(s))
        slot = self._slot if self.paths and self._slot in record.hooks else max(above, default="")
        earlier = {self.root / name: data for name, data in record.hooks.get(slot, {}).items()}
        ours = {path: data for path, data in self.files.items() if not is_claudes(path)}
        is_ours_approved = record.surfaces.get(self._slot) == _digest(
            ["hooks", self._file_pins(ours)]
        )
        return replace(trust, earlier=earlier or (ours if is_ours_approved else {}))

    def notices(self) -> list[str]:
        if self.trust.verdict in ("trusted", "absent"):
            return []
        names = " and ".join(shown(path, self.root) for path in self.paths)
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
        self._update(approve=True)

    def revoke(self) -> None:
        """Withdraw the approval of this surface, in every folder of the project."""
        if self._record_path.exists():
            self._update(approve=False)

    def _read(self) -> None:
        self.files = {path: approved_part(path) for path in self.paths}
        if self.surface in PACKAGED:
            for path, data in self.files.items():
                self.packages = read_bytes(data, path).convert(Packages).installed

    def _pins(self) -> list[str]:
        if self.surface in PACKAGED:
            return sorted(_digest(package) for package in self.packages.items())
        return self._file_pins(self.files)

    def _file_pins(self, files: dict[Path, bytes]) -> list[str]:
        return [_digest([os.fsencode(shown(p, self.root)), data]) for p, data in files.items()]

    @property
    def _slot(self) -> str:
        """The record's key. Files in a subfolder are approved apart from those at the root."""
        paths = [path for path in self.paths if not is_claudes(path)] or self.paths
        nearest = max((shown(path, self.root) for path in paths), key=_depth, default="")
        folder = nearest.rpartition(PROJECT_FOLDER if PROJECT_FOLDER in nearest else ".claude")[0]
        return f"{self.surface}:{ascii(folder)[1:-1]}" if folder else self.surface

    def _verdict(self) -> Literal["trusted", "untrusted", "changed", "absent"]:
        if not self.paths:
            return "absent"
        record = self._record()
        if self._slot not in record.surfaces:
            return "untrusted"
        packages = record.packages.get(self._slot)
        is_subset = packages is not None and set(self._pins()) <= set(packages)
        is_approved = is_subset or record.surfaces[self._slot] == self.digest
        return "trusted" if is_approved and not self.problem else "changed"

    def _record(self) -> TrustRecord:
        try:
            data = load_bytes(self._record_path)
            if msgspec.json.decode(data, type=Versioned).version > RECORD_VERSION:
                raise NewerFormat(self._record_path)
            return msgspec.json.decode(data, type=TrustRecord)
        except (FileNotFoundError, ValueError):
            # A damaged record approves nothing, and the next approval replaces it.
            return TrustRecord(RECORD_VERSION, self._real_root.decode(errors="backslashreplace"))

    def _update(self, *, approve: bool) -> None:
        from clio_coder.builtin_plugins.common.locks import locked

        with locked(self._record_path):
            record = self._record()
            if approve:
                record.surfaces[self._slot] = self.digest
                if self.surface in PACKAGED:
                    record.packages[self._slot] = self._pins()
                if self.surface in KEPT:
                    named = {encodable(shown(p, self.root)): d for p, d in self.files.items()}
                    record.hooks[self._slot] = named
            else:
                for slot in [s for s in record.surfaces if s.partition(":")[0] == self.surface]:
                    del record.surfaces[slot]
                    record.packages.pop(slot, None)
                    record.hooks.pop(slot, None)
            write_atomically(self._record_path, msgspec.json.encode(record), 0o600)


def _depth(name: str) -> int:
    return name.count("/")


def _digest(value: object) -> str:
    return sha256(msgspec.json.encode(value, order="sorted")).hexdigest()
