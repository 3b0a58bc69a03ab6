import json
import math
import random

import gguf
import numpy as np
import pytest

from clio_coder.builtin_plugins.local_model.convert import convert
from clio_coder.builtin_plugins.local_model.server_options import Header, read_header
from clio_coder.schemas.errors import UserError
from harness import tiny_llama

TOKENS = [1, *random.Random(3).choices(range(3, 259), k=40)]
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 64}
# Of its waves, two turn over four times in 64 tokens and three less than once.
BLENDS = [(64 / (math.tau * 100 ** (n / 8)) - 1) / 3 for n in (2, 3, 4)]
LLAMA_3_SLOWED = np.array([1, 1, *(8 / (1 + 7 * blend) for blend in BLENDS), 8, 8, 8])
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.125,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
}


def converted(folder, files):
    convert(tiny_llama.save(folder, files), folder / "tiny.gguf", lambda _: None)
    return folder / "tiny.gguf"


@pytest.mark.parametrize(
    ("options", "slowed"),
    [
        ({}, 1),
        ({"dtype": "F16", "shards": 3, "rope_scaling": LLAMA_3}, LLAMA_3_SLOWED),
        ({"dtype": "F32", "rope_scaling": {"type": "linear", "factor": 4}}, 4),
        ({"model_type": "smollm3"}, 1),
        ({"model_type": "granite", **GRANITE}, 1),
    ],
)
async def test_llama_cpp_computes_what_the_original_model_does(
    start, post, tmp_path, options, slowed
):
    server = await start(converted(tmp_path, tiny_llama.files(**options)))
    # The server gives no probabilities with half a character, so it is steered to a whole one.
    steered = {"logit_bias": [[tiny_llama.PIECES.index("hi"), 100]], "n_predict": 1}
    reply = await post(server, "/completion", {"prompt": TOKENS, "n_probs": 20} | steered)

    found = {p["id"]: p["logprob"] for p in reply["completion_probabilities"][0]["top_logprobs"]}
    scales = [GRANITE.values()] if options.get("model_type") == "granite" else []
    expected = tiny_llama.next_token_logprobs(TOKENS, slowed, *scales)
    assert list(found.values()) == pytest.approx(expected[list(found)], abs=0.15)
    pieces = await post(server, "/tokenize", {"content": "hi hi!</s>"})
    assert [tiny_llama.PIECES[n] for n in pieces["tokens"]] == ["▁hi", "▁hi", "<0x21>", "</s>"]


def test_a_large_model_gets_four_bits_but_for_what_chooses_the_token(tmp_path, monkeypatch):
    monkeypatch.setattr("clio_coder.builtin_plugins.local_model.convert.FOUR_BITS_FROM", 1)
    reader = gguf.GGUFReader(converted(tmp_path, tiny_llama.files()))
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    up = tensors["blk.0.ffn_up.weight"]
    assert (up.tensor_type.name, tensors["token_embd.weight"].tensor_type.name) == ("Q4_0", "Q8_0")
    original = tiny_llama.weights()["layers.0.mlp.up_proj"]
    assert gguf.dequantize(up.data, up.tensor_type) == pytest.approx(original, abs=0.04)


def byte_level(*steps):
    splitter = {"type": "Sequence", "pretokenizers": [*steps, {"type": "ByteLevel"}]}
    model = {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
    return {"tokenizer.json": json.dumps({"model": model, "pre_tokenizer": splitter}).encode()}


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([], "gpt-2"),
        ([{"type": "Digits"}], "smollm"),
        (
            [{"type": "Split", "pattern": {"Regex": r"'s|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| "}}],
            "llama-bpe",
        ),
    ],
)
def test_text_is_split_as_the_models_tokenizer_does(tmp_path, steps, name):
    fields = gguf.GGUFReader(converted(tmp_path, tiny_llama.files() | byte_level(*steps))).fields
    assert fields["tokenizer.ggml.pre"].contents() == name
    assert fields["tokenizer.ggml.merges"].contents() == ["a b"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_with_a_bom_and_crlf_convert_the_same(tmp_path, encoding):
    clean = tiny_llama.files() | {"chat_template.jinja": "«{{ messages }}»\n.".encode()}
    saved = clean | {
        name: data.decode().replace("\n", "\r\n").encode(encoding)
        for name, data in clean.items()
        if not name.endswith(".safetensors")
    }
    first, second = converted(tmp_path / "a", clean), converted(tmp_path / "b", saved)
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (tiny_llama.files(model_type="gpt2"), "model_type 'gpt2'"),
        (tiny_llama.files(quantization_config={}), "quantised already"),
        (tiny_llama.files(rope_scaling={"type": "yarn"}), "by yarn"),
        (tiny_llama.files(hidden_size="wide"), "hidden_size"),
        (tiny_llama.files(num_attention_heads=0), "num_attention_heads"),
        (tiny_llama.files(num_hidden_layers=1025), "num_hidden_layers"),
        (tiny_llama.files(num_key_value_heads=tiny_llama.HEADS), "don't fit the weights"),
        (dict(list(tiny_llama.files(shards=3).items())[:-1]), "holds 2 files.*one of 3"),
        (tiny_llama.files() | {"chat_template.jinja": b"caf\xe9"}, "jinja is saved as UTF-8"),
        (tiny_llama.files() | {"config.json": b'{"a":' * 100_000}, "config.json"),
        (tiny_llama.files() | {"config.json": b"{"}, "config.json"),
        (tiny_llama.files() | {"tokenizer_config.json": b"{"}, "tokenizer_config.json"),
        (tiny_llama.files() | byte_level({"type": "Whitespace"}), "know the tokenizer"),
        (tiny_llama.files() | {"model.safetensors": b""}, "cut short"),
        (tiny_llama.files() | {"model.safetensors": b"version https://git-lfs"}, "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_cannot_be_converted_says_why(tmp_path, files, cause):
    with pytest.raises(UserError, match=cause):
        converted(tmp_path, files)


def test_a_file_past_the_limit_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr("clio_coder.builtin_plugins.local_model.convert.MAX_FILE_BYTES", 1000)
    with pytest.raises(UserError, match=r"tokenizer\.json.*limit of 1,000 bytes"):
        converted(tmp_path, tiny_llama.files())


def test_a_damaged_gguf_is_read_or_refused_and_nothing_else(tiny_gguf):
    assert read_header(tiny_gguf) == Header(8192, 2 * 2 * 16 * 2)
    start, chance, refused = tiny_gguf.read_bytes()[:8000], random.Random(1), 0
    for _ in range(300):
        data = bytearray(start[: chance.choice([len(start), chance.randrange(900, 8000)])])
        data[chance.randrange(900)] = chance.randrange(256)
        tiny_gguf.write_bytes(data)
        try:
            read_header(tiny_gguf)
        except UserError:
            refused += 1
    assert 0 < refused < 300
