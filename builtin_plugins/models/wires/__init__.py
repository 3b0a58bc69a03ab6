"""What the three APIs share. Each has a module that builds its requests and reads its replies."""

import re
from abc import ABC, abstractmethod
from binascii import b2a_base64, crc32
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar
from urllib.parse import quote

import msgspec

from clio_coder.builtin_plugins.models.draft import Draft
from clio_coder.builtin_plugins.models.endpoints import Endpoint
from clio_coder.schemas.conversation import AssistantMessage, Image, ToolMessage, UserMessage
from clio_coder.schemas.models import Generate
from clio_coder.schemas.providers import Json
from clio_coder.schemas.sessions import ModelChoice

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
SAMPLING = ("temperature", "top_p", "top_k", "min_p")
EMPTY_TEXT = "(empty)"
"""Stands in for empty content, which several providers refuse."""


class ProviderApi(ABC):
    """How to talk to one endpoint."""

    path: ClassVar[str]

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.provider = endpoint.provider

    def path_for(self, model: str) -> str:
        return self.provider.model_path.format(model=quote(model, safe="@")) or self.path

    def system_messages(self, system: str) -> list[Json]:
        """Return what comes before the conversation in the list of messages."""
        return []

    @abstractmethod
    def user_turn(
        self, results: list[ToolMessage], user_messages: list[UserMessage], *, alternates: bool
    ) -> list[Json]:
        """With `alternates`, the model must speak between a result and the user."""

    @abstractmethod
    def model_turn(self, reply: AssistantMessage) -> list[Json]: ...

    @abstractmethod
    def body(self, request: Generate, messages: msgspec.Raw, max_tokens: int | None) -> Json:
        """Return the request. Fields that are None are left out of it."""

    @abstractmethod
    def reader(self, draft: Draft) -> Callable[[Json], None]:
        """Return what takes each event of one reply. It raises ErrorEvent for an error."""


def effort_for(level: str, renamed: Mapping[str, str], taken: Sequence[str]) -> str:
    """Return the level as the server names it, or the nearest that it says that it takes."""
    wanted = "none" if level == "off" else level
    if known := [effort for effort in EFFORTS if effort in taken]:
        return min(known, key=lambda effort: abs(EFFORTS.index(effort) - EFFORTS.index(wanted)))
    return renamed.get(level, level)


def sampling(choice: ModelChoice) -> Json:
    return {name: getattr(choice, name) for name in SAMPLING}


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{b2a_base64(image.data, newline=False).decode()}"


def valid_call_id(call_id: str, pattern: str) -> str:
    """Return the id, or a steady stand-in if it is another provider's and this one refuses it."""
    return call_id if re.fullmatch(pattern, call_id) else f"c{crc32(call_id.encode()):08x}"


def token_count(usage: Json, *path: str) -> int:
    """Return a number of tokens. Servers leave out, or set to null, whatever they don't count."""
    for name in path[:-1]:
        usage = usage.get(name) or {}
    return int(usage.get(path[-1]) or 0)
