"""The tool as the model sees it, and where a conversation keeps that it has a notebook."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from clio_coder.schemas.sessions import Session
from clio_coder.schemas.tools import Footprint, ToolRequest


def choice_file(session: Session) -> Path:
    return session.folder / "marimo.json"


class UseNotebook(ToolRequest):
    """Work in the live marimo notebook that the user sees; don't edit its file. `add`, `edit` and
    `run` run a cell and those that depend on it. `execute` runs scratch code, which sees the
    notebook's variables and leaves none. Each variable is defined in one cell only."""

    action: Literal["cells", "execute", "add", "edit", "run", "delete"]
    code: Annotated[str, Meta(description="Python, for execute, add and edit")] = ""
    cell: Annotated[str, Meta(description="An id from `cells`, for edit, run and delete")] = ""
    timeout_s: Annotated[float, Meta(gt=0)] = 300

    def footprint(self) -> Footprint:
        summary = " ".join(filter(None, (self.action, self.cell, self.code)))
        if self.action == "cells":
            return Footprint("read", summary)
        # Code in the kernel can do what it could in a shell, so it takes the same route.
        command = shlex.join(("python", "-c", self.code or f"# {summary}"))
        return Footprint("execute", summary, command=command, cwd=self.call.session.workspace)
