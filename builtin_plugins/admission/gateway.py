"""The `gateway` tool, which reaches the tools that requests leave out."""

import re
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.admission.arguments import coerced
from clio_coder.builtin_plugins.admission.catalog import Catalog
from clio_coder.builtin_plugins.admission.declared import Gateway
from clio_coder.builtin_plugins.admission.specs import spec_of
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.conversation import ToolCall, ToolResult, ToolSpec
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session

MOST_FOUND = 20


def unwrapped(call: ToolCall) -> ToolCall:
    """Return the call that a `gateway` call stands for, so that no guard can be sidestepped."""
    capability = call.arguments.get("capability")
    is_wrapper = call.name == Gateway.name and call.arguments.get("op", "call") == "call"
    if not (is_wrapper and isinstance(capability, str)):
        return call
    inner = coerced(call.arguments.get("args") or {}, {"type": "object"})
    if not isinstance(inner, Mapping):
        return replace(call, problem="`args` must be an object of the tool's arguments.")
    return replace(call, name=capability, arguments=inner)


async def answer(catalog: Catalog, request: Gateway) -> ToolResult:
    session = request.call.session
    if request.op == "find":
        return ToolResult(await _search(catalog, session, request.query or request.capability))
    if request.op == "call" or not request.capability:
        raise UserError("Name the tool in `capability`.")
    offered = await catalog.find(session, request.capability)
    return ToolResult(msgspec.json.encode(spec_of(offered.tool)).decode())


async def _search(catalog: Catalog, session: Session, query: str) -> str:
    await catalog.discover(session, query)
    found = [spec_of(tool) for tool in catalog.usable(session) if tool.request is not Gateway]
    if words := re.findall(r"[^\W_]+", query.lower()):
        found = [spec for spec in found if _relevance(spec, words)]
        found.sort(key=lambda spec: -_relevance(spec, words))
    lines = [_signature(spec) for spec in found[:MOST_FOUND]]
    if len(found) > MOST_FOUND:
        lines.append(f"… and {len(found) - MOST_FOUND} more. Narrow the query.")
    return "\n".join(lines) or "No tool matches. An empty query lists them all."


def _relevance(spec: ToolSpec, words: list[str]) -> int:
    name, description = spec.name.lower(), spec.description.lower()
    return sum(2 * (word in name) + (word in description) for word in words)


def _signature(spec: ToolSpec) -> str:
    parameters = ", ".join(spec.parameters.get("properties", ()))
    return f"{spec.name}({parameters}): {one_line(spec.description)}"
