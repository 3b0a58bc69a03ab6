"""A campaign's folder: its plan, frozen checks, journal, samples and lock."""

import contextlib
import hashlib
import re
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.journal import append_line, drop_torn_end, read_lines
from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER
from clio_coder.builtin_plugins.common.run_lock import is_held
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.research.journal import Calibrated, Entry, Ledger, Measured
from clio_coder.builtin_plugins.research.summary import summarize
from clio_coder.schemas.bus import Data
from clio_coder.schemas.checks import FrozenCheck
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.research import Campaign, Samples, Status

VERSION = 1
ID = re.compile(r"r\d{8}-\d{6}-[0-9a-f]+")
NONE_YET = "No campaigns yet. See: clio-coder research start --help"
Value = TypeVar("Value")


class Header(Data):
    version: int
    executor: object = None
    """The TypeScript Clio Coder has the same file name and version, but not this key."""


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def save(path: Path, value: object) -> str:
    """Write JSON, and return its digest."""
    data = msgspec.json.format(msgspec.json.encode(value)) + b"\n"
    write_atomically(path, data)
    return digest_of(data)


def load(path: Path, kind: type[Value], digest: str | None = None) -> Value:
    try:
        data = path.read_bytes()
        if digest not in (None, digest_of(data)):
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
    found = [plan for plan in plans if ID.fullmatch(plan.parent.name)]
    # An id tells the time only to the second.
    found.sort(key=lambda plan: (plan.parent.name[:16], plan.lstat().st_mtime_ns), reverse=True)
    return [plan.parent for plan in found]


def find_folder(project_root: Path, wanted: str | None) -> Path:
    for folder in campaign_folders(project_root):
        if wanted in (None, folder.name):
            return folder
    if wanted is None:
        raise UserError(NONE_YET)
    raise UserError(f"There is no campaign {one_line(wanted)}. See: clio-coder research list")


class Store:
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
        self.ledger = Ledger(self.campaign)
        self.damaged_lines: list[int] = []
        try:
            entries, self.damaged_lines = read_lines(self._journal, msgspec.json.Decoder(Entry))
            for entry in entries:
                self.ledger.add(entry)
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
        self.ledger.add(entry)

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
        ledger = self.ledger
        aa, iterations = ledger.aa, list(ledger.iterations.values())
        if with_samples:
            aa = aa and replace(aa, samples=self._readable_samples(ledger.calibration))
            iterations = [
                replace(one, samples=self._readable_samples(ledger.measured.get(one.iteration)))
                for one in iterations
            ]
        is_running = not ledger.stop and self.is_running()
        return Status(
            id=self.folder.name,
            state="stopped" if ledger.stop else "running" if is_running else "interrupted",
            stop=ledger.stop,
            best=ledger.best,
            ratchets=len(ledger.having("kept")),
            spend=ledger.spend,
            aa=aa,
            iterations=tuple(iterations),
            campaign=self.campaign,
            summary=summarize(self.campaign, ledger, aa, iterations, is_running=is_running),
        )

    def _readable_samples(self, entry: Measured | Calibrated | None) -> Samples | None:
        try:
            return self.samples(entry, checked=False) if entry else None
        except UserError:
            return None  # `report` is what tells of a damaged file.
