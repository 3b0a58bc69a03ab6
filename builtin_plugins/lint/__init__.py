"""Tells the model what an edit broke: its new syntax errors and the linter's new findings."""

from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import ReviewEdit
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.sandbox import RunToEnd


@hookimpl
def manifest() -> Manifest:
    return Manifest(
        "Reports what an edit broke", Envelope(sends=(RunToEnd,), handles=(ReviewEdit,))
    )


@hookimpl
def connect(bus: Bus) -> None:
    from functools import partial

    from clio_coder.builtin_plugins.lint.review import review

    bus.handle(ReviewEdit, partial(review, bus))
