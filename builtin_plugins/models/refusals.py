"""Learns from a server's refusals which options a model takes, in place of a table of models."""

import re

from msgspec.structs import replace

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
STALE_REASONING = "invalid .signature. in .thinking|invalid_encrypted_content|thought.signature"


class Refusals:
    """What one model at one address has refused so far."""

    def __init__(self) -> None:
        # With its value, for a model that refuses one thinking level may take another.
        self._fields: list[tuple[str, object]] = []
        self._renamed: dict[str, str] = {}
        self._must_think = False
        self._thinking_types: tuple[str, ...] = ()
        self.takes_tools = True
        self.key_headers: tuple[str, ...] = ()
        """The one place for the key, if the server refused it in two."""

    def fitted(self, request: Generate) -> Generate:
        route = request.route if self.takes_tools else replace(request.route, knows_tools=False)
        route = replace(route, thinking_types=self._thinking_types or route.thinking_types)
        types, limit = set(route.thinking_types), request.max_tokens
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
        if "max_tokens" in sent and _complains(said, "use .{0,2}max_completion_tokens"):
            self._renamed["max_tokens"] = "max_completion_tokens"
            return {"max_tokens"}
        asked = sent.get("thinking", {}).get("type")
        offered = [kind for kind in ("adaptive", "between_tools") if _complains(said, kind)]
        if asked in ("disabled", "enabled") and offered and not self._thinking_types:
            self._thinking_types = ("adaptive", *offered, *["disabled"] * (asked == "enabled"))
            return {"thinking"}
        optional = sent.keys() & OPTIONAL_FIELDS.keys()
        names = {name for name in optional if _complains(said, OPTIONAL_FIELDS[name])}
        if request.route.choice.thinking == "off" and names & THINKING_FIELDS.keys():
            self._must_think = True
        else:
            self._fields += [(name, sent[name]) for name in names]
        return names


def is_about_stale_reasoning(said: str) -> bool:
    """Sealed reasoning may hold only for the key, and the very history, that it was made with."""
    return _complains(said, STALE_REASONING)


def _complains(said: str, words: str) -> bool:
    # Some servers go on to quote the whole request, which names every field.
    complaint = re.split(r"""input\\?['"]: ?\{""", said)[0]
    return re.search(words, complaint, re.IGNORECASE) is not None
