"""A model's `tokenizer.json`, as llama.cpp wants it."""

import re
import tempfile
from pathlib import Path
from typing import Any, TypeVar

import gguf
import msgspec

from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import encoding_of, load_bytes

Parsed = TypeVar("Parsed")
MAX_FILE_BYTES = 128 << 20
LLAMA_3_DIGITS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
TEKKEN_CAPITALS = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*"


class Added(Data):
    id: int
    content: str
    special: bool = False


class Pieces(Data):
    vocab: dict[str, int]
    byte_fallback: bool = False


class Splitter(Data):
    type: str
    pattern: dict[str, Any] = {}
    pretokenizers: "tuple[Splitter, ...]" = ()


class Tokenizer(Data):
    model: Pieces
    added_tokens: tuple[Added, ...] = ()
    pre_tokenizer: Splitter | None = None


def read_json(path: Path, kind: type[Parsed]) -> Parsed:
    try:
        return msgspec.json.decode(_read_text(path), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"The model can't be converted, because of {path}: {error}") from error


def _read_text(path: Path) -> str:
    try:
        data = load_bytes(path, MAX_FILE_BYTES)
        return data.decode(encoding_of(data)).replace("\r\n", "\n")
    except FileNotFoundError:
        raise UserError(f"The model can't be converted without {path}.") from None
    except UnicodeDecodeError:
        raise UserError(f"The model can't be converted until {path} is saved as UTF-8.") from None


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = read_json(folder / "tokenizer.json", Tokenizer)
    is_sentencepiece = tokenizer.model.byte_fallback
    tokens = {number: (f"[PAD{number}]", gguf.TokenType.UNUSED) for number in range(size)}
    for text, number in tokenizer.model.vocab.items():
        is_byte = is_sentencepiece and re.fullmatch("<0x[0-9A-F]{2}>", text)
        tokens[number] = text, gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL
    for added in tokenizer.added_tokens:
        kind = gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
        tokens[added.id] = added.content, kind
    writer.add_token_list([tokens[number][0] for number in range(size)])
    writer.add_token_types([tokens[number][1] for number in range(size)])
    if is_sentencepiece:
        writer.add_tokenizer_model("llama")
        # SentencePiece numbers its pieces in the order that it merges them.
        writer.add_token_scores([-float(number) for number in range(size)])
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_splitter_name(tokenizer.pre_tokenizer, folder))
    _special_tokens(folder, size, merges=not is_sentencepiece).add_to_gguf(writer, quiet=True)


def _special_tokens(folder: Path, size: int, *, merges: bool) -> gguf.SpecialVocab:
    # The gguf package reads the files itself, and fails on a BOM or a slip without naming them.
    with tempfile.TemporaryDirectory() as checked:
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
            if (folder / name).exists():
                document = read_json(folder / name, dict[str, Any])
                Path(checked, name).write_bytes(msgspec.json.encode(document))
        special = gguf.SpecialVocab(checked, load_merges=merges, n_vocab=size)
    if (template := folder / "chat_template.jinja").exists():
        special.chat_template = _read_text(template)
    return special


def _splitter_name(splitter: Splitter | None, folder: Path) -> str:
    """Return llama.cpp's name for how text is cut up. A guess would quietly spoil the model."""
    steps = (splitter.pretokenizers or (splitter,)) if splitter else ()
    match [step.type for step in steps]:
        case ["ByteLevel"]:
            return "gpt-2"
        case ["Digits", "ByteLevel"]:
            return "smollm"
        case ["Split", "ByteLevel"] if LLAMA_3_DIGITS in steps[0].pattern.get("Regex", ""):
            return "llama-bpe"
        case ["Split", "ByteLevel"] if TEKKEN_CAPITALS in steps[0].pattern.get("Regex", ""):
            return "tekken"
    raise UserError(f"We don't know the tokenizer in {folder}. Name a GGUF of the model instead.")
