"""Gets the model's next reply, compacting first where the request would not fit."""

from msgspec.structs import replace

from clio_coder.builtin_plugins.agent.compaction import compact, limit_of
from clio_coder.builtin_plugins.agent.conversation import Conversation
from clio_coder.builtin_plugins.agent.declared import CompactionSettings
from clio_coder.schemas.conversation import AssistantMessage, Usage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import ContextOverflow, Generate, ResolveRoute, Route
from clio_coder.schemas.sessions import Session

MOST_COMPACTIONS = 2


class Requester:
    def __init__(self, conversation: Conversation) -> None:
        self.usage = Usage()
        self._conversation = conversation
        self._resolved: tuple[Session, Route] | None = None
        self._floor = 0
        """A size that compaction failed to get below, so that it isn't tried at every step."""

    async def route(self, session: Session, tokens: int | None = None) -> Route:
        if not self._resolved or self._resolved[0] is not session or self._resolved[1].is_assumed:
            request = ResolveRoute(session.settings, session.choice, request_tokens=tokens)
            self._resolved = session, await self._conversation.bus.request(request)
        route = self._resolved[1]
        known = (self._conversation.windows.get(route.name), session.choice.max_context_tokens)
        window = min(filter(None, (route.context_window, *known)))
        return route if window == route.context_window else replace(route, context_window=window)

    async def next_reply(self, session: Session) -> AssistantMessage:
        conversation = self._conversation
        await conversation.preamble(session)
        route = await self.route(session, conversation.tokens)
        may_compact = session.settings.of(CompactionSettings).auto
        if conversation.fixed_tokens > limit_of(session, route):
            conversation.warn_once(
                "window",
                f"The system prompt and tools take about {conversation.fixed_tokens:,} tokens, and "
                f"{route.name} has a context of {route.context_window:,}. Load a larger one.",
            )
        elif may_compact and conversation.tokens > max(limit_of(session, route), self._floor):
            await self._compact_in_time(session, route)
        refusal = ""
        for compactions_left in reversed(range(MOST_COMPACTIONS + 1)):
            try:
                return await self._generate(session, route)
            except ContextOverflow as overflow:
                refusal = str(overflow)
                if not (may_compact and compactions_left):
                    break
                route = await self.route(session) if route.is_assumed else route
                # The request was too long whatever we believed, so believe in less.
                smaller = min(route.context_window, conversation.tokens) * 3 // 4
                window = (
                    overflow.window
                    if overflow.window and overflow.window < route.context_window
                    else None
                )
                conversation.windows[route.name] = window or route.context_window
                route = replace(route, context_window=window or max(smaller, 2048))
                self.usage += await compact(conversation, session, route)
        raise UserError(
            f"The conversation doesn't fit the context of {route.name}"
            + (", even compacted" if may_compact else ", and context.compaction.auto is off")
            + ". It is saved. Use a model with a larger context, or start a new conversation. "
            + refusal
        )

    async def _compact_in_time(self, session: Session, route: Route) -> None:
        conversation = self._conversation
        try:
            self.usage += await compact(conversation, session, route)
        except UserError as error:
            if conversation.tokens > route.context_window:
                raise
            conversation.warn_once("compaction", f"Could not compact: {error}")
        self._floor = conversation.tokens + route.context_window // 20

    async def _generate(self, session: Session, route: Route) -> AssistantMessage:
        conversation = self._conversation
        preamble = await conversation.preamble(session)
        await conversation.tell_mode(session)
        conversation.history.seal()
        required, conversation.required_tool = conversation.required_tool, None
        is_direct = any(spec.name == required for spec in preamble.tools)
        request = Generate(
            *(session.settings, route, preamble.system, tuple(conversation.history.messages)),
            tools=preamble.tools,
            session_id=session.id,
            require_tool=required if is_direct else None,
        )
        reply = await conversation.bus.request(request)
        conversation.calibrate(reply.usage)
        self.usage += reply.usage
        if session.authority.max_cost_usd is not None and reply.usage.cost_usd is None:
            conversation.warn_once(
                "price",
                f"{route.name} has no known price, so the cost limit can't hold. Set its pricing.",
            )
        return reply
