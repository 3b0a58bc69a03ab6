"""Stand-ins for the hosted providers, which refuse what each one's SDK types and docs refuse.

Nothing here imports the product. Each rule names the vendor's page or SDK module that it rests on.
"""

import base64
import collections.abc
import hashlib
import io
import json
import re
import types
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from PIL import Image
from typing_extensions import get_type_hints, is_typeddict

from harness.model import GENERATING, ScriptedModel
from harness.steps import Raw, fail, spell, sse

KEY = "stand-in-key-0123456789"
hints_of = cache(lambda kind: get_type_hints(kind, include_extras=True))


class Refused(Exception):
    pass


def require(condition, words):
    if not condition:
        raise Refused(words)


def conform(value, kind, place="body", also=()):  # noqa: C901
    """Refuse a value that is not of the SDK's type. `also` names fields that the vendor adds."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        conform(value, parts[0], place, also)
    elif hasattr(kind, "__value__"):
        conform(value, kind.__value__[parts] if parts else kind.__value__, place, also)
    elif origin in (Union, types.UnionType):
        refusals = []
        for part in parts:
            try:
                return conform(value, part, place, also)
            except Refused as refusal:
                refusals.append(str(refusal))
        raise Refused(max(refusals, key=lambda words: ("Extra" in words, words.count("."))))
    elif is_typeddict(kind):
        require(isinstance(value, dict), f"{place}: not an object")
        hints = hints_of(kind)
        for name, hint in hints.items():
            require(name in value or get_origin(hint) is not Required, f"{place}: lacks {name}")
        for name in sorted(value.keys() - set(also), key=lambda name: name not in ("type", "role")):
            require(name in hints, f"{place}.{name}: Extra inputs are not permitted")
            conform(value[name], hints[name], f"{place}.{name}", also)
    elif origin is Literal:
        require(value in parts, f"{place}: not one of {parts}")
    elif origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        require(isinstance(value, list), f"{place}: not a list")
        for index, item in enumerate(value):
            conform(item, parts[0], f"{place}.{index}", also)
    elif kind in (str, int, float, bool, types.NoneType) or origin is dict:
        wanted = (int, float) if kind is float else origin or kind
        require(isinstance(value, wanted), f"{place}: not {kind}")
    else:
        is_anything = kind in (Any, object) or "Unrecognized" in str(kind)
        require(is_anything or "Sequence" in str(kind) or "Unset" not in str(kind), f"{place}: no")
        require(is_anything or isinstance(value, list), f"{place}: not {kind}")
    return None


def sdk(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


def check_image(encoded, max_side):
    try:
        picture = Image.open(io.BytesIO(base64.b64decode(encoded)))
        picture.load()
    except OSError:
        raise Refused("Could not process image") from None
    require(max(picture.size) <= max_side and len(encoded) <= 5 << 20, "image exceeds the limits")


def seal(model, *before):
    """Claude's thinking is tied to the model and to all that came before it."""
    return hashlib.sha256(json.dumps([model, *before]).encode()).hexdigest()


def messages_rules(body):
    """anthropic.types; "What's new in Claude Sonnet 5.5", "Vision" and "Tool use" in its docs."""
    conform(body, sdk("anthropic.types.message_create_params.MessageCreateParamsStreaming"))
    model, thinking = body["model"], body.get("thinking", {}).get("type")
    if "sonnet-5-5" in model:
        instead = 'Use "thinking.type.between_tools", or adaptive'
        require(thinking in (None, "adaptive", "between_tools"), f"thinking.type is bad. {instead}")
        require(not {"temperature", "top_p", "top_k"} & body.keys(), "temperature is not supported")
        require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "tool_choice: no")
        require(body["max_tokens"] <= 128_000, "max_tokens is too large")
    else:
        require(thinking in (None, "enabled", "disabled"), "thinking.type is not supported")
        budget = body.get("thinking", {}).get("budget_tokens", 1024)
        require(thinking != "enabled" or 1024 <= budget < body["max_tokens"] <= 64_000, "budget")
    fields = body.get("output_config", {}).get("format", {}).get("schema", {}).get("properties", {})
    require("thinking" not in fields, "a billed refusal: reasoning_extraction")
    asked = []
    for index, message in enumerate(body["messages"]):
        blocks = message["content"]
        blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        answered = [block.get("tool_use_id") for block in blocks[: len(asked)]]
        require(sorted(map(str, answered)) == sorted(asked), "tool_use ids without tool_result")
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        require(all(re.fullmatch(r"[\w-]+", one) for one in asked), "tool_use.id is not valid")
        inner = [b for block in blocks for b in block.get("content", ()) if isinstance(b, dict)]
        for block in blocks + inner:
            require(block["type"] != "text" or block["text"].strip(), "text must not be empty")
            if block["type"] == "image":
                check_image(block["source"]["data"], 8000)
            if block["type"] == "thinking":
                valid = seal(model, index)
                require(block["signature"] == valid, "Invalid `signature` in `thinking` block")
    require(body["messages"][-1]["role"] == "user", "This model does not support prefill")


