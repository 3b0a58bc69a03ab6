"""The `read` tool, and a file's bytes as text and back."""

import codecs
import hashlib
import io
import os
import sys
from base64 import b64decode
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common import documents
from clio_coder.builtin_plugins.common.console import require_extra
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.files.access import explained, folder_handle, open_file
from clio_coder.builtin_plugins.files.contract import ReadFile, ReadLimits
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import Image, ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sandbox import RunToEnd, SandboxSettings, Spawn, confinement_of

MAX_LOADED_BYTES = 16 << 20
"""A larger file is only ever streamed."""
HEAD_BYTES = 8192

# The UTF-32 mark begins with the UTF-16 one, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
MAX_LINES, MAX_OUTPUT_IMAGES = 2000, 8
MAX_DOCUMENT_BYTES = 64 << 20
CHUNK_BYTES = 1 << 20
DATA_SECONDS = 20
DATA_SCRIPT = str(Path(__file__).with_name("data_script.py"))
DATA_LIBRARIES = {
    "hdf5": "h5py",
    "netcdf": "netCDF4",
    "parquet": "pyarrow",
    "npy": "numpy",
    "npz": "numpy",
}
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"}


class DataFile(Exception):
    """Raised by `read`, with the kind of data, for a file that `describe_data` must read."""


class Encoding(NamedTuple):
    """A file's byte order mark and codec."""

    mark: bytes = b""
    codec: str = "utf-8"

    @property
    def is_wide(self) -> bool:
        return self.codec != "utf-8"

    def decode(self, data: bytes) -> str:
        """Bytes that aren't UTF-8 become lone surrogates, which `encode` turns back."""
        try:
            return data[len(self.mark) :].decode(self.codec, self._errors)
        except UnicodeDecodeError:
            raise UserError(f"The file is marked as {self.codec} but is not valid.") from None

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec, self._errors)

    @property
    def _errors(self) -> str:
        return "strict" if self.is_wide else "surrogateescape"


def exact_encoding(data: bytes) -> Encoding | None:
    """Return a file's mark and byte order, which an edit must keep, or None if it is binary."""
    marked = (Encoding(mark, codec) for mark, codec in _MARKS if data.startswith(mark))
    encoding = next(marked, Encoding())
    return encoding if data.find(0, 0, HEAD_BYTES) < 0 or encoding.is_wide else None


