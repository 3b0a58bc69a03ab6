"""The three APIs. Each spells requests and reads replies, and only the one in use loads."""

import re
from abc import ABC, abstractmethod
from binascii import b2a_base64, crc32
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec

from clio_coder.builtin_plugins.models.draft import Draft
from clio_coder.builtin_plugins.models.endpoints import Endpoint
from clio_coder.schemas.conversation import AssistantMessage, Image, ToolMessage, UserMessage
from clio_coder.schemas.models import Generate

Json = dict[str, Any]
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
NO_WORDS = "(empty)"
"""Stands in for empty content, which several providers refuse."""


class ProviderApi(ABC):
    """How to talk to one endpoint."""

    path: ClassVar[str]

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.provider = endpoint.provider

    def path_for(self, model: str) -> str:
        return self.provider.model_path.format(model=quote(model, safe="@")) or self.path

    def opening(self, system: str) -> list[Json]:
        """Return what comes before the conversation in the list of messages."""
        return []

    @abstractmethod
    def user_turn(
        self, results: list[ToolMessage], said: list[UserMessage], *, alternates: bool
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


def provider_api_for(endpoint: Endpoint) -> ProviderApi:
    provider_api: ProviderApi = import_module(f"{__name__}.{endpoint.wire}").SPEECH(endpoint)
    return provider_api


def effort_for(level: str, renamed: Mapping[str, str], taken: Sequence[str]) -> str:
    """Return the level as the server names it, or the nearest that it says that it takes."""
    wanted = "none" if level == "off" else level
    if known := [effort for effort in EFFORTS if effort in taken]:
        return min(known, key=lambda effort: abs(EFFORTS.index(effort) - EFFORTS.index(wanted)))
    return renamed.get(level, level)


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{b2a_base64(image.data, newline=False).decode()}"


def conforming(call_id: str, pattern: str) -> str:
    """Return the id, or a steady stand-in if it is another provider's and this one refuses it."""
    return call_id if re.fullmatch(pattern, call_id) else f"c{crc32(call_id.encode()):08x}"


def json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def count(usage: Json, *path: str) -> int:
    """Return a number of tokens. Servers leave out, or set to null, whatever they don't count."""
    for name in path[:-1]:
        usage = usage.get(name) or {}
    return int(usage.get(path[-1]) or 0)