def responses_rules(body):
    """openai.types.responses; its guides on prompt caching and reasoning."""
    for item in body["input"]:  # The API takes back a message as it sent it, less these.
        if item.get("role") == "assistant":
            item |= {"id": "msg", "status": "completed"}
            item["content"] = [part | {"annotations": []} for part in item["content"]]
    conform(
        body, sdk("openai.types.responses.response_create_params.ResponseCreateParamsStreaming")
    )
    require("instructions" not in body, "instructions would go after the input, uncached")
    calls, outputs = (
        [item["call_id"] for item in body["input"] if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    require(calls == outputs, "No tool output found for function call")
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below its minimum")
    for encoded in re.findall(r"base64,([^\"]+)", json.dumps(body)):
        check_image(encoded, 65535)


def plan_rules(body):
    """developers.openai.com/siwc/token-sharing-open-source/preview-limitations"""
    responses_rules(body)
    require(body["store"] is False and body["stream"] is True, "store must be false")
    require(not {"max_output_tokens", "temperature", "top_p", "user"} & body.keys(), "Unsupported")
    require(all(tool["type"] == "namespace" for tool in body.get("tools", ())), "use a namespace")
    require(all(item.get("role") != "system" for item in body["input"]), "no system messages")


def chat_rules(body, also=(), kind="openai.types.chat.completion_create_params"):
    is_openai = kind.startswith("openai")
    conform(body, sdk(f"{kind}.CompletionCreateParamsStreaming" if is_openai else kind), also=also)
    asked = []
    for message in body["messages"]:
        if message["role"] == "tool":
            require(message["tool_call_id"] in asked, "a tool message answers no call")
            asked.remove(message["tool_call_id"])
        else:
            require(not asked, "each tool call needs its result")
            asked = [call["id"] for call in message.get("tool_calls", ())]
    for encoded in re.findall(r"base64,([^\"]+)", json.dumps(body)):
        check_image(encoded, 10_000)


def this_turn(body):
    last = max(n for n, message in enumerate(body["messages"]) if message["role"] == "user")
    return [message for message in body["messages"][last:] if message["role"] == "assistant"]


def gemini_rules(body):
    """ai.google.dev/gemini-api/docs/openai and /thought-signatures"""
    chat_rules(body, ["extra_content"])
    require(body.get("reasoning_effort") not in ("xhigh", "max"), "Invalid reasoning_effort")
    for message in this_turn(body):
        signed = message["tool_calls"][0].get("extra_content", {}).get("google", {})
        require(signed.get("thought_signature"), "Function call is missing a thought_signature")


def deepseek_rules(body):
    """api-docs.deepseek.com/guides/thinking_mode and /guides/json_mode"""
    chat_rules(body, ["thinking", "reasoning_content"])
    require("image_url" not in json.dumps(body["messages"]), "unknown variant `image_url`")
    require(body.get("reasoning_effort", "high") in ("low", "high", "max"), "reasoning_effort")
    kind = body.get("response_format", {}).get("type", "text")
    require(kind in ("text", "json_object"), "This response_format type is unavailable now")
    if body.get("thinking", {}).get("type") != "disabled":
        has_all = all("reasoning_content" in message for message in this_turn(body))
        require(has_all, "The reasoning_content in the thinking mode must be passed back")


def groq_rules(body):
    """groq.types.chat; console.groq.com/docs/reasoning"""
    chat_rules(body, kind="groq.types.chat.completion_create_params.CompletionCreateParams")
    require("image_url" not in json.dumps(body["messages"]), "content must be a string")


def mistral_rules(body):
    """mistralai.client.models, and the validator of mistral-common."""
    # On the wire, the SDK's `schema_definition` is `schema`.
    chat_rules(
        body, ["schema"], kind="mistralai.client.models.ChatCompletionStreamRequestTypedDict"
    )
    roles = " ".join(message["role"] for message in body["messages"])
    require("tool user" not in roles, "Unexpected role 'user' after role 'tool'")
    ids = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
    require(all(re.fullmatch("[A-Za-z0-9]{9}", one) for one in ids), "Tool call id must be 9 long")


def openrouter_rules(body):
    """openrouter.ai/docs: "Reasoning tokens" and "Prompt caching"."""
    chat_rules(body, ["reasoning", "reasoning_details", "cache_control"])
    require("tools" not in body or "cache_control" in body, "Claude would go uncached")


def _listed(**entry):
    return {"object": "list", "data": [entry]}


def _supported(**flags):
    return {name: {"supported": flag} for name, flag in flags.items()}


SONNET = {
    "id": "claude-sonnet-5-5",
    "max_input_tokens": 1_000_000,
    "max_tokens": 128_000,
    "capabilities": {
        "image_input": {"supported": True},
        "effort": {"supported": True, **_supported(low=True, medium=True, high=True, max=True)},
        "thinking": {
            "supported": True,
            "types": _supported(adaptive=True, between_tools=True, disabled=False, enabled=False),
        },
    },
}
BEARER = {"authorization": f"Bearer {KEY}"}
VERTEX = "aiplatform.googleapis.com/v1/projects/lab/locations/global"


@dataclass
class Vendor:
    runtime: str
    address: str
    """A pattern for the host and path that generate."""
    rules: Any
    models: tuple
    env: dict = field(default_factory=dict)
    key_headers: dict = field(default_factory=lambda: BEARER)
    pages: dict = field(default_factory=dict)
    reasoning: str = ""
    """How its stream spells thinking, if not as the wire does."""
    sees: bool = True


VENDORS = {
    "anthropic": Vendor(
        "anthropic",
        "api.anthropic.com/v1/messages",
        messages_rules,
        ("claude-sonnet-5-5", "claude-haiku-4-5"),
        {"ANTHROPIC_API_KEY": KEY},
        {"x-api-key": KEY},
        {"/v1/models": _listed(**SONNET)},
    ),
    "openai": Vendor(
        "openai",
        "api.openai.com/v1/responses",
        responses_rules,
        ("gpt-6.2-sol", "gpt-5"),
        {"OPENAI_API_KEY": KEY},
    ),
    "chatgpt": Vendor(
        "chatgpt", "api.openai.com/v1/responses", plan_rules, ("gpt-6.2-sol", "gpt-5")
    ),
    "azure": Vendor(
        "azure",
        "lab.openai.azure.com/openai/v1/responses",
        responses_rules,
        ("deployment", "another"),
        {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": "https://lab.openai.azure.com/"},
        {"api-key": KEY},
    ),
    "bedrock": Vendor(
        "bedrock",
        "bedrock-mantle.us-east-1.api.aws/anthropic/v1/messages",
        messages_rules,
        ("anthropic.claude-sonnet-5-5", "anthropic.claude-haiku-4-5"),
        {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "us-east-1"},
    ),
    "bedrock-openai": Vendor(
        "bedrock",
        "bedrock-mantle.us-east-1.api.aws/openai/v1/responses",
        responses_rules,
        ("openai.gpt-5.5", "openai.gpt-5.4"),
        {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "us-east-1"},
    ),
    "vertex": Vendor(
        "vertex",
        f"{VERTEX}/publishers/anthropic/models/[^/]+:streamRawPredict",
        messages_rules,
        ("claude-sonnet-5-5", "claude-haiku-4-5@20251001"),
        {"GOOGLE_CLOUD_PROJECT": "lab"},
    ),
    "vertex-gemini": Vendor(
        "vertex",
        f"{VERTEX}/endpoints/openapi/chat/completions",
        gemini_rules,
        ("google/gemini-3-flash-preview", "google/gemini-3.1-pro-preview"),
        {"GOOGLE_CLOUD_PROJECT": "lab"},
        reasoning="none",
    ),
    "google": Vendor(
        "google",
        "generativelanguage.googleapis.com/v1beta/openai/chat/completions",
        gemini_rules,
        ("gemini-flash-latest", "gemini-pro-latest"),
        {"GEMINI_API_KEY": KEY},
        reasoning="none",
    ),
    "deepseek": Vendor(
        "deepseek",
        "api.deepseek.com(/v1)?/chat/completions",
        deepseek_rules,
        ("deepseek-flash", "deepseek-v4-pro"),
        {"DEEPSEEK_API_KEY": KEY},
        sees=False,
    ),
    "groq": Vendor(
        "groq",
        "api.groq.com/openai/v1/chat/completions",
        groq_rules,
        ("openai/gpt-oss-120b", "openai/gpt-oss-20b"),
        {"GROQ_API_KEY": KEY},
        reasoning="reasoning",
        sees=False,
    ),
    "mistral": Vendor(
        "mistral",
        "api.mistral.ai/v1/chat/completions",
        mistral_rules,
        ("mistral-large-latest", "mistral-small-latest"),
        {"MISTRAL_API_KEY": KEY},
        reasoning="chunk",
    ),
    "openrouter": Vendor(
        "openrouter",
        "openrouter.ai/api/v1/chat/completions",
        openrouter_rules,
        ("openrouter/auto", "~anthropic/claude-sonnet-latest"),
        {"OPENROUTER_API_KEY": KEY},
        reasoning="reasoning",
    ),
    "alcf": Vendor(
        "alcf",
        "inference-api.alcf.anl.gov/resource_server/sophia/vllm/v1/chat/completions",
        lambda body: chat_rules(body, ["reasoning_content"]),
        ("openai/gpt-oss-120b", "openai/gpt-oss-20b"),
        pages={
            "/resource_server/sophia/models": [
                {"id": name, "capabilities": {"input_modalities": ["text"]}, "max_model_len": 65536}
                for name in ("openai/gpt-oss-120b", "openai/gpt-oss-20b")
            ]
        },
        sees=False,
    ),
}


class StandIn(ScriptedModel):
    """Follows its script for the requests that pass the vendor's rules, and lists the others."""

    def __init__(self, vendor):
        super().__init__(vendor.runtime)
        self.vendor, self.refused, self.pages = vendor, [], dict(vendor.pages)

    def answer(self, seen):
        if not seen.path.endswith(GENERATING):
            return super().answer(seen)
        body, vendor = json.loads(seen.raw), self.vendor
        keys = {k: v for k, v in seen.headers.items() if k.endswith(("api-key", "authorization"))}
        try:
            require(re.fullmatch(vendor.address, seen.headers["host"] + seen.path), "no such path")
            require(keys == vendor.key_headers, "exactly one valid credential is needed")
            if "RawPredict" in seen.path:  # anthropic/_cloud_clients/vertex/_client.py
                require(body.pop("anthropic_version", "") == "vertex-2023-10-16", "no version")
                require("model" not in body, "model: Extra inputs are not permitted")
                body["model"] = re.search("models/(.*):", seen.path)[1]
            vendor.rules(body)
        except Refused as refusal:
            self.refused.append(str(refusal))
            return fail(400, str(refusal))
        self.requests.append(seen)
        step = self.steps.popleft() if self.steps else self.otherwise
        step = step(seen) if callable(step) else step
        if isinstance(step, Raw):
            return step
        return Raw([self._in_accent(chunk, body) for chunk in spell(step, seen.path).chunks])

    def _in_accent(self, chunk, body):
        if not isinstance(chunk, str):
            return chunk
        if "reasoning_content" in chunk and (accent := self.vendor.reasoning):
            text = json.loads(chunk[5:])["choices"][0]["delta"]["reasoning_content"]
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": text}]}
            delta = {"reasoning": {"reasoning": text}, "chunk": {"content": [thought]}}.get(accent)
            return sse({"choices": [{"index": 0, "delta": delta or {}}]})
        if "signature_delta" in chunk:
            return chunk.replace("sealed", seal(body["model"], len(body["messages"])))
        return chunk
