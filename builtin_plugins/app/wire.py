"""JSON in and out of the routes."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from clio_coder.builtin_plugins.app.markdown import markdown_tree
from clio_coder.builtin_plugins.common.text import harmless
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.failures import describe, root_cause
from clio_coder.schemas import bus as messages
from clio_coder.schemas.errors import BadValue, UsageError, UserError

Shape = TypeVar("Shape")
MOST_BODY_MB = 16
SENT_BACK = ("id", "key", "keys", "fill")
"""Fields that return to us as they are, and so aren't made fit to show."""


def encode(value: object) -> str:
    return msgspec.json.encode(_showable(msgspec.to_builtins(value, enc_hook=str))).decode()


def _showable(value: Any) -> Any:
    """Spell out characters that would disguise text, and turn Markdown nodes into trees."""
    if isinstance(value, str):
        return harmless(value)
    if isinstance(value, list | tuple):
        return [_showable(one) for one in value]
    if not isinstance(value, dict):
        return value
    if value.get("t") == "markdown" and isinstance(value.get("text"), str):
        tree = _showable(markdown_tree(value["text"]))
        return {"t": "markdown", "tone": value.get("tone"), "tree": tree}
    return {key: one if key in SENT_BACK else _showable(one) for key, one in value.items()}


def explain(failure: Exception) -> str:
    cause = root_cause(failure)
    return cause.in_form if isinstance(cause, BadValue) else describe(failure)


def endpoint(method: str, path: str, handler: Callable[[Request], Awaitable[object]]) -> Route:
    """A route below `/api` that answers with the handler's value, or with `{"error": ...}`."""

    async def respond(request: Request) -> Response:
        try:
            status, body = 200, encode(await handler(request))
        except Exception as failure:
            status = 400 if isinstance(root_cause(failure), UserError) else 500
            body = encode({"error": explain(failure)})
        return Response(body, status, media_type="application/json")

    return Route(f"/api{path}", respond, methods=[method])


async def read(request: Request, shape: type[Shape], **fixed: object) -> Shape:
    """Make a value of the body's fields and the path's, with those that the caller fixes."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BODY_MB * 2**20:
            raise UsageError(f"That is over {MOST_BODY_MB} MB, so nothing was done. Send less.")
    try:
        fields = msgspec.json.decode(body or b"{}", type=dict[str, Any])
        return msgspec.convert(fields | request.path_params | fixed, shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"Nothing was done, as the request is faulty: {error}") from None


async def ask_optional(bus: Bus, request: messages.Request[Shape]) -> Shape:
    """Send a request to a plugin that an installation may lack."""
    if not bus.serves(type(request)):
        topic = type(request).__module__.rpartition(".")[2]
        raise UserError(f"This installation has no {topic} plugin.")
    return await bus.request(request)
