"""Tells the model what an edit broke: its new syntax errors and the linter's new findings."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas.checks import ReviewEdit
from clio_coder.schemas.sandbox import RunToEnd

PLUGIN = Plugin(
    __name__,
    {
        ReviewEdit: "review:review",
    },
    sends=(RunToEnd,),
)