def is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def legible(text: str) -> str:
    """Spell the bytes that aren't UTF-8 as `\\xe9`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def stamp_of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def stamp_of(file: BinaryIO) -> str:
    """Return a value that changes when the content does, and leave the file at its start."""
    status = os.fstat(file.fileno())
    if status.st_size > MAX_LOADED_BYTES:
        return f"{status.st_size}@{status.st_mtime_ns}"
    stamp = stamp_of_bytes(file.read(status.st_size))
    file.seek(0)
    return stamp


def read(request: ReadFile, target: Path) -> tuple[ToolResult, str]:
    """Return the result, and the stamp that the file had before we read it."""
    if min(request.offset, request.limit, request.tail) < 0:
        raise UserError("offset, limit and tail can't be negative. For the last lines, use tail.")
    if request.tail and request.offset > 1:
        raise UserError("Give offset or tail, not both.")
    with (
        explained("read", request.path),
        folder_handle(target.parent) as folder,
        open_file(folder, target.name) as file,
    ):
        stamp = stamp_of(file)
        head = file.read(HEAD_BYTES)
        if media_type := documents.image_type(head):
            data = _whole(file, documents.MAX_SOURCE_BYTES, request.path)
            if not (image := documents.fit_image(data)):
                raise UserError(f"{request.path} is damaged, or has too many pixels to scale down.")
            side = documents.MAX_IMAGE_SIDE
            scaled = "" if image.data == data else f", scaled to at most {side} pixels"
            text = f"{request.path} ({media_type}, {counted(len(data), 'byte')}{scaled})"
            return ToolResult(text, images=(image,)), stamp
        if kind := _data_kind(head, request.path):
            raise DataFile(kind)
        if documents.is_notebook(request.path):
            cells = documents.read_cells(_whole(file, MAX_DOCUMENT_BYTES, request.path))
            if cells is not None:
                return _read_notebook(cells, request), stamp
        return _window(_as_utf8(file, head, request.path), request), stamp


def _read_notebook(cells: list[documents.Cell], request: ReadFile) -> ToolResult:
    """The pictures are those of the cells whose titles are in the window."""
    text = documents.cells_text(cells) or "[The notebook has no cells.]"
    result = _window(io.BytesIO(text.encode(errors="replace")), request)
    found = [
        one for one in documents.encoded_images(cells) if f"--- Cell {one[0]} (" in result.text
    ]
    images: list[tuple[int, Image]] = []
    for number, encoded in found[:MAX_OUTPUT_IMAGES]:
        with suppress(ValueError):
            if image := documents.fit_image(b64decode(encoded)):
                images.append((number, image))
    if not found:
        return result
    numbers = ", ".join(str(number) for number, _ in images) or "none"
    more = " For the rest, use offset." if len(found) > MAX_OUTPUT_IMAGES else ""
    note = f"[The pictures shown are of cells: {numbers}.{more}]"
    return replace(result, text=f"{result.text}\n{note}", images=tuple(i for _, i in images))


def _whole(file: BinaryIO, limit: int, name: str) -> bytes:
    size = os.fstat(file.fileno()).st_size
    if size > limit:
        raise UserError(
            f"{name} has {size:,} bytes, and the limit for its kind is {limit:,}. "
            "Make a smaller copy with bash and read that."
        )
    file.seek(0)
    return file.read(size)


def _as_utf8(file: BinaryIO, head: bytes, name: str) -> BinaryIO:
    """Return a stream that stands at the start of the file's text."""
    if head.startswith(documents.MAGIC):
        return io.BytesIO(documents.pdf_text(_whole(file, MAX_DOCUMENT_BYTES, name), name).encode())
    if (encoding := exact_encoding(head)) is None:
        raise UserError(f"{name} is a binary file. Inspect it with a program, through bash.")
    if encoding.is_wide:
        return io.BytesIO(encoding.decode(_whole(file, MAX_LOADED_BYTES, name)).encode())
    file.seek(len(encoding.mark))
    return file


def _window(stream: BinaryIO, request: ReadFile) -> ToolResult:
    budget = request.call.session.settings.of(ReadLimits).read_bytes_per_call
    if request.tail:
        return _tail(stream, request, budget)
    first = max(request.offset, 1)
    skipped = _skip_lines(stream, first - 1)
    lines: list[str] = []
    notes: list[str] = []
    while raw := stream.readline(budget + 1):
        number = first + len(lines)
        line = _line(raw, number if request.line_numbers else None)
        size = len(legible(line).encode()) + 1
        if lines and (size > budget or len(lines) >= min(request.limit or MAX_LINES, MAX_LINES)):
            notes.append(f"Lines {first}-{number - 1}. For more, use offset {number}.")
            break
        if size > budget:
            lines.append(legible(line).encode()[:budget].decode(errors="ignore"))
            notes.append(
                f"Line {number} is cut: bash can show the rest. Next: offset {number + 1}."
            )
            break
        lines.append(line)
        budget -= size
    if not lines and skipped:
        raise UserError(f"{request.path} has only {counted(skipped, 'line')}. Lower the offset.")
    return _joined(lines, notes)


