"""Jupyter notebooks as text, for reading and for diffs."""

import json
import re
from collections.abc import Iterator
from typing import Any
from zlib import crc32

import msgspec

from clio_coder.builtin_plugins.common.text import head_and_tail
from clio_coder.schemas.bus import Data

MAX_OUTPUT_BYTES = 2000
COLOUR = r"\x1b\[[0-9;]*m"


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
