"""Converts safetensors of the Llama kind and their tokenizer to a quantised GGUF file.

It works a tensor at a time. llama.cpp's own converter needs PyTorch and Transformers, and a second
pass to reach four bits.
"""

import math
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import gguf
import msgspec
import numpy as np
from numpy.typing import NDArray

from clio_coder.builtin_plugins.common.process import Report
from clio_coder.builtin_plugins.local_model.store import weights_in
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import Progress
from clio_coder.schemas.reader import encoding_of, load_bytes

Parsed = TypeVar("Parsed")
MAX_FILE_BYTES = 128 << 20
LLAMA_3_DIGITS = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
TEKKEN_CAPITALS = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*"
Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 22)]
Floats = NDArray[np.float32]
Quantisation = gguf.GGMLQuantizationType
ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "granite": gguf.MODEL_ARCH.GRANITE,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
}
FOUR_BITS_FROM = 1e9
"""In weights. Four bits are twice as fast as eight, but a smaller model needs the precision."""
SMOLLM3_NO_ROPE_INTERVAL = 4
STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
ROPE_KINDS = ("default", "linear", "llama3")
USE_GGUF = "Name a GGUF of it instead."


class AddedToken(Data):
    id: int
    content: str
    special: bool = False


class TokenizerModel(Data):
    vocab: dict[str, int]
    byte_fallback: bool = False


class PreTokenizer(Data):
    type: str
    pattern: dict[str, Any] = {}
    pretokenizers: "tuple[PreTokenizer, ...]" = ()


class Tokenizer(Data):
    model: TokenizerModel
    added_tokens: tuple[AddedToken, ...] = ()
    pre_tokenizer: PreTokenizer | None = None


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
        writer.add_tokenizer_pre(_pre_tokenizer_name(tokenizer.pre_tokenizer, folder))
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


def _pre_tokenizer_name(pre_tokenizer: PreTokenizer | None, folder: Path) -> str:
    """Return llama.cpp's name for how text is cut up. A guess would quietly spoil the model."""
    steps = (pre_tokenizer.pretokenizers or (pre_tokenizer,)) if pre_tokenizer else ()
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


class Rope(Data):
    rope_type: str | None = None
    type: str = "default"
    rope_theta: float | None = None
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: int = 8192

    @property
    def kind(self) -> str:
        return self.rope_type or self.type


class ModelConfig(Data):
    """The keys of `config.json` that matter here."""

    model_type: str
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Annotated[int, msgspec.Meta(ge=1, le=1024)]
    num_attention_heads: Count
    vocab_size: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    max_position_embeddings: Annotated[int, msgspec.Meta(ge=1, le=1 << 30)] = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    rope_scaling: Rope | None = None
    rope_parameters: Rope | None = None
    no_rope_layer_interval: int = SMOLLM3_NO_ROPE_INTERVAL
    attention_multiplier: float = 1.0
    embedding_multiplier: float = 1.0
    residual_multiplier: float = 1.0
    logits_scaling: float = 1.0

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rope(self) -> Rope:
        return self.rope_parameters or self.rope_scaling or Rope()

    @property
    def rope_base(self) -> float:
        return self.rope.rope_theta or self.rope_theta


class TensorInfo(Data):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


class Tensor(NamedTuple):
    name: str
    stored: NDArray[Any]

    def kind(self, usual: Quantisation) -> Quantisation:
        block, _ = gguf.GGML_QUANT_SIZES[usual]
        if self.stored.ndim != 2 or self.stored.shape[1] % block:
            return Quantisation.F32
        # These choose the next token, where an error shows most.
        return usual if self.name.startswith("blk.") else Quantisation.Q8_0


def read_config(folder: Path, name: str) -> ModelConfig:
    fields = read_json(folder / "config.json", dict[str, Any])
    is_known = str(family := fields.get("model_type")) in ARCHITECTURES
    if not is_known or "quantization_config" in fields:
        what = "is quantised already" if is_known else f"has the model_type {family!r}"
        raise UserError(f"{name} {what}; we convert plain {', '.join(ARCHITECTURES)}. {USE_GGUF}")
    config = read_json(folder / "config.json", ModelConfig)
    if config.rope.kind not in ROPE_KINDS:
        raise UserError(
            f"{name} scales its context by {config.rope.kind}, which we can't. {USE_GGUF}"
        )
    if config.no_rope_layer_interval != SMOLLM3_NO_ROPE_INTERVAL:
        raise UserError(f"{name} has a no_rope_layer_interval that llama.cpp can't run.")
    return config


