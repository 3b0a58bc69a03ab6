"""A campaign's folder, and what each of its steps works with."""

import contextlib
import hashlib
import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec
import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.locks import is_held
from clio_coder.builtin_plugins.common.storage import append_line, drop_torn_end, read_lines
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER
from clio_coder.builtin_plugins.research.journal import Calibrated, CampaignState, Entry, Measured
from clio_coder.builtin_plugins.research.reporting.summary import summarize
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import worktrees
from clio_coder.schemas.bus import Data
from clio_coder.schemas.checks import FrozenCheck
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.research import Campaign, CampaignProgress, Iteration, Samples, Status
from clio_coder.schemas.settings import Settings

VERSION = 1
CAMPAIGN_ID = re.compile(r"r\d{8}-\d{6}-[0-9a-f]+")
NO_CAMPAIGNS = "No campaigns yet. See: clio-coder research start --help"
Value = TypeVar("Value")
REBASE_STEP = "rebase"
PROBE_BYTES = 4 << 20
DISK_FULL_ADVICE = "Free some space, then resume."


class Header(Data):
    version: int
    executor: object = None
    """The TypeScript Clio Coder has the same file name and version, but not this key."""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def save(path: Path, value: object) -> str:
    """Write JSON, and return its digest."""
    data = msgspec.json.format(msgspec.json.encode(value)) + b"\n"
    write_atomically(path, data)
    return _digest(data)


def load(path: Path, kind: type[Value], digest: str | None = None) -> Value:
    try:
        data = path.read_bytes()
        if digest not in (None, _digest(data)):
            raise UserError(f"{path} was changed after the campaign wrote it.")
        return msgspec.json.decode(data, type=kind)
    except FileNotFoundError:
        raise UserError(f"{path} is missing.") from None
    except OSError as error:
        raise UserError(f"{path} can't be read: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}.") from None


def campaign_folders(project_root: Path) -> list[Path]:
    """The newest comes first."""
    plans = (project_root / PROJECT_FOLDER / "research").glob("*/campaign.json")
    found = [plan for plan in plans if CAMPAIGN_ID.fullmatch(plan.parent.name)]
    # An id tells the time only to the second.
    found.sort(key=lambda plan: (plan.parent.name[:16], plan.lstat().st_mtime_ns), reverse=True)
    return [plan.parent for plan in found]


def find_folder(project_root: Path, wanted: str | None) -> Path:
    for folder in campaign_folders(project_root):
        if wanted in (None, folder.name):
            return folder
    if wanted is None:
        raise UserError(NO_CAMPAIGNS)
    raise UserError(f"There is no campaign {one_line(wanted)}. See: clio-coder research list")


