"""The code that we send to the kernel to read and change cells.

It uses `marimo._code_mode`, which is internal to marimo: hence the exact version that we require.
"""

from clio_coder.builtin_plugins.marimo.declared import UseNotebook
from clio_coder.schemas.errors import UserError

_OPENING = """\
import marimo._code_mode as _mode
async with _mode.get_context() as _book:
"""
_CHANGES = {
    "add": "_book.run_cell(_book.create_cell({code!r}, hide_code=False))",
    "edit": "_book.edit_cell({cell!r}, {code!r}); _book.run_cell({cell!r})",
    "run": "_book.run_cell({cell!r})",
    "delete": "_book.delete_cell({cell!r})",
}
_DESCRIBE = """\
    for _cell in {cells}:
        print(f"# cell {{_cell.id}} ({{_cell.status}})")
        if {with_code}:
            print(_cell.code)
        for _error in _cell.errors:
            print("# error:", _error.msg)
        if _cell.output and _cell.output.data and not _cell.errors:
            _kind, _data = _cell.output.mimetype, str(_cell.output.data)
            print("# output:", _data[:1000] if len(_data) < 20000 else f"[{{_kind}}]")
"""


def scripts_for(request: UseNotebook) -> list[str]:
    """Return what to run, in order. A cell's output can be read only after the run that made it."""
    action = request.action
    if action in ("execute", "add", "edit") and not request.code.strip():
        raise UserError(f"`{action}` needs `code`.")
    if action in ("edit", "run", "delete") and not request.cell:
        raise UserError(f"`{action}` needs `cell`: an id that `cells` lists.")
    if action == "execute":
        return [request.code]
    if action == "cells":
        return [_OPENING + _DESCRIBE.format(cells="_book.cells", with_code=True)]
    change = f"{_OPENING}    {_CHANGES[action].format(code=request.code, cell=request.cell)}"
    if action == "delete":
        return [change]
    changed = -1 if action == "add" else request.cell
    cells = f"[_book.cells[{changed!r}]]"
    return [change, _OPENING + _DESCRIBE.format(cells=cells, with_code=False)]