def convert(folder: Path, output: Path, report: Report) -> None:
    config = read_config(folder, output.stem)
    tensors = list(_tensors(folder, config))
    is_large = sum(tensor.stored.size for tensor in tensors) >= FOUR_BITS_FROM
    usual = Quantisation.Q4_0 if is_large else Quantisation.Q8_0
    writer = gguf.GGUFWriter(output, gguf.MODEL_ARCH_NAMES[ARCHITECTURES[config.model_type]])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{usual.name}"])
    writer.add_name(output.stem)
    _add_config(writer, config)
    add_vocabulary(writer, folder, config.vocab_size)
    for tensor in tensors:
        kind = tensor.kind(usual)
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.stored.shape, kind))
        writer.add_tensor_info(tensor.name, tensor.stored.shape, np.dtype(np.float32), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    done, total = 0, sum(tensor.stored.nbytes for tensor in tensors)
    for tensor in tensors:
        writer.write_tensor_data(gguf.quantize(_values(tensor, config), tensor.kind(usual)))
        done += tensor.stored.nbytes
        report(Progress(f"Converting {output.stem}", done, total))
    writer.close()


def _add_config(writer: gguf.GGUFWriter, config: ModelConfig) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.key_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rope_base)
    if config.rope.kind == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.rope.factor)
    if config.model_type == "granite":
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _tensors(folder: Path, config: ModelConfig) -> Iterator[Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for file in _weight_files(folder):
        for name, stored in _read_safetensors(file).items():
            if name.endswith("rotary_emb.inv_freq"):
                continue
            if not (ours := names.get_name(name, try_suffixes=(".weight", ".bias"))):
                raise UserError(f"{file} holds {name}, which a Llama model has not. {USE_GGUF}")
            _check_heads(ours, stored, config, file)
            yield Tensor(ours, stored)
    if config.rope.kind == "llama3":
        yield Tensor("rope_freqs.weight", _rope_divisors(config))


def _weight_files(folder: Path) -> list[Path]:
    files = weights_in(folder)
    for file in files:
        if (part := re.search(r"-of-(\d+)$", file.stem)) and int(part[1]) != len(files):
            raise UserError(
                f"{folder} holds {len(files)} files of weights, but {file.name} is one of "
                f"{int(part[1])}. Download the model again, into a folder of its own."
            )
    return files


def _check_heads(name: str, stored: NDArray[Any], config: ModelConfig, file: Path) -> None:
    """Rows are reordered head by head, so a wrong count would quietly spoil the model."""
    for part, heads in ((".attn_q.", config.num_attention_heads), (".attn_k.", config.key_heads)):
        if part in name and stored.shape[:1] != (heads * config.head_size,):
            raise UserError(
                f"The attention heads in config.json don't fit the weights in {file}. "
                "Use the config.json that came with them."
            )


def _read_safetensors(file: Path) -> dict[str, NDArray[Any]]:
    """Map the file's tensors. The safetensors package can't give bfloat16 to numpy."""
    try:
        data = np.memmap(file, mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = msgspec.json.decode(data[8:start].data, type=dict[str, Any])
        header.pop("__metadata__", None)
        return {
            name: data[start:][slice(*entry.data_offsets)]
            .view(STORED_AS[entry.dtype])
            .reshape(entry.shape)
            for name, entry in msgspec.convert(header, dict[str, TensorInfo]).items()
        }
    except KeyError as error:
        raise UserError(f"{file} holds {error} numbers, which we can't read. {USE_GGUF}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is cut short or damaged. Download it again.") from error


def _values(tensor: Tensor, config: ModelConfig) -> Floats:
    stored = np.asarray(tensor.stored)
    # A bfloat16 is the upper half of a float32.
    is_bfloat = stored.dtype == np.uint16
    values = np.left_shift(stored, 16, dtype=np.uint32).view(np.float32) if is_bfloat else stored
    if ".attn_q." in tensor.name or ".attn_k." in tensor.name:
        # Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours.
        first, second = np.split(np.arange(len(values)).reshape(-1, config.head_size), 2, axis=1)
        values = values[np.stack([first, second], axis=-1).ravel()]
    return values.astype(np.float32, copy=False)


def _rope_divisors(config: ModelConfig) -> Floats:
    """Llama 3.1 slows the long waves by `factor`, keeps the short ones and blends between."""
    rope, size = config.rope, config.head_size
    wavelengths = math.tau * config.rope_base ** (np.arange(0, size, 2) / size)
    turns = rope.original_max_position_embeddings / wavelengths
    kept = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope.factor), np.float32)