def _tail(stream: BinaryIO, request: ReadFile, budget: int) -> ToolResult:
    start = stream.tell()
    total = _skip_lines(stream, 1 << 62) if request.line_numbers else 0
    begin = max(stream.seek(0, os.SEEK_END) - budget, start)
    stream.seek(begin)
    raws = io.BytesIO(stream.read(budget)).readlines()
    if begin > start and len(raws) > 1:
        del raws[0]
    lines: list[str] = []
    for back, raw in enumerate(reversed(raws[-min(request.tail, MAX_LINES) :])):
        line = _line(raw, total - back if request.line_numbers else None)
        budget -= len(legible(line).encode()) + 1
        if lines and budget < 0:
            break
        lines.append(line)
    is_short = len(lines) < request.tail and (begin > start or len(lines) < len(raws))
    notes = [f"Only the last {counted(len(lines), 'line')} fit."] if is_short else []
    return _joined(lines[::-1], notes)


def _skip_lines(stream: BinaryIO, wanted: int) -> int:
    """Move past that many lines, or to the end, and return how many it was."""
    skipped, is_mid_line = 0, False
    while skipped < wanted and (chunk := stream.read(CHUNK_BYTES)):
        trio.from_thread.check_cancelled()
        ends = chunk.count(b"\n")
        if skipped + ends >= wanted:
            stream.seek(-len(chunk.split(b"\n", wanted - skipped)[-1]), os.SEEK_CUR)
            return wanted
        skipped, is_mid_line = skipped + ends, not chunk.endswith(b"\n")
    return skipped + is_mid_line


def _line(raw: bytes, number: int | None) -> str:
    text = raw.removesuffix(b"\n").removesuffix(b"\r").decode(errors="surrogateescape")
    return text if number is None else f"{number}\t{text}"


def _joined(lines: list[str], notes: list[str]) -> ToolResult:
    text, details = "\n".join(lines), {"lines_read": len(lines), "is_cut": bool(notes)}
    if not lines:
        return ToolResult("[The file is empty.]", details=details)
    if not is_unicode(text):
        notes = [*notes, r"Not UTF-8: \xNN stands for one byte. Leave those out of edits."]
    return ToolResult(legible(text) + "".join(f"\n[{note}]" for note in notes), details=details)


def _data_kind(head: bytes, name: str) -> str | None:
    suffix = Path(name).suffix.lower()
    if head.startswith((b"CDF\1", b"CDF\2", b"CDF\5")):
        return "netcdf"
    # MATLAB puts a header of its own first.
    if b"\x89HDF\r\n\x1a\n" in (head[:8], head[512:520]):
        return "netcdf" if suffix in (".nc", ".nc4", ".cdf") else "hdf5"
    if head.startswith(b"PK") and suffix == ".npz":
        return "npz"
    if head.startswith(b"PAR1") and b"\0" in head:
        return "parquet"
    return "npy" if head.startswith(b"\x93NUMPY") else None


async def describe_data(bus: Bus, request: ReadFile, kind: str, path: Path) -> ToolResult:
    """The parsers of HDF5, NetCDF, Parquet and NumPy files are C, so they run in the sandbox."""
    session, name, skipped = request.call.session, request.path, max(request.offset - 1, 0)
    await require_extra("data", DATA_LIBRARIES[kind])
    spawn = Spawn(
        replace(confinement_of(session), read_only=True, network=False),
        (sys.executable, "-I", "-Xutf8", DATA_SCRIPT, kind, str(path), str(skipped)),
        session.workspace,
        ONE_THREAD,
        must_contain=session.settings.of(SandboxSettings).sandbox != "off",
    )
    done = await bus.request(RunToEnd(spawn, DATA_SECONDS))
    text = done.stdout.decode(errors="replace").strip()
    if done.exit_code == 0:
        return ToolResult(text)
    errors = done.stderr.decode(errors="replace").strip().splitlines() or ["its reader crashed"]
    is_late = done.exit_code is None
    cause = f"it took over {DATA_SECONDS} s" if is_late else one_line(errors[-1], 300)
    if not text:
        raise UserError(f"Could not describe {name}: {cause}. It may be damaged, or still open.")
    return ToolResult(f"{text}\n[The rest is missing: {cause}.]")
