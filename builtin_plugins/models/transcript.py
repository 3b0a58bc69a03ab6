"""A conversation encoded for one model's API, kept so that no message is encoded twice."""

import math
import operator
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.documents import fit_image
from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.models.tool_calls import as_plain_text
from clio_coder.builtin_plugins.models.wires import ProviderApi
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Image,
    ModelMessage,
    Thinking,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from clio_coder.schemas.models import Route


class Omissions(NamedTuple):
    """What a server has refused of this conversation, so that it is no longer sent."""

    images: frozenset[Image] = frozenset()
    reasoning_before: float = 0
    """The place of the first message whose reasoning is sent."""
    has_plain_roles: bool = False
    """Only the user and the model speak in turn, and the system prompt opens the first message."""
    has_plain_calls: bool = False
    """Calls and their results go as text."""


def images_in(message: ModelMessage) -> tuple[Image, ...]:
    if isinstance(message, ToolMessage):
        return message.result.images
    return message.images if isinstance(message, UserMessage) else ()


class Transcript:
    """The encoded turns of one conversation, without what its server has refused."""

    def __init__(self, api: ProviderApi, route: Route) -> None:
        self._api, self._route = api, route
        self.encoding_key = (route.name, route.runtime, route.vision, route.knows_tools, api.path)
        """All that the encoding of a message depends on."""
        self._messages: list[ModelMessage] = []
        self._ends: list[int] = []
        """For each turn, how many messages there are up to its end."""
        self._turns: list[bytes] = []
        self._system = ""
        self.omissions = Omissions()
        self.call_ids: set[str] = set()
        self.notices: list[str] = []
        """What the user has yet to be told was left out."""

    @property
    def size(self) -> int:
        return sum(map(len, self._turns)) + len(self._system)

    def omit(self, omissions: Omissions) -> None:
        self.omissions, self._messages, self._ends, self._turns = omissions, [], [], []

    def has_new_images(self, messages: Sequence[ModelMessage]) -> bool:
        return any(map(images_in, messages[self._count_same(messages) :]))

    def encode(self, system: str, messages: Sequence[ModelMessage]) -> msgspec.Raw:
        """Return the JSON list of a request's messages."""
        is_folded, same = self.omissions.has_plain_roles, self._count_same(messages)
        if is_folded and system != self._system:
            same = 0
        self._system = system
        while self._ends and self._ends[-1] > same:
            del self._ends[-1], self._turns[-1]
        if same < len(self._messages) and same < self.omissions.reasoning_before < math.inf:
            self.omissions = self.omissions._replace(reasoning_before=same)
        del self._messages[self._ends[-1] if self._ends else 0 :]
        fresh = messages[len(self._messages) :]
        for _, group in groupby(fresh, lambda message: isinstance(message, AssistantMessage)):
            turn = list(group)
            folded = [UserMessage(system)] if is_folded and system and not self._turns else []
            self._turns.append(_json_items(self._to_wire([*folded, *turn])))
            self._messages += turn
            self._ends.append(len(self._messages))
        system_messages = b"" if is_folded else _json_items(self._api.system_messages(system))
        return msgspec.Raw(b"[%b]" % b",".join(filter(None, (system_messages, *self._turns))))

    def alternatives(self, messages: Sequence[ModelMessage]) -> Iterator[tuple[str, Omissions]]:
        """Yield what a server may be objecting to, the smallest loss first, and what avoids it."""
        now = self.omissions
        last = max(
            (n for n, m in enumerate(messages) if isinstance(m, AssistantMessage)), default=0
        )
        older, newer = (
            frozenset(image for m in part for image in images_in(m)) - now.images
            for part in (messages[:last], messages[last:])
        )
        yield "its usual order of roles", now._replace(has_plain_roles=True)
        # A server that has too many images should lose the older ones.
        for images in (older - newer, newer, older | newer):
            yield counted(len(images), "image"), now._replace(images=now.images | images)
        # One that objects to reasoning a second time objects to all of it.
        reasoning_before = math.inf if now.reasoning_before else len(messages)
        yield "the model's earlier reasoning", now._replace(reasoning_before=reasoning_before)
        plain = now._replace(has_plain_roles=True, has_plain_calls=True)
        yield "roles for tools, whose calls go as text", plain
        bare = plain._replace(images=now.images | older | newer, reasoning_before=reasoning_before)
        yield "images, earlier reasoning and roles for tools", bare

    def _count_same(self, messages: Sequence[ModelMessage]) -> int:
        """Return how many messages at the start are the very ones that were encoded before."""
        return sum(takewhile(bool, map(operator.is_, self._messages, messages)))

    def _to_wire(self, turn: list[ModelMessage]) -> list[dict[str, object]]:
        if self.omissions.has_plain_calls or not self._route.knows_tools:
            turn = list(map(as_plain_text, turn))
        replies = [message for message in turn if isinstance(message, AssistantMessage)]
        if not replies:
            seen = [self._fit_images(m) for m in turn if not isinstance(m, AssistantMessage)]
            results = [message for message in seen if isinstance(message, ToolMessage)]
            user_messages = [message for message in seen if isinstance(message, UserMessage)]
            alternates = self.omissions.has_plain_roles
            return self._api.user_turn(results, user_messages, alternates=alternates)
        blocks = [block for reply in replies for block in self._portable(reply).blocks]
        self.call_ids.update(block.id for block in blocks if isinstance(block, ToolCall))
        return self._api.model_turn(AssistantMessage(tuple(blocks)))

    def _portable(self, reply: AssistantMessage) -> AssistantMessage:
        """Reasoning and signatures mean something only to the model that made them."""
        is_wanted = len(self._messages) >= self.omissions.reasoning_before
        if is_wanted and reply.model == self._route.name:
            return reply
        kept = (block for block in reply.blocks if not isinstance(block, Thinking))
        return replace(reply, blocks=tuple(replace(block, echo={}) for block in kept))

    def _fit_images(self, message: UserMessage | ToolMessage) -> UserMessage | ToolMessage:
        holder = message.result if isinstance(message, ToolMessage) else message
        if not holder.images:
            return message
        text, images = holder.text, []
        for image in holder.images:
            if not self._route.vision:
                why = f"{self._route.name} can't see images"
            elif image in self.omissions.images:
                why = "the server refused it"
            elif fit := fit_image(image.data):
                images.append(fit)
                continue
            else:
                why = "it is no PNG, JPEG, GIF or WebP picture, or is too large to scale"
            text += f"\n[An image was left out, because {why}.]"
            if image not in self.omissions.images:
                self.notices.append(f"An image was left out, because {why}.")
        shown = replace(holder, text=text, images=tuple(images))
        return shown if isinstance(shown, UserMessage) else replace(message, result=shown)


def _json_items(items: list[dict[str, object]]) -> bytes:
    return msgspec.json.encode(items)[1:-1]
