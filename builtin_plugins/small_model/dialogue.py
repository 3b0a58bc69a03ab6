"""The exchange with the model. It only grows or goes back, so the server reads each part once."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from clio_coder.schemas.agent import GuideModel
from clio_coder.schemas.conversation import AssistantMessage, ModelMessage, Text, UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Generate

ROLE = "You are a careful programmer, working in the user's project. Be brief."
MAX_INSTRUCTION_CHARACTERS = 2000
EARLIER_MESSAGES, EARLIER_CHARACTERS = 4, 600
CHOICE_TOKENS, ANSWER_TOKENS = 160, 700
RESAMPLING_TEMPERATURE = 0.9
END_OF_CODE = "\n```\n"


class Mark(NamedTuple):
    messages: tuple[ModelMessage, ...]
    pending: tuple[str, ...]


class Written(NamedTuple):
    remark: str
    code: str


class Dialogue:
    def __init__(self, request: GuideModel) -> None:
        self._request = request
        self._messages: tuple[ModelMessage, ...] = ()
        self._pending: tuple[str, ...] = ()
        self._system = f"{ROLE}\n\n{request.instructions[:MAX_INSTRUCTION_CHARACTERS]}".strip()
        self._opens_bare = False
        """Whether its code blocks name no language, so that their start looks like an end."""
        self.is_resampling = False
        """Whether to vary the replies, since the likeliest one did not work."""
        spoken = [m for m in request.messages if isinstance(m, UserMessage | AssistantMessage)]
        *earlier, last = [message for message in spoken if message.text]
        for message in earlier[-EARLIER_MESSAGES:]:
            who = "the user" if isinstance(message, UserMessage) else "you"
            self.show(f"Earlier, {who} said: {message.text[:EARLIER_CHARACTERS]}")
        self._images = last.images if isinstance(last, UserMessage) else ()
        self.show(f"Task: {last.text if request.task in last.text else request.task}")

    def show(self, text: str) -> None:
        """Add text to the next question."""
        self._pending += (text,)

    def mark(self) -> Mark:
        return Mark(self._messages, self._pending)

    def go_back(self, mark: Mark) -> None:
        self._messages, self._pending = mark

    async def choose(self, question: str, **fields: Any) -> dict[str, Any]:
        """Return the fields of a JSON reply. A server may ignore the schema, so check them."""
        schema: dict[str, Any] = {"type": "object", "properties": fields, "required": list(fields)}
        schema |= {"additionalProperties": False}
        keys = ", ".join(f'"{name}"' for name in fields)
        prompt = f"{question} Reply in JSON, with {keys}."
        reply = await self._ask(prompt, max_tokens=CHOICE_TOKENS, answer_schema=schema)
        with suppress(ValueError, RecursionError):
            found = json.JSONDecoder().raw_decode(reply.text[reply.text.index("{") :])[0]
            return {name: found[name] for name in fields if name in found}
        word = reply.text.strip(" \n.\"'`*")
        return {name: word for name, field in fields.items() if word in field.get("enum", ())}

    async def pick(self, question: str, name: str, options: Sequence[str]) -> str | None:
        chosen = (await self.choose(question, **{name: {"enum": list(options)}})).get(name)
        return chosen if chosen in options else None

    async def write(self, question: str, max_tokens: int, *, nests: bool = False) -> Written | None:
        """Return a whole code block and the words before it. With `nests` it may hold others."""
        mark, stop = self.mark(), () if nests or self._opens_bare else (END_OF_CODE,)
        reply = await self._ask(question, max_tokens=max_tokens, stop=stop)
        if stop and reply.stop == "end" and "```" not in reply.text:
            self._opens_bare = True
            self.go_back(mark)
            return await self.write(question, max_tokens)
        opening = re.search(r"(?m)(`{3,})[^\n`]*\n", reply.text)
        if not opening:
            return None
        rest = reply.text[opening.end() :]
        ends = [end.start() for end in re.finditer(rf"(?m)^ {{0,3}}{opening[1]}\s*$", rest)]
        if not ends and reply.stop != "end":
            return None
        code = rest[: ends[-1 if nests else 0]] if ends else rest
        sentence = re.match(r".*?\.(?=\s|$)|", reply.text[: opening.start()].strip())
        return Written(sentence[0] if sentence else "", code.rstrip() + "\n")

    async def answer(self, question: str) -> str:
        """The user sees this reply as it is written."""
        shown = {"session_id": self._request.session.id, "finds_calls": True}
        for words in (question, "Answer in plain words, with no tool call."):
            reply = await self._ask(words, max_tokens=ANSWER_TOKENS, **shown)
            if reply.text.strip() and not reply.calls:
                return reply.text
        raise UserError("The model gave no answer. Reword the task, or use a larger model.")

    async def _ask(self, question: str, **options: Any) -> AssistantMessage:
        route, images = self._request.route, () if self._messages else self._images
        temperature = RESAMPLING_TEMPERATURE if self.is_resampling else route.choice.temperature
        choice = replace(route.choice, thinking="off", temperature=temperature or 0.0)
        messages = (*self._messages, UserMessage("\n\n".join([*self._pending, question]), images))
        settings, route = self._request.session.settings, replace(route, choice=choice)
        reply = await self._request.generate(
            Generate(settings, route, self._system, messages, **options)
        )
        is_open = reply.text.count("```") % 2
        kept = AssistantMessage((Text((reply.text or "...") + "\n```" * is_open),))
        self._messages, self._pending = (*messages, kept), ()
        return reply
