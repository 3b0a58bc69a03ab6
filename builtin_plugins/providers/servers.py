"""Gateways, and the servers that people run themselves."""

import re
from contextlib import suppress
from urllib.parse import urlencode

from clio_coder.builtin_plugins.common.text import parameters_in
from clio_coder.builtin_plugins.providers.hosted import CACHED, CLAUDE, OPENAI_EFFORTS, for_claude
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME
from clio_coder.schemas.providers import Fetch, Json, ModelFacts, Provider

OPENAI_REASONING = r"(^|/)(o\d|gpt-([5-9]|\d\d\.))"


def _template_thinking(effort: str) -> Json:
    if effort == "none":
        return {"chat_template_kwargs": {"enable_thinking": False}}
    return {"reasoning_effort": effort}


async def _probe_llamacpp(fetch: Fetch, model: str) -> ModelFacts:
    # As a router of several models it needs the name, and otherwise it ignores both words.
    properties = await fetch(f"/props?{urlencode({'model': model, 'autoload': 'false'})}")
    if properties is None:
        return ModelFacts(is_idle=True)
    found = ModelFacts(
        int(properties["default_generation_settings"]["n_ctx"]) or None,
        properties.get("modalities", {}).get("vision"),
        knows_tools=properties.get("chat_template_caps", {}).get("supports_tools", True),
    )
    with suppress(UserError, LookupError, TypeError, ValueError):
        served = (await fetch("/v1/models"))["data"]
        entry = next((entry for entry in served if entry["id"] == model), served[0])
        found = found._replace(parameters=int(entry["meta"]["n_params"]))
    return found


async def _probe_ollama(fetch: Fetch, model: str) -> ModelFacts:
    loaded = {entry["name"]: entry for entry in (await fetch("/api/ps"))["models"]}
    found = ModelFacts(is_idle=True)
    if entry := loaded.get(model) or loaded.get(f"{model}:latest"):
        size = entry.get("details", {}).get("parameter_size", "")
        found = ModelFacts(entry.get("context_length"), parameters=parameters_in(size))
    with suppress(UserError, LookupError, TypeError):
        can = (await fetch("/api/show", {"model": model}))["capabilities"]
        found = found._replace(vision="vision" in can, knows_tools="tools" in can)
    return found


async def _probe_lmstudio(fetch: Fetch, model: str) -> ModelFacts:
    entry = {entry["id"]: entry for entry in (await fetch("/api/v0/models"))["data"]}[model]
    window = int(entry.get("loaded_context_length") or 0) or None
    return ModelFacts(window, entry.get("type") == "vlm", is_idle=not window)


async def _probe_litellm(fetch: Fetch, model: str) -> ModelFacts:
    served = (await fetch("/model/info"))["data"]
    info = {entry["model_name"]: entry["model_info"] for entry in served}[model]
    return ModelFacts(info.get("max_input_tokens"), info.get("supports_vision"))


def _gateway(name: str, url: str) -> Provider:
    plain = Provider(name, "gateway", url)
    reasoning = plain._replace(limit_field="max_completion_tokens", efforts=OPENAI_EFFORTS)
    return plain._replace(variants=((OPENAI_REASONING, reasoning), *for_claude(plain)))


def _local(name: str, port: int) -> Provider:
    assumed = ModelFacts(32_768, vision=True)
    return Provider(name, "local", f"http://127.0.0.1:{port}", assumed=assumed, owner=name)


ANTHROPIC_COMPAT = Provider("anthropic-compat", "gateway", "http://127.0.0.1:8000", "anthropic")
LITELLM = Provider("litellm", "gateway", "http://127.0.0.1:4000", probe=_probe_litellm)
LITELLM_CLAUDE = LITELLM._replace(
    cache_fields=lambda _: {"cache_control": CACHED}, efforts=OPENAI_EFFORTS
)
PROVIDERS = (
    _gateway("alcf", "https://inference-api.alcf.anl.gov/resource_server/sophia/vllm/v1")._replace(
        list_address=lambda url: re.sub(r"(/resource_server/[^/]+)/.*", r"\1", url) + "/models"
    ),
    _gateway("openai-compat", "http://127.0.0.1:8000"),
    ANTHROPIC_COMPAT._replace(variants=for_claude(ANTHROPIC_COMPAT)),
    LITELLM._replace(
        variants=(
            *for_claude(LITELLM_CLAUDE),
            (CLAUDE, LITELLM_CLAUDE),
            (
                OPENAI_REASONING,
                LITELLM._replace(limit_field="max_completion_tokens", efforts=OPENAI_EFFORTS),
            ),
        )
    ),
    _local("llamacpp", 8080)._replace(
        probe=_probe_llamacpp, ignores_names=True, thinking=_template_thinking
    ),
    _local("ollama", 11434)._replace(
        owner="library",
        probe=_probe_ollama,
        # A request with no prompt only loads the model.
        load=lambda fetch, model: fetch("/api/generate", {"model": model}),
        cuts_prompts=True,
    ),
    _local("lmstudio", 1234)._replace(
        owner="organization_owner", probe=_probe_lmstudio, cuts_prompts=True
    ),
    _local("vllm", 8000)._replace(thinking=_template_thinking),
    _local("sglang", 30000)._replace(thinking=_template_thinking),
    _local("lemonade", 13305),
    Provider(
        BUILT_IN_RUNTIME,
        "local",
        None,
        assumed=ModelFacts(32_768, vision=False),
        thinking=_template_thinking,
    ),
)
