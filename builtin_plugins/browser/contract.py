"""The tool as the model sees it."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from clio_coder.builtin_plugins.common.fs import absolute_path
from clio_coder.builtin_plugins.common.text import rename_arguments
from clio_coder.schemas.tools import Footprint, ToolRequest

Verb = Literal[
    "open", "read", "click", "type", "press", "select", "scroll", "wait", "back", "forward",
    "reload", "tabs", "close", "dialog", "screenshot", "upload", "download", "script",
]  # fmt: skip
_CHANGING = ("click", "type", "press", "select", "dialog", "upload", "download")


class Browse(ToolRequest):
    """Use a web browser that the user shares: for sign-ins, scripts, forms and local apps. For a
    plain public page use web_fetch. `open` and `read` return the page with a ref for each element.
    Never enter a password: ask the user to sign in."""

    action: Verb
    url: Annotated[str, Meta(description="open, download: in a new tab, unless `page`")] = ""
    page: Annotated[str, Meta(description="A tab's id; by default the last one used")] = ""
    ref: Annotated[str, Meta(description="An element of the last read, such as e5")] = ""
    text: Annotated[
        str,
        Meta(
            description="type, dialog: what to enter. press: a key, such as Enter. wait: text to "
            "wait for. read: show only lines with it. script: JavaScript"
        ),
    ] = ""
    values: Annotated[tuple[str, ...], Meta(description="select: options. upload: paths")] = ()
    submit: Annotated[bool, Meta(description="type: then press Enter")] = False
    accept: Annotated[bool, Meta(description="dialog: false dismisses it")] = True
    pixels: Annotated[int, Meta(description="scroll: down, or up if negative")] = 600
    seconds: Annotated[float, Meta(ge=0, le=300, description="wait, without `text`")] = 1
    offset: Annotated[int, Meta(ge=0, description="read: lines to skip")] = 0

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        given = rename_arguments(
            arguments,
            url=("address",),
            page=("tab", "page_id"),
            text=("key", "script", "code"),
            values=("value", "paths", "path", "files"),
        )
        if isinstance(given.get("values"), str):
            given["values"] = [given["values"]]
        if isinstance(given.get("url"), str) and given["url"]:
            from clio_coder.builtin_plugins.browser.addresses import completed

            given["url"] = completed(given["url"])
        return given

    @property
    def files(self) -> tuple[Path, ...]:
        names = self.values if self.action == "upload" else ()
        return tuple(absolute_path(self.call.session.workspace, name) for name in names)

    def footprint(self) -> Footprint:
        summary = f"{self.action} {self.url or self.ref or self.page}".strip()
        if self.action == "script":
            reason = "The script runs in the page, signed in as you are there."
            return Footprint("execute", summary, needs_user=("browser-script", reason))
        if self.action in _CHANGING:
            # The user's grant of the site is the approval, and the tool checks that itself.
            return Footprint("write", summary, reads=self.files, approved=True)
        return Footprint("read", summary, urls=(self.url,) if self.url else ())
