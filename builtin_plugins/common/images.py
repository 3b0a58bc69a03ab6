"""Which images a model can be sent, and scaling those that are too large."""

import io
import re
import warnings
from functools import lru_cache

from clio_coder.schemas.conversation import Image

MAX_IMAGE_BYTES = 3_750_000
"""Base64 makes this 5 MB, the most that every provider takes."""
MAX_IMAGE_SIDE = 2000
"""The longest side that every provider takes in a request with many images."""
MAX_SOURCE_BYTES = 50_000_000
"""The largest file that we scale."""

_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)",
    re.DOTALL,
)


def image_type(head: bytes) -> str | None:
    found = _IMAGE.match(head)
    return f"image/{found.lastgroup}" if found else None


@lru_cache(64)
def fitted(data: bytes) -> Image | None:
    """Return the image within the limits, or None if it is no image or can't be made to fit."""
    if not (media_type := image_type(data)) or len(data) > MAX_SOURCE_BYTES:
        return None
    from PIL import Image as Picture
    from PIL import ImageOps

    is_small = len(data) <= MAX_IMAGE_BYTES
    try:
        with warnings.catch_warnings(action="ignore"):
            picture: Picture.Image = Picture.open(io.BytesIO(data))
    except Picture.DecompressionBombError:
        return None
    except (OSError, ValueError):
        # The server may read what Pillow can't. If not, it refuses, and the image is left out.
        return Image(media_type, data) if is_small else None
    if is_small and max(picture.size) <= MAX_IMAGE_SIDE:
        return Image(media_type, data)
    try:
        if picture.mode.startswith("I"):  # 16 bits of grey, which a plain conversion would clip.
            picture = picture.convert("I").point(lambda value: value / 256)
        picture = ImageOps.exif_transpose(picture).convert("RGBA")
        picture.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    except (OSError, ValueError, SyntaxError):
        return None
    flat = Picture.alpha_composite(Picture.new("RGBA", picture.size, "white"), picture)
    for kind in ("png", "jpeg")[media_type == "image/jpeg" :]:
        flat.convert("RGB").save(encoded := io.BytesIO(), kind)
        if encoded.tell() <= MAX_IMAGE_BYTES:
            return Image(f"image/{kind}", encoded.getvalue())
    return None
