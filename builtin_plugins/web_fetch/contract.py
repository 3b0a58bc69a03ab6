"""The tool as the model sees it."""

from typing import Annotated, Any

from msgspec import Meta

from clio_coder.builtin_plugins.common.text import rename_arguments
from clio_coder.schemas.tools import Footprint, ToolRequest


class FetchPage(ToolRequest):
    """Fetch a public web page, text file or PDF by its URL and read it as text."""

    url: str
    offset: Annotated[int, Meta(ge=0, description="Characters to skip")] = 0

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        given = rename_arguments(arguments, url=("uri", "link", "address"))
        if isinstance(url := given.get("url"), str) and ":" not in url.partition("/")[0]:
            given["url"] = f"https://{url.strip().removeprefix('//')}"
        return given

    def footprint(self) -> Footprint:
        return Footprint("read", self.url, urls=(self.url,))
