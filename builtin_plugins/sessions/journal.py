"""One session's folder on disk: a header line, then a numbered line for each entry."""

import errno
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import islice
from pathlib import Path

import msgspec

from clio_coder.builtin_plugins.common.conversation import title_of
from clio_coder.builtin_plugins.common.fs import write_atomically
from clio_coder.builtin_plugins.common.locks import holding
from clio_coder.builtin_plugins.common.storage import UNREADABLE, append_line, read_lines
from clio_coder.builtin_plugins.common.text import timestamp
from clio_coder.schemas.conversation import Entry, Fact, Rewound, Tagged, UserMessage
from clio_coder.schemas.errors import NewerFormat, UsageError, UserError
from clio_coder.schemas.sessions import SessionSummary
from clio_coder.schemas.settings import Directories

VERSION = 1
FOLDER_NAME = "sessions"
FILE_NAME = "journal.jsonl"
LOCK_NAME = "lock"
RETITLED_NAME = "retitled"
"""An empty file that says a rewind took back the first request, so the title lies further on."""
LINES_BEFORE_TITLE = 50
LONGEST_GAP = 100_000
LOST = Fact("sessions", "lost", {})


class Header(Tagged, tag="session"):
    """The first line of a journal."""

    version: int
    created_at: str = ""
    workspace: str = ""
    origin: str = ""
    parent_id: str | None = None
    listed: bool = True
    copy_of: str | None = None

    @property
    def began_at(self) -> float:
        try:
            return datetime.fromisoformat(self.created_at).timestamp()
        except ValueError:
            return 0.0


class Line(Tagged, tag="entry"):
    n: int
    at: str
    entry: Entry


_decoder: msgspec.json.Decoder[Header | Line] = msgspec.json.Decoder(Header | Line)


class Journal:
    """The files of one stored session."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.id, self.path = folder, folder.name, folder / FILE_NAME

    @classmethod
    def create(
        cls, directories: Directories, header: Header, entries: Sequence[Entry] = ()
    ) -> "Journal":
        """Make a session's folder. Its journal appears with all of `entries`, or not at all."""
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        journal = cls(directories.state / FOLDER_NAME / name)
        journal.folder.mkdir(mode=0o700, parents=True)
        try:
            if entries:
                now = timestamp()
                lines = [header, *(Line(n, now, entry) for n, entry in enumerate(entries))]
                write_atomically(journal.path, msgspec.json.Encoder().encode_lines(lines), 0o600)
                journal.note_rewinds(entries)
            else:
                append_line(journal.path, header)
        except OSError:
            journal.remove()
            raise
        return journal

    @classmethod
    def all(cls, directories: Directories, name: str = "") -> list["Journal"]:
        """Return the stored sessions whose id starts or ends with `name`."""
        root = directories.state / FOLDER_NAME
        ids = os.listdir(root) if root.is_dir() else []
        named = [cls(root / id_) for id_ in ids if id_.startswith(name) or id_.endswith(name)]
        return [journal for journal in named if os.path.exists(journal.path)]

    @classmethod
    def find(cls, directories: Directories, name: str) -> "Journal":
        """Find a session by its id, or by a start or end of it that no other has."""
        found = cls.all(directories, name) if name else []
        if len(found) == 1:
            return found[0]
        problem = "More than one session matches" if found else "There is no session"
        raise UsageError(f"{problem} {name!r}. To see the ids, run: clio-coder session list --all")

    def load(self) -> tuple[list[Entry], list[int]]:
        """Return the entries and the damaged lines. A lost entry keeps its place, as `LOST`."""
        records, damaged = read_lines(self.path, _decoder)
        entries: list[Entry] = []
        for record in records:
            if isinstance(record, Line):
                entries += [LOST] * min(record.n - len(entries), LONGEST_GAP) + [record.entry]
            elif record.version > VERSION:
                raise NewerFormat(f"session {self.id}")
        return entries, damaged

    def header(self) -> Header:
        first = next(self._first_records(), None)
        return first if isinstance(first, Header) else Header(VERSION)

    def title(self) -> str | None:
        """Read no further than the first request, unless a rewind took that back."""
        if (self.folder / RETITLED_NAME).exists():
            return title_of(self.load()[0])
        for record in self._first_records():
            if isinstance(record, Line) and isinstance(record.entry, UserMessage):
                return title_of([record.entry])
        return None

    def note_rewinds(self, entries: Sequence[Entry]) -> None:
        requests = (n for n, entry in enumerate(entries) if isinstance(entry, UserMessage))
        first = next(requests, -1)
        if any(isinstance(entry, Rewound) and entry.length <= first for entry in entries):
            (self.folder / RETITLED_NAME).touch()

    def _first_records(self) -> Iterator[Header | Line]:
        with self.path.open("rb") as file:
            for line in islice(file, LINES_BEFORE_TITLE):
                with suppress(*UNREADABLE):
                    yield _decoder.decode(line)

    def attachments(self) -> list[Path]:
        """Return what other plugins saved in the session's folder."""
        return [path for path in self.folder.iterdir() if path.name not in (FILE_NAME, LOCK_NAME)]

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def remove_if_empty(self) -> None:
        """Lines that could not be loaded count too, since someone may yet mend them."""
        with suppress(OSError):
            if self.path.read_bytes().count(b"\n") <= 1:
                self.remove()

    def summary(self, header: Header, title: str) -> SessionSummary:
        updated_at = timestamp(self.path.stat().st_mtime)
        return SessionSummary(
            self.id, header.workspace, title, header.created_at, updated_at, header.copy_of
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from writing. The system drops the lock if we are killed."""
        with ExitStack() as held:
            try:
                held.enter_context(holding(self.folder / LOCK_NAME))
            except BlockingIOError:
                raise UserError(
                    f"Session {self.id} is open elsewhere. Close it there, or go on in a copy: "
                    f"clio-coder session fork {self.id}"
                ) from None
            except OSError as error:
                # Some cluster file systems have no locks, and their users must still work.
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
            yield
