"""Reads web pages."""

from clio_coder.builtin_plugins.common.plugin import IfLoaded, Plugin
from clio_coder.builtin_plugins.web_fetch.contract import FetchPage
from clio_coder.schemas.sessions import SessionClosed
from clio_coder.schemas.tools import Tool

PLUGIN = Plugin(
    __name__,
    {
        Tool("web_fetch", FetchPage, on_demand=True): "pages:Pages.fetch",
        IfLoaded(SessionClosed): "pages:Pages.forget",
    },
)
