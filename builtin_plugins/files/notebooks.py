"""Changes a notebook's cells, through nbformat, so that it stays valid."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import nbformat

from clio_coder.builtin_plugins.common.documents import read_cells
from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.files.contract import EditCell, Replacement
from clio_coder.builtin_plugins.files.editing import edited
from clio_coder.schemas.errors import UserError

BOUNDARY = "\x1e\n"
"""Stands between two cells' sources while an edit looks for its place."""
FIRST_WITH_IDS = 5


def with_edits(text: str, edits: Sequence[Replacement]) -> str:
    """Apply edits that quote cells as `read` shows them, or else the JSON around the cells."""
    notebook = _parse(text)
    try:
        sources = edited(BOUNDARY.join(f"{cell.source}\n" for cell in notebook.cells), edits)
    except UserError:
        with suppress(UserError):
            raw = edited(text, edits)
            before, after = read_cells(text.encode()) or [], read_cells(raw.encode())
            # Only running a cell may change its outputs.
            if after and [cell.outputs for cell in after] == [cell.outputs for cell in before]:
                return raw
        raise
    if len(parts := sources.split(BOUNDARY)) != len(notebook.cells):
        raise UserError("An edit must stay within one cell. To add or delete one, use `notebook`.")
    for cell, source in zip(notebook.cells, parts, strict=True):
        _set_source(cell, source.removesuffix("\n"))
    return _serialized(notebook)


def with_cell(text: str, request: EditCell) -> str:
    notebook = _parse(text) if text.strip() else nbformat.v4.new_notebook()
    cells, number = notebook.cells, request.cell
    is_add = request.action == "add"
    if number is None and is_add:
        number = len(cells)
    if number is None or not (0 if is_add else 1) <= number <= len(cells):
        raise UserError(
            f"It has {counted(len(cells), 'cell')}. Give `cell` as `read` numbers them."
        )
    if request.action == "delete":
        del cells[number - 1]
    elif is_add:
        cells.insert(number, _new_cell(notebook, request.cell_type or "code", request.source))
    elif request.cell_type in (None, cells[number - 1].cell_type):
        _set_source(cells[number - 1], request.source)
    else:
        cells[number - 1] = _new_cell(notebook, request.cell_type or "code", request.source)
    return _serialized(notebook)


def _parse(text: str) -> Any:
    """Unlike `nbformat.reads`, this adds no ids and drops no unknown fields."""
    if read_cells(text.encode(errors="replace")) is None:
        raise UserError("It is no valid notebook of version 4. Mend its JSON with edit or write.")
    try:
        return nbformat.v4.reads(text)
    except (AttributeError, TypeError, KeyError) as error:
        raise UserError(f"It is no whole notebook ({error}). Write it anew.") from None


def _serialized(notebook: Any) -> str:
    with warnings.catch_warnings(action="ignore"):
        return f"{nbformat.v4.writes(notebook)}\n"


def _new_cell(notebook: Any, kind: str, source: str) -> Any:
    cell = getattr(nbformat.v4, f"new_{kind}_cell")(source)
    if notebook.get("nbformat_minor", 0) < FIRST_WITH_IDS:
        del cell["id"]
    return cell


def _set_source(cell: Any, source: str) -> None:
    """A changed cell loses its output, which the old code made."""
    if source != cell.source and cell.cell_type == "code":
        cell.outputs, cell.execution_count = [], None
    cell.source = source
