"""A Llama model with random weights, small enough for the real llama.cpp to load at once."""

import json

import numpy as np

WIDTH, HEADS, KEY_HEADS, HEAD, INNER = 64, 4, 2, 16, 96
ROPE_BASE, EPSILON = 100.0, 1e-5
PIECES = [
    *("<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))),
    *("hi", "▁hi", "▁", "h", "i"),
]
SHAPES = {
    "embed_tokens": (len(PIECES), WIDTH),
    "layers.0.input_layernorm": (WIDTH,),
    "layers.0.self_attn.q_proj": (HEADS * HEAD, WIDTH),
    "layers.0.self_attn.k_proj": (KEY_HEADS * HEAD, WIDTH),
    "layers.0.self_attn.v_proj": (KEY_HEADS * HEAD, WIDTH),
    "layers.0.self_attn.o_proj": (WIDTH, HEADS * HEAD),
    "layers.0.post_attention_layernorm": (WIDTH,),
    "layers.0.mlp.gate_proj": (INNER, WIDTH),
    "layers.0.mlp.up_proj": (INNER, WIDTH),
    "layers.0.mlp.down_proj": (WIDTH, INNER),
    "norm": (WIDTH,),
}


def weights():
    """Multiples of 1/256 below 1/2, which every stored type holds exactly."""
    random = np.random.default_rng(7)
    return {
        name: np.float32(random.integers(-80, 81, shape) / 256 if shape[1:] else np.ones(shape))
        for name, shape in SHAPES.items()
    }


def files(dtype="BF16", shards=1, template=None, **config):
    """Return the model's folder, as bytes by name."""
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": 1,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "vocab_size": len(PIECES),
        "max_position_embeddings": 8192,
        "rms_norm_eps": EPSILON,
        "rope_theta": ROPE_BASE,
        "bos_token_id": 1,
        "eos_token_id": 2,
    } | config
    tokenizer = {
        "model": {"vocab": {piece: n for n, piece in enumerate(PIECES)}, "byte_fallback": True},
        "added_tokens": [{"id": n, "content": PIECES[n], "special": True} for n in range(3)],
    }
    documents = {"config.json": config, "tokenizer.json": tokenizer}
    documents["tokenizer_config.json"] = {"chat_template": template} if template else {}
    folder = {name: json.dumps(value, indent=1).encode() for name, value in documents.items()}
    tensors = list(weights().items())
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:05}" if shards > 1 else "model"
        folder[f"{name}.safetensors"] = _safetensors(tensors[shard::shards], dtype)
    return folder


def save(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return folder


def _safetensors(tensors, dtype):
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, values in tensors:
        stored = {"F32": values, "F16": np.float16(values), "BF16": values.view("<u2")[..., 1::2]}
        data = stored[dtype].tobytes()
        offsets = [len(body), len(body) + len(data)]
        header[f"model.{name}.weight"] = {
            "dtype": dtype,
            "shape": values.shape,
            "data_offsets": offsets,
        }
        body += data
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + body


def next_token_logprobs(tokens, slowed=1.0, scales=(1, HEAD**-0.5, 1, 1)):
    """Run the model as Transformers defines it. `slowed` divides the rotary frequencies.

    `scales` are Granite's: for the embedding, attention and residuals, and the logits' divisor.
    """
    embedding, attending, residual, divisor = scales
    w = {name.split(".")[-1]: values for name, values in weights().items()}
    angles = np.outer(range(len(tokens)), ROPE_BASE ** -(np.arange(0, HEAD, 2) / HEAD) / slowed)
    cos, sin = (np.tile(wave(angles), 2)[:, None] for wave in (np.cos, np.sin))

    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON)

    def rotate(x):
        return x * cos + np.concatenate([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1) * sin

    def log_softmax(x):
        return x - np.log(np.exp(x).sum(-1, keepdims=True))

    x = w["embed_tokens"][tokens] * embedding
    q, k, v = ((norm(x) @ w[f"{n}_proj"].T).reshape(len(tokens), -1, HEAD) for n in "qkv")
    k, v = (part.repeat(HEADS // KEY_HEADS, axis=1) for part in (rotate(k), v))
    attention = np.exp(log_softmax(np.einsum("hd,thd->ht", rotate(q)[-1], k) * attending))
    x = x[-1] + np.einsum("ht,thd->hd", attention, v).ravel() @ w["o_proj"].T * residual
    gate, up = norm(x) @ w["gate_proj"].T, norm(x) @ w["up_proj"].T
    x = x + (gate / (1 + np.exp(-gate)) * up) @ w["down_proj"].T * residual
    return log_softmax(norm(x) @ w["embed_tokens"].T / divisor)
