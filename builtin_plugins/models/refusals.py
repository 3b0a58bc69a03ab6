"""Learns from a server's refusals which options a model takes, in place of a table of models."""

import re

from msgspec.structs import replace

from clio_coder.builtin_plugins.models.failures import complains
from clio_coder.builtin_plugins.models.wires import Json
from clio_coder.schemas.models import Generate

ROOM_TO_THINK = 2000
SAMPLING = ("temperature", "top_p", "top_k", "min_p")
THINKING_FIELDS = {
    "reasoning_effort": "reasoning.effort|support thinking|thinking.(budget|level|mode)",
    "reasoning": r"reasoning\.(effort|summary)|reasoning (is mandatory|summaries)|support thinking",
    "thinking": r"thinking\.(type|enabled|adaptive)|support(ed)? (\w+ )?thinking|thinking is not",
}
OPTIONAL_FIELDS = {
    **{name: name for name in (*SAMPLING, "stream_options", "prompt_cache_key", "cache_control")},
    "chat_template_kwargs": "chat_template_kwargs",
    "tool_choice": "tool.choice",
    "stop": r"\bstop\b",
    "response_format": "response.format|json.schema",
    "text": r"text\.format",
    "include": "encrypted content is not supported|.include.",
    "output_config": "output_config|effort",
    **THINKING_FIELDS,
}
"""What a request can do without, each with the words in which a server refuses it."""
OUTPUT_LIMIT = r"max_\w*tokens\b.{0,60}?(?:\d > |at most |less than or equal to .?)(\d+)"
STALE_REASONING = "invalid .signature. in .thinking|invalid_encrypted_content|thought.signature"


class Refusals:
    """What one model at one address has refused so far."""

    def __init__(self) -> None:
        # With its value, for a model that refuses one thinking level may take another.
        self._fields: list[tuple[str, object]] = []
        self._renamed: dict[str, str] = {}
        self._must_think = False
        self._thinking_types: tuple[str, ...] = ()
        self._efforts: tuple[str, ...] = ()
        self._max_tokens = 0
        self.takes_tools = True
        self.key_headers: tuple[str, ...] = ()
        """The one place for the key, if the server refused it in two."""

    def fitted(self, request: Generate) -> Generate:
        route = request.route if self.takes_tools else replace(request.route, knows_tools=False)
        route = replace(route, thinking_types=self._thinking_types or route.thinking_types)
        most = self._max_tokens or route.max_output_tokens
        route = replace(route, efforts=self._efforts or route.efforts, max_output_tokens=most)
        types, limit = set(route.thinking_types), request.max_tokens
        limit = limit and min(limit, self._max_tokens or limit)
        always_thinks = self._must_think or (types and not types & {"disabled", "between_tools"})
        if always_thinks and route.choice.thinking == "off":
            # With no level at all, a model that can't stop thinking would think hard.
            route = replace(route, choice=replace(route.choice, thinking="low"))
            limit = limit and min(limit + ROOM_TO_THINK, route.max_output_tokens)
        return replace(request, route=route, max_tokens=limit)

    def left_out_of(self, body: Json) -> Json:
        return {
            self._renamed.get(name, name): value
            for name, value in body.items()
            if value is not None and (name, value) not in self._fields
        }

    def learn(self, said: str, request: Generate, sent: Json) -> set[str]:
        """Return the optional fields that a refusal is about, if any."""
        if "max_tokens" in sent and complains(said, "use .{0,2}max_completion_tokens"):
            self._renamed["max_tokens"] = "max_completion_tokens"
            return {"max_tokens"}
        if (most := re.search(OUTPUT_LIMIT, said)) and not self._max_tokens:
            self._max_tokens = int(most[1])
            return {"max_tokens"}
        listed = re.findall(r"'(\w+)'", said.partition("Supported values are")[2])
        if "low" in listed and complains(said, "effort") and not self._efforts:
            self._efforts = tuple(listed)
            return {"effort"}
        asked = sent.get("thinking", {}).get("type")
        offered = [kind for kind in ("adaptive", "between_tools") if complains(said, kind)]
        if asked in ("disabled", "enabled") and offered and not self._thinking_types:
            self._thinking_types = ("adaptive", *offered, *["disabled"] * (asked == "enabled"))
            return {"thinking"}
        optional = sent.keys() & OPTIONAL_FIELDS.keys()
        names = {name for name in optional if complains(said, OPTIONAL_FIELDS[name])}
        if request.route.choice.thinking == "off" and names & THINKING_FIELDS.keys():
            self._must_think = True
        else:
            self._fields += [(name, sent[name]) for name in names]
        return names


def is_about_stale_reasoning(said: str) -> bool:
    """Sealed reasoning may hold only for the key, and the very history, that it was made with."""
    return complains(said, STALE_REASONING)
