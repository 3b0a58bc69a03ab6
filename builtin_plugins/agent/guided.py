"""Hands a turn to the plugin that guides a weak model, and journals its steps as ordinary ones."""

import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from msgspec.structs import replace

from clio_coder.builtin_plugins.agent.compaction import Requester
from clio_coder.builtin_plugins.agent.conversation import Conversation
from clio_coder.builtin_plugins.agent.limits import check_cost
from clio_coder.builtin_plugins.agent.system_prompt import standing_instructions
from clio_coder.schemas.agent import GuidedAnswer, GuideModel
from clio_coder.schemas.conversation import AssistantMessage, Text, ToolCall, ToolMessage, Usage
from clio_coder.schemas.models import Delta, Generate
from clio_coder.schemas.sessions import Session


class UserSpoke(Exception):
    """The work must start again from the user's new words."""


class GuidedWork:
    """Gives the guiding plugin the means to ask the model and to call tools within a turn."""

    def __init__(
        self,
        conversation: Conversation,
        requester: Requester,
        record: Callable[[AssistantMessage], Awaitable[None]],
        call: Callable[[ToolCall, bool], Awaitable[ToolMessage]],
    ) -> None:
        self._conversation, self._bus = conversation, conversation.bus
        self._requester, self._record, self._call = requester, record, call
        self._unrecorded = Usage()
        self._streamed = ""

    async def run(
        self, session: Session, task: str, must_pass: str, has_steering: Callable[[], bool]
    ) -> GuidedAnswer:
        route = await self._requester.route(session)

        async def record(block: Text | ToolCall) -> None:
            usage, self._unrecorded = self._unrecorded, Usage()
            reply = AssistantMessage((block,), "end", route.name, usage)
            await self._record(replace(reply, stop="tool_calls") if reply.calls else reply)

        async def generate(request: Generate) -> AssistantMessage:
            if has_steering():
                raise UserSpoke
            await check_cost(self._bus, session)
            reply = await self._bus.request(request)
            self._unrecorded += reply.usage
            self._requester.usage += reply.usage
            self._streamed = reply.text if request.session_id else ""
            if has_steering():
                raise UserSpoke
            return reply

        async def call_tool(
            name: str, arguments: Mapping[str, Any], is_read_only: bool
        ) -> ToolMessage:
            await record(call := ToolCall(f"c{os.urandom(4).hex()}", name, arguments))
            return await self._call(call, is_read_only)

        history, files = self._conversation.history, await standing_instructions(self._bus, session)
        history.prepare_to_send()
        rules = "\n".join(file.text for file in files)
        messages = tuple(history.messages)
        answer = await self._bus.request(
            GuideModel(session, route, messages, task, rules, must_pass, generate, call_tool)
        )
        if unseen := answer.text.removeprefix(self._streamed):
            self._bus.publish(Delta(session.id, "text", 0, unseen))
        await record(Text(answer.text))
        return answer
