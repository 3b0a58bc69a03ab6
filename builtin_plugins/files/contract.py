"""The file tools as the model sees them. Every word here is sent with every request."""

import contextlib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from clio_coder.builtin_plugins.common.fs import absolute_path
from clio_coder.builtin_plugins.common.text import rename_arguments
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.settings import Section
from clio_coder.schemas.tools import Footprint, ToolRequest

PATH = ("file_path", "filePath", "filepath", "file", "filename", "directory", "dir")
EDIT_KEYS = {
    "oldText": ("old_text", "old_string", "oldString", "old_str", "old", "search"),
    "newText": ("new_text", "new_string", "newString", "new_str", "new", "replace"),
    "replaceAll": ("replace_all", "all"),
}


class ReadLimits(Section):
    path = "safety.limits"
    guarded = True
    tightens = {"read_bytes_per_call": "lower"}

    read_bytes_per_call: Annotated[int, Meta(ge=1024)] = 51_200
    """The most that one call of `read` returns."""


class ReadFile(ToolRequest):
    """Read a text file, image, PDF, notebook, or HDF5, NetCDF, Parquet or NumPy data."""

    path: str
    offset: Annotated[int, Meta(description="First line, from 1")] = 0
    limit: int = 0
    tail: Annotated[int, Meta(description="Last N lines")] = 0
    line_numbers: bool = False

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return rename_arguments(
            arguments, path=PATH, offset=("start_line",), line_numbers=("lineNumbers",)
        )

    def footprint(self) -> Footprint:
        return Footprint("read", self.path, reads=(path_of(self),))


class WriteFile(ToolRequest):
    """Create or overwrite a file."""

    path: str
    # Every message already has an attribute called `content`.
    text: str = msgspec.field(name="content")

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return rename_arguments(arguments, path=PATH, content=("contents", "text", "file_text"))

    def footprint(self) -> Footprint:
        return Footprint("write", self.path, writes=(path_of(self),), diff=_hunk("", self.text))


class Replacement(Data, rename="camel"):
    old_text: str
    new_text: str
    replace_all: bool = False


class EditFile(ToolRequest):
    """Replace text in a file. Each oldText must occur once, unless replaceAll."""

    path: str
    edits: tuple[Replacement, ...]

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        given = rename_arguments(arguments, path=PATH, **EDIT_KEYS)
        if "edits" not in given and "oldText" in given:
            given["edits"] = {key: given.pop(key) for key in EDIT_KEYS if key in given}
        if isinstance(given.get("edits"), str):
            with contextlib.suppress(ValueError, RecursionError):
                given["edits"] = msgspec.json.decode(given["edits"])
        if isinstance(given.get("edits"), dict):
            given["edits"] = [given["edits"]]
        if isinstance(given.get("edits"), list):
            is_all = given.pop("replaceAll", None)
            shared = {} if is_all is None else {"replaceAll": is_all}
            given["edits"] = [
                shared | rename_arguments(edit, **EDIT_KEYS) if isinstance(edit, dict) else edit
                for edit in given["edits"]
            ]
        return given

    def footprint(self) -> Footprint:
        diff = "".join(
            _hunk(edit.old_text, edit.new_text, " everywhere" if edit.replace_all else "")
            for edit in self.edits
        )
        return Footprint("write", self.path, writes=(path_of(self),), diff=diff, is_edit=True)


class EditCell(ToolRequest):
    """Replace, add or delete a cell of a Jupyter notebook. A changed cell loses its output."""

    path: str
    action: Literal["replace", "add", "delete"] = "replace"
    cell: Annotated[int | None, Meta(description="From 1. add goes after it; 0 is the top")] = None
    source: str = ""
    cell_type: Literal["code", "markdown", "raw"] | None = None

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return rename_arguments(
            arguments, path=(*PATH, "notebook_path"), source=("new_source", "content")
        )

    def footprint(self) -> Footprint:
        if self.action == "replace" and not self.source:
            raise UserError("Give the cell's new `source`. To remove it, use the action delete.")
        change = f"{self.action} cell {self.cell or ''}".strip()
        diff = _hunk("", self.source, f" {change}")
        return Footprint(
            "write", f"{self.path}: {change}", writes=(path_of(self),), diff=diff, is_edit=True
        )


class SearchFiles(ToolRequest):
    """Search file contents by regex."""

    pattern: str
    path: str = ""
    mode: Literal["content", "files", "count"] = "content"
    glob: str = ""
    ignore_case: bool = False
    literal: bool = False
    context: int = 0
    limit: int = 100
    include_ignored: bool = False

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return rename_arguments(
            arguments,
            path=PATH,
            pattern=("query", "regex"),
            glob=("include",),
            ignore_case=("ignoreCase", "case_insensitive", "-i"),
        )

    def footprint(self) -> Footprint:
        return Footprint("read", f"{self.pattern} {self.path}".strip(), reads=(path_of(self),))


class FindFiles(ToolRequest):
    """Find files by glob."""

    pattern: str
    path: str = ""
    order: Literal["path", "mtime"] = "path"
    limit: int = 500

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return rename_arguments(arguments, path=PATH, pattern=("glob", "name"))

    def footprint(self) -> Footprint:
        return Footprint("read", f"{self.pattern} {self.path}".strip(), reads=(path_of(self),))


class ListFolder(ToolRequest):
    """List a folder."""

    path: str = ""
    limit: int = 500

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return rename_arguments(arguments, path=PATH)

    def footprint(self) -> Footprint:
        return Footprint("read", self.path or ".", reads=(path_of(self),))


ChangeRequest = WriteFile | EditFile | EditCell
FileRequest = ReadFile | ChangeRequest | SearchFiles | FindFiles | ListFolder


def path_of(request: FileRequest) -> Path:
    """Return the absolute path that a call names, with its links unresolved."""
    if "\0" in request.path:
        raise UserError("A path can't hold a NUL character. Nothing was done.")
    return absolute_path(request.call.session.workspace, request.path)


def _hunk(old: str, new: str, remark: str = "") -> str:
    """Show a requested change without opening the file, which may turn out to be a secret."""
    lines = [f"-{line}" for line in old.splitlines()] + [f"+{line}" for line in new.splitlines()]
    return "\n".join([f"@@ @@{remark}", *lines, ""])