class CampaignStore:
    """A campaign's plan, journal and samples on disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stop_request = folder / "stop"
        self._journal, self.lock = folder / "journal.jsonl", folder / "run.lock"
        header = load(folder / "campaign.json", Header)
        if header.version > VERSION:
            raise NewerFormat(folder.name)
        if header.executor is None:
            raise UserError(
                f"{folder.name} is from the TypeScript Clio Coder, which judges by other rules. "
                f"Read or resume it with that. What it kept is on clio/research/{folder.name}."
            )
        self.campaign = load(folder / "campaign.json", Campaign)
        self.read()

    def read(self) -> None:
        self.state = CampaignState(self.campaign)
        self.damaged_lines: list[int] = []
        try:
            entries, self.damaged_lines = read_lines(self._journal, msgspec.json.Decoder(Entry))
            for entry in entries:
                self.state.add(entry)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise UserError(f"{self._journal} can't be read: {error.strerror}.") from None
        except (KeyError, ValueError, TypeError):
            raise UserError(f"{self._journal} was edited, and no longer adds up.") from None

    def take_over(self) -> None:
        """For whoever has just taken the lock: clear what the last holder left, and read on."""
        self.stop_request.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            drop_torn_end(self._journal)
        self.read()

    def record(self, entry: Entry) -> None:
        append_line(self._journal, entry, sync=True)
        self.state.add(entry)

    def checks(self) -> dict[str, FrozenCheck]:
        return load(self.folder / "checks.json", dict[str, FrozenCheck], self.campaign.check_digest)

    def save_samples(self, samples: Samples) -> tuple[str, str]:
        """Return the file's name and digest. A rebased change has a file for each of its bases."""
        label = "aa" if samples.iteration == "aa" else f"it-{samples.iteration:04}"
        name = f"samples/{label}-{samples.base_commit[:8]}.json"
        return name, save(self.folder / name, samples)

    def samples(self, entry: Measured | Calibrated, *, checked: bool = True) -> Samples:
        path = self.folder / "samples" / Path(entry.samples).name
        return load(path, Samples, entry.digest if checked else None)

    def is_running(self) -> bool:
        return is_held(self.lock)

    def status(self, *, with_samples: bool = True) -> Status:
        state = self.state
        aa, iterations = state.aa, list(state.iterations.values())
        if with_samples:
            aa = aa and replace(aa, samples=self._readable_samples(state.calibration))
            iterations = [
                replace(one, samples=self._readable_samples(state.measured.get(one.iteration)))
                for one in iterations
            ]
        is_running = not state.stop and self.is_running()
        return Status(
            id=self.folder.name,
            state="stopped" if state.stop else "running" if is_running else "interrupted",
            stop=state.stop,
            best=state.best,
            ratchets=len(state.in_state("kept")),
            spend=state.spend,
            aa=aa,
            iterations=tuple(iterations),
            campaign=self.campaign,
            summary=summarize(state, aa, iterations, is_running),
        )

    def _readable_samples(self, entry: Measured | Calibrated | None) -> Samples | None:
        try:
            return self.samples(entry, checked=False) if entry else None
        except UserError:
            return None  # Only `research report` says that a file is damaged.


@dataclass(frozen=True)
class CampaignContext:
    """What each step of a campaign works with: its store, its worktrees and its refs."""

    bus: Bus
    settings: Settings
    store: CampaignStore
    overrides: dict[str, object] = field(default_factory=dict)
    """What `settings` was loaded with, which an attempt's session must have too."""

    @property
    def campaign(self) -> Campaign:
        return self.store.campaign

    @property
    def top(self) -> Path:
        return Path(self.campaign.project)

    def announce(self, text: str, iteration: int = 0) -> None:
        self.bus.publish(CampaignProgress(self.campaign.id, text, iteration or None))

    def name(self, step: str) -> str:
        """Name a worktree or a job."""
        return f"research-{self.campaign.id}-{step}"

    def step_file(self, step: str, kind: str) -> Path:
        return self.store.folder / "steps" / f"{step}.{kind}.json"

    async def fresh_worktree(
        self, step: str, commit: str, without: tuple[str, ...] = ()
    ) -> worktrees.Worktree:
        # A kill may have left one of this name.
        await self.discard_worktree(step)
        request = worktrees.CreateWorktree(
            self.settings, self.top, self.name(step), commit, without=without
        )
        return await self.bus.request(request)

    async def discard_worktree(self, step: str) -> None:
        request = worktrees.RemoveWorktree(self.settings, self.name(step), recorded=True)
        await self.bus.request(request)

    async def diff(self, one: Iteration) -> worktrees.Patch:
        commit = one.commit or one.parent
        request = worktrees.DiffCommits(self.settings, self.top, one.parent, commit)
        return await self.bus.request(request)

    async def read_ref(self, ref: str) -> str | None:
        return await self.bus.request(worktrees.ReadRef(self.settings, self.top, ref))

    async def move_ref(self, ref: str, new: str, old: str | None) -> bool:
        return await self.bus.request(worktrees.MoveRef(self.settings, self.top, ref, new, old))

    async def require_disk_space(self) -> None:
        directories = self.settings.directories
        for folder in (self.store.folder, directories.state, directories.cache):
            await trio.to_thread.run_sync(_try_writing, folder)


def attempt_step(iteration: int) -> str:
    return f"it-{iteration:04}"


def attempt_ref(campaign: Campaign, iteration: int) -> str:
    """Where an attempt's commit stays, kept or not."""
    return f"refs/clio-coder/research/{campaign.id}/{iteration}"


def _try_writing(folder: Path) -> None:
    """Only a real write meets a quota, and only random bytes get past compression."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(PROBE_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise UserError(f"{error.strerror}: {folder}. {DISK_FULL_ADVICE}") from None
