"""Chooses llama-server's options from the header of a GGUF file and the machine's memory."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from clio_coder.builtin_plugins.common.process import core_limit, memory_bytes
from clio_coder.builtin_plugins.local_model.contract import LocalModel
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError

NUMBER_FORMATS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
STRING, ARRAY = 8, 9
VERSIONS = (2, 3)
MAX_LENGTH = 1 << 22
"""No real string or array is longer, so a damaged length is refused rather than followed."""
CACHE_BYTES_PER_VALUE = 2
USUAL_CONTEXT, MIN_CONTEXT = 65_536, 4096
MAX_PROMPT_CACHE_MIB = 4096


class Header(Data):
    """What a GGUF file says of its model."""

    trained_context: int
    cache_bytes_per_token: int


class ServerOptions(Data):
    model: Path
    arguments: tuple[str, ...]
    bytes_per_token: int


def options_for(model: Path, settings: LocalModel) -> ServerOptions:
    header = read_header(model)
    spare = max(memory_bytes() - _size(model), 0)
    options = {
        "--model": model.absolute(),
        "--ctx-size": settings.context_window or context_for(header, spare),
        # One slot has the whole context. A question on the side parks the conversation in the
        # prompt cache, so it need not be read again.
        "--parallel": 1,
        "--cache-ram": min(spare // 8 // 2**20, MAX_PROMPT_CACHE_MIB),
    }
    if threads := settings.threads or core_limit():
        options["--threads"] = threads
    words = tuple(str(word) for option in options.items() for word in option)
    switches = ("--jinja", "--offline", "--no-webui")
    return ServerOptions(model, words + switches, header.cache_bytes_per_token)


def context_for(header: Header, spare_bytes: int) -> int:
    affordable = spare_bytes // 3 // max(header.cache_bytes_per_token, 1) // 1024 * 1024
    return min(max(affordable, MIN_CONTEXT), USUAL_CONTEXT, header.trained_context)


def _size(model: Path) -> int:
    stem, is_split, _ = model.name.partition("-00001-of-")
    if not is_split:
        return model.stat().st_size
    parts = (path for path in model.parent.iterdir() if path.name.startswith(f"{stem}-0"))
    return sum(part.stat().st_size for part in parts)


def read_header(path: Path) -> Header:
    """The gguf package takes seconds over a vocabulary, which this reader skips."""
    try:
        with path.open("rb") as file:
            keys = _read_keys(file)
        prefix = f"{keys['general.architecture']}."
        model = {key.removeprefix(prefix): value for key, value in keys.items()}
        return Header(int(model["context_length"]), _cache_bytes(model))
    except (struct.error, LookupError, TypeError, ValueError, OverflowError) as error:
        raise UserError(
            f"{path} is not a language model in GGUF version 2 or 3, or it is damaged. "
            "Download it again, or name another model."
        ) from error


def _cache_bytes(model: dict[str, Any]) -> int:
    heads = model.get("attention.head_count") or 1
    key_heads = model.get("attention.head_count_kv") or heads
    head_size = model.get("attention.key_length") or model["embedding_length"] // heads
    layers = model["block_count"] // (model.get("full_attention_interval") or 1)
    return int(layers * key_heads * 2 * head_size * CACHE_BYTES_PER_VALUE)


def _read_keys(file: BinaryIO) -> dict[str, Any]:
    magic, version, _, count = _unpack(file, "4sIQQ")
    if magic != b"GGUF" or version not in VERSIONS or count > MAX_LENGTH:
        raise ValueError(magic, version, count)
    return {_value(file, STRING): _value(file, *_unpack(file, "I")) for _ in range(count)}


def _value(file: BinaryIO, kind: int) -> Any:
    """Read one value. An array of numbers, one a layer, gives its largest."""
    if kind == STRING:
        return file.read(_length(file)).decode(errors="replace")
    if kind != ARRAY:
        return _unpack(file, NUMBER_FORMATS[kind])[0]
    (item,), count = _unpack(file, "I"), _length(file)
    if item != STRING:
        return max(_unpack(file, f"{count}{NUMBER_FORMATS[item]}"), default=None)
    for _ in range(count):
        file.read(_length(file))
    return None


def _length(file: BinaryIO) -> int:
    if (length := int(_unpack(file, "Q")[0])) > MAX_LENGTH:
        raise ValueError(length)
    return length


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))
