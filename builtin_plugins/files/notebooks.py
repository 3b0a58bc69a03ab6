"""Notebooks as text."""

import re
from typing import Any

import msgspec

from clio_coder.builtin_plugins.common.text import head_and_tail
from clio_coder.schemas.bus import Data

MAX_OUTPUT_BYTES = 2000

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class _Output(Data):
    text: str | list[str] = ""
    data: dict[str, Any] = {}
    ename: str = ""
    evalue: str = ""


class _Cell(Data):
    cell_type: str
    source: str | list[str] = ""
    outputs: list[_Output] = []


class _Notebook(Data):
    cells: list[_Cell]


def notebook_text(data: bytes) -> str | None:
    """Return the cells with their outputs, or None for a broken notebook, best read as text."""
    try:
        notebook = msgspec.json.decode(data, type=_Notebook)
    except (ValueError, RecursionError):
        return None
    parts = ["[A notebook's cells. The file itself is JSON, so edit one source line at a time.]"]
    for number, cell in enumerate(notebook.cells, 1):
        parts += [f"--- Cell {number} ({cell.cell_type}) ---", "".join(cell.source).rstrip("\n")]
        if printed := "\n".join(map(_output_text, cell.outputs)):
            parts += ["--- Output ---", head_and_tail(_COLOUR.sub("", printed), MAX_OUTPUT_BYTES)]
    return "\n".join(parts)


def _output_text(output: _Output) -> str:
    if output.ename:
        return f"{output.ename}: {output.evalue}"
    text = output.data.get("text/plain", output.text)
    plain = "".join(map(str, text)) if isinstance(text, list) else str(text)
    pictures = [f"[{kind}]" for kind in output.data if kind.startswith("image/")]
    return " ".join(filter(None, [plain.rstrip("\n"), *pictures]))
