"""What a server's tool returned, as the model gets it."""

import base64
import contextlib

import mcp_types as types
import msgspec

from clio_coder.builtin_plugins.common.images import fitted
from clio_coder.schemas.conversation import Image, ToolResult

MOST_IMAGES = 8


def result_of(result: types.CallToolResult) -> ToolResult:
    texts: list[str] = []
    images: list[Image] = []
    for block in result.content:
        if len(images) < MOST_IMAGES and (image := _image(block)):
            images.append(image)
            texts.append(f"[Image {len(images)}]")
        else:
            texts.append(_text(block))
    structured = result.structured_content
    # Beside an image, structured content tends to hold that image again, in base64.
    if structured is not None and not images and not _is_repeated(structured, texts):
        texts.append(msgspec.json.encode(structured).decode())
    return ToolResult("\n".join(texts), bool(result.is_error), tuple(images))


def _image(block: types.ContentBlock) -> Image | None:
    if isinstance(block, types.ImageContent):
        with contextlib.suppress(ValueError):
            return fitted(base64.b64decode(block.data))
    return None


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[Resource {block.name}: {block.uri}]"
    if isinstance(block, types.EmbeddedResource):
        body = getattr(block.resource, "text", "[Left out: binary content.]")
        return f"[Resource {block.resource.uri}]\n{body}"
    return f"[Left out: {block.mime_type} content that can't be shown.]"


def _is_repeated(structured: object, texts: list[str]) -> bool:
    """Servers are told to send structured content as text too, and often wrap text in it."""
    values = list(structured.values()) if isinstance(structured, dict) else []
    if len(values) == 1 and values[0] in texts:
        return True
    for text in texts:
        with contextlib.suppress(ValueError, RecursionError):
            parsed = msgspec.json.decode(text)
            if parsed == structured or [parsed] == values:
                return True
    return False
