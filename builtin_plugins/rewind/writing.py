"""Carries out a plan's steps. Each is saved first like any other change, so it can be undone."""

import contextlib
import os
import shutil
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from clio_coder.builtin_plugins.common.ignore import IGNORE_FILE
from clio_coder.builtin_plugins.rewind.copies import LINKED, clone
from clio_coder.builtin_plugins.rewind.places import MB
from clio_coder.builtin_plugins.rewind.plan import Step
from clio_coder.builtin_plugins.rewind.recorder import Recorder
from clio_coder.builtin_plugins.rewind.stamps import Stamp, accessible, look_at
from clio_coder.builtin_plugins.rewind.store import Pulse, Store
from clio_coder.schemas.rewind import FileChange, FileOperation, NotSaved

DRAFT = b".clio-restoring"


class Writer:
    def __init__(self, store: Store, recorder: Recorder, large: int, pulse: Pulse) -> None:
        """A saved file of more than `large` bytes is moved back, since a copy might not fit."""
        self._store, self._recorder, self._large, self._pulse = store, recorder, large, pulse
        self._set_aside: dict[bytes, bytes] = {}
        self._uses: Counter[bytes] = Counter()
        self.unsaved: dict[bytes, str] = {}
        """Steps that were not taken, because what they would replace could not be saved."""

    def apply(self, steps: Sequence[Step]) -> None:
        folders = {s.path: s.wanted for s in steps if s.wanted and stat.S_ISDIR(s.wanted.mode)}
        for step in steps:
            if step.now and stat.S_ISDIR(step.now.mode):
                self._tell("touch", step.path)
                os.chmod(step.path, stat.S_IMODE(step.now.mode) | stat.S_IRWXU)
        files = [step for step in steps if step.wanted and stat.S_ISREG(step.wanted.mode)]
        self._uses.update(step.source for step in files if step.source != step.path)
        self._move_sources_aside(steps)
        # Removals go first: they make room, and where letter case is ignored `a` is also a new `A`.
        # Ignore files go last, so that finishing a killed restore spares what this one would have.
        for step in reversed(steps):
            if step.now and (not step.wanted or _is_folder(step.now) != _is_folder(step.wanted)):
                self._remove(step.path)
        for step in sorted(steps, key=lambda step: step.path.endswith(b"/" + IGNORE_FILE)):
            if step.wanted:
                self._put(step, step.wanted)
        for path in self._set_aside.values():
            self._remove(path)
        # Innermost first, since a folder's mode may shut us out of it.
        for path in sorted(folders.keys() - self.unsaved.keys(), reverse=True):
            os.chmod(path, stat.S_IMODE(folders[path].mode))

    def _tell(self, operation: FileOperation, path: bytes, target: bytes = b"") -> None:
        self._pulse()
        self._recorder.before(FileChange(operation, path, target))

    def _move_sources_aside(self, steps: Sequence[Step]) -> None:
        """A file that was only moved is its own copy, and its present place may be needed."""
        changing = {step.path for step in steps}
        for source in sorted(changing & self._uses.keys()):
            folder = os.path.dirname(source)
            while folder in changing:
                folder = os.path.dirname(folder)
            aside = self._set_aside[source] = b"%b/%b-%b" % (
                folder,
                DRAFT,
                os.urandom(6).hex().encode(),
            )
            self._tell("move", source, aside)
            with _writable(folder), _writable(os.path.dirname(source)):
                os.rename(source, aside)

    def _remove(self, path: bytes) -> None:
        if not (info := look_at(path)):
            return
        with self._saving(path), _writable(os.path.dirname(path)):
            self._tell("remove", path)
            if not stat.S_ISDIR(info.st_mode):
                os.unlink(path)
            elif not any(kept.startswith(path + b"/") for kept in self.unsaved):
                # What is left in it is caches.
                shutil.rmtree(path)

    def _put(self, step: Step, wanted: Stamp) -> None:
        path, folder, now = step.path, os.path.dirname(step.path), look_at(step.path)
        if os.path.realpath(folder) != folder:
            raise OSError(0, "a link has taken the place of its folder", path)
        self._make_folder(folder)
        with self._saving(path), _writable(folder):
            if stat.S_ISDIR(wanted.mode):
                self._make_folder(path)
            elif now and step.source == path and now.st_size == wanted.size:
                self._tell("touch", path)
                os.chmod(path, stat.S_IMODE(wanted.mode))
            elif now and step.is_shared and now.st_ino == wanted.inode:
                # Its other names were changed with it.
                self._tell("write", path)
                with accessible(path, os.W_OK), open(path, "wb") as file:
                    self._fill(file, step, wanted)
                os.chmod(path, stat.S_IMODE(wanted.mode))
            else:
                self._tell("remove" if now else "create", path)
                self._replace(step, wanted, os.path.join(folder, DRAFT))

    def _replace(self, step: Step, wanted: Stamp, draft: bytes) -> None:
        source = self._set_aside.get(step.source, step.source)
        self._uses[step.source] -= 1
        if self._may_move(step, wanted, source):
            with contextlib.suppress(OSError):
                os.rename(source, step.path)
                os.chmod(step.path, stat.S_IMODE(wanted.mode))
                return
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
            if stat.S_ISLNK(wanted.mode):
                os.symlink(step.source, draft)
            elif stat.S_ISFIFO(wanted.mode):
                os.mkfifo(draft)
            else:
                with open(draft, "xb") as file:
                    self._fill(file, step, wanted)
            if not stat.S_ISLNK(wanted.mode):
                os.chmod(draft, stat.S_IMODE(wanted.mode))
            os.replace(draft, step.path)
        except BaseException as error:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
            if isinstance(error, OSError):
                error.filename = step.path
            raise

    def _may_move(self, step: Step, wanted: Stamp, source: bytes) -> bool:
        info = look_at(source) if source and stat.S_ISREG(wanted.mode) else None
        if not info or info.st_size != wanted.size or info.st_nlink > 1 or self._uses[step.source]:
            return False
        is_link = os.path.basename(source).startswith(LINKED.encode())
        return step.source in self._set_aside or (is_link and wanted.size > self._large)

    def _fill(self, file: BinaryIO, step: Step, wanted: Stamp) -> None:
        if step.blob:
            file.write(self._store.read(step.blob))
            return
        source = self._set_aside.get(step.source, step.source)
        with accessible(source), open(source, "rb") as original:
            if not clone(original, file):
                while file.tell() < wanted.size and (chunk := original.read(MB)):
                    self._pulse()
                    file.write(chunk)
        file.truncate(wanted.size)

    def _make_folder(self, path: bytes) -> None:
        if not os.path.isdir(path):
            self._make_folder(os.path.dirname(path))
            self._tell("create", path)
            with _writable(os.path.dirname(path)):
                os.mkdir(path)

    @contextlib.contextmanager
    def _saving(self, path: bytes) -> Iterator[None]:
        try:
            yield
        except NotSaved as error:
            self.unsaved[path] = error.reason


def _is_folder(stamp: Stamp | None) -> bool:
    return bool(stamp and stat.S_ISDIR(stamp.mode))


def _writable(folder: bytes) -> contextlib.AbstractContextManager[None]:
    return accessible(folder, os.W_OK | os.X_OK)
