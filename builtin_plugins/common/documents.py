"""Notebooks, PDFs and images, in the forms that a model can read."""

import io
import json
import logging
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from zlib import crc32

import msgspec
import trio

from clio_coder.builtin_plugins.common.text import head_and_tail
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import Image
from clio_coder.schemas.errors import UserError

MAX_OUTPUT_BYTES = 2000
COLOUR = r"\x1b\[[0-9;]*m"
MAGIC = b"%PDF-"
MAX_CHARACTERS = 4_000_000
MAX_IMAGE_BYTES = 3_750_000
"""Base64 makes this 5 MB, the most that every provider takes."""
MAX_IMAGE_SIDE = 2000
"""The longest side that every provider takes in a request with many images."""
MAX_SOURCE_BYTES = 50_000_000
"""The largest file that we scale."""
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)",
    re.DOTALL,
)


class Output(Data):
    text: str | list[str] = ""
    data: dict[str, Any] = {}
    ename: str = ""
    evalue: str = ""


class Cell(Data):
    cell_type: str
    source: str | list[str] = ""
    outputs: list[Output] = []


class Notebook(Data):
    cells: list[Cell]


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def read_cells(data: bytes) -> list[Cell] | None:
    """Return None for a broken notebook, which is best treated as text."""
    try:
        # Jupyter writes NaN, which only Python's own reader takes.
        return msgspec.convert(json.loads(data), Notebook).cells
    except (ValueError, RecursionError):
        return None


def cells_text(cells: list[Cell], *, is_numbered: bool = True) -> str:
    """In a diff, numbers would make every cell after a new one differ."""
    parts = []
    for number, cell in enumerate(cells, 1):
        title = f"Cell {number}" if is_numbered else "Cell"
        parts += [f"--- {title} ({cell.cell_type}) ---", "".join(cell.source).rstrip("\n")]
        if printed := re.sub(COLOUR, "", "\n".join(map(_output_text, cell.outputs))):
            parts += ["--- Output ---", head_and_tail(printed, MAX_OUTPUT_BYTES)]
    return "".join(f"{part}\n" for part in parts)


def for_diff(name: str, data: bytes) -> bytes:
    cells = read_cells(data) if is_notebook(name) else None
    return data if cells is None else cells_text(cells, is_numbered=False).encode()


def encoded_images(cells: list[Cell]) -> Iterator[tuple[int, str]]:
    """Yield each output's picture in base64, with its cell's number."""
    for number, cell in enumerate(cells, 1):
        for output in cell.outputs:
            if picture := output.data.get("image/png") or output.data.get("image/jpeg"):
                yield (
                    number,
                    "".join(map(str, picture)) if isinstance(picture, list) else str(picture),
                )


def _output_text(output: Output) -> str:
    if output.ename:
        return f"{output.ename}: {output.evalue}"
    text = output.data.get("text/plain", output.text)
    plain = "".join(map(str, text)) if isinstance(text, list) else str(text)
    # The checksum lets a diff show that a picture changed.
    pictures = [
        f"[{kind} {crc32(json.dumps(data).encode()):08x}]"
        for kind, data in output.data.items()
        if kind.startswith("image/")
    ]
    return " ".join(filter(None, [plain.rstrip("\n"), *pictures]))


def pdf_text(data: bytes, name: str) -> str:
    """Return each page's text under a heading. Call it in a trio thread, to stop between pages."""
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    # pypdf logs every flaw that it works around, which would land on the user's terminal.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    parts, size = [], 0
    try:
        pages = PdfReader(io.BytesIO(data)).pages
        for number, page in enumerate(pages, 1):
            trio.from_thread.check_cancelled()
            if size > MAX_CHARACTERS:
                parts.append(f"[The text is too long: pages {number} on are left out.]")
                break
            text = page.extract_text().strip() or "[No text. The page may be a scan.]"
            parts.append(f"--- Page {number} of {len(pages)} ---\n{text}")
            size += len(text)
    except FileNotDecryptedError:
        raise UserError(f"{name} needs a password. Ask the user for an open copy.") from None
    except Exception as error:
        # A damaged file makes pypdf raise nearly anything.
        raise UserError(f"{name} is not a PDF that can be read: {error}") from None
    return "\n".join(parts).encode(errors="replace").decode()


def image_type(head: bytes) -> str | None:
    found = _IMAGE.match(head)
    return f"image/{found.lastgroup}" if found else None


@lru_cache(64)
def fit_image(data: bytes) -> Image | None:
    """Return the image within the limits, or None if it is no image or can't be made to fit."""
    if not (media_type := image_type(data)) or len(data) > MAX_SOURCE_BYTES:
        return None
    from PIL import Image as Picture
    from PIL import ImageOps

    is_small = len(data) <= MAX_IMAGE_BYTES
    try:
        with warnings.catch_warnings(action="ignore"):
            picture: Picture.Image = Picture.open(io.BytesIO(data))
    except Picture.DecompressionBombError:
        return None
    except (OSError, ValueError):
        # The server may read what Pillow can't. If not, it refuses, and the image is left out.
        return Image(media_type, data) if is_small else None
    if is_small and max(picture.size) <= MAX_IMAGE_SIDE:
        return Image(media_type, data)
    try:
        if picture.mode.startswith("I"):  # 16 bits of grey, which a plain conversion would clip.
            picture = picture.convert("I").point(lambda value: value / 256)
        picture = ImageOps.exif_transpose(picture).convert("RGBA")
        picture.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    except (OSError, ValueError, SyntaxError):
        return None
    flat = Picture.alpha_composite(Picture.new("RGBA", picture.size, "white"), picture)
    for kind in ("png", "jpeg")[media_type == "image/jpeg" :]:
        flat.convert("RGB").save(encoded := io.BytesIO(), kind)
        if encoded.tell() <= MAX_IMAGE_BYTES:
            return Image(f"image/{kind}", encoded.getvalue())
    return None
