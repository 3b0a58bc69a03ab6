"""The hosted providers, gateways and local servers that we know, one row each."""

import re
from contextlib import suppress
from urllib.parse import urlencode

from clio_coder.builtin_plugins.common.text import parameters_in
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME
from clio_coder.schemas.providers import BEARER, Fetch, Json, ModelFacts, Provider

CLAUDE = "(?i)claude|anthropic|sonnet|opus|haiku"
CACHED = {"type": "ephemeral"}
OPENAI_EFFORTS = {"off": "none"}
UNSIGNED_GEMINI_CALL = {
    "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
}
CLAUDE_MODELS = {
    r"sonnet-5[-.]5": (1_000_000, ("adaptive", "between_tools")),
    r"opus-5[-.]5|fable-5[-.]1": (1_000_000, ("adaptive",)),
    r"claude-(?!3|[a-z]+-4(?:[-.][015])?(?:[-@]20|$))": (200_000, ("adaptive", "disabled")),
}
"""The context and the thinking types of a model that no list describes. Older ones take budgets."""
ANTHROPIC = Provider(
    "anthropic",
    "hosted",
    "https://api.anthropic.com",
    "anthropic",
    key_variables=("ANTHROPIC_API_KEY",),
    key_headers=("x-api-key",),
    model="claude-sonnet-5-5",
    assumed=ModelFacts(200_000, vision=True),
    list_address=lambda url: f"{url}/models?limit=1000",
    price_list="anthropic",
    needs_signatures=True,
)
OPENAI = Provider(
    "openai",
    "hosted",
    "https://api.openai.com",
    "responses",
    key_variables=("OPENAI_API_KEY",),
    model="gpt-6.2-sol",
    assumed=ModelFacts(272_000, vision=True),
    tells_facts=False,
    price_list="openai",
    efforts=OPENAI_EFFORTS,
    limit_field="max_completion_tokens",
    cache_fields=lambda session_id: {"prompt_cache_key": session_id},
    call_id=".{1,40}",
)
CHATGPT = OPENAI._replace(
    name="chatgpt",
    key_variables=(),
    issuer="https://auth.openai.com",
    price_list="",
    unsupported=("max_output_tokens", "temperature", "top_p"),
    tool_namespace="agent",
)
AZURE = OPENAI._replace(
    name="azure",
    url="{AZURE_OPENAI_ENDPOINT}",
    api_path="/openai/v1",
    key_variables=("AZURE_OPENAI_API_KEY",),
    key_headers=("api-key",),
    token_headers=(BEARER,),
    model=None,
    # A request names a deployment, and the list of models holds none.
    list_address=None,
    price_list="azure",
)
BEDROCK = Provider(
    "bedrock",
    "hosted",
    "https://bedrock-mantle.{AWS_REGION}.api.aws",
    "responses",
    api_path="/openai/v1",
    key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
    key_headers=(BEARER,),
    model="anthropic.claude-sonnet-5-5",
    list_address=None,
    tells_facts=False,
    price_list="aws",
)
GOOGLE = Provider(
    "google",
    "hosted",
    "https://generativelanguage.googleapis.com/v1beta/openai",
    key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    model="gemini-flash-latest",
    assumed=ModelFacts(1_048_576, vision=True),
    tells_facts=False,
    price_list="google",
    call_fields=UNSIGNED_GEMINI_CALL,
)
VERTEX = GOOGLE._replace(
    name="vertex",
    url="https://aiplatform.googleapis.com/v1/projects/{GOOGLE_CLOUD_PROJECT}/locations/global",
    api_path="/endpoints/openapi",
    key_variables=(),
    key_headers=(BEARER,),
    key_command="gcloud auth print-access-token",
    model="claude-sonnet-5-5",
    list_address=None,
)
OPENROUTER = Provider(
    "openrouter",
    "hosted",
    "https://openrouter.ai/api/v1",
    key_variables=("OPENROUTER_API_KEY",),
    model="openrouter/auto",
    efforts=OPENAI_EFFORTS,
    thinking=lambda effort: {"reasoning": {"effort": effort}},
)
GROQ = Provider(
    "groq",
    "hosted",
    "https://api.groq.com/openai/v1",
    key_variables=("GROQ_API_KEY",),
    model="openai/gpt-oss-120b",
    price_list="groq",
    limit_field="max_completion_tokens",
    unsupported=("stream_options",),
)
OPENAI_REASONING = r"(^|/)(o\d|gpt-([5-9]|\d\d\.))"
ANTHROPIC_COMPAT = Provider("anthropic-compat", "gateway", "http://127.0.0.1:8000", "anthropic")


def _claude_variants(provider: Provider) -> tuple[tuple[str, Provider], ...]:
    return tuple(
        (pattern, provider._replace(assumed=ModelFacts(window, True, thinking_types=types)))
        for pattern, (window, types) in CLAUDE_MODELS.items()
    )


def _with_claude(provider: Provider, claude: Provider) -> Provider:
    """A cloud serves Claude on another API than its other models."""
    claude = claude._replace(
        wire="anthropic", assumed=ModelFacts(200_000, True), needs_signatures=True
    )
    return provider._replace(variants=(*_claude_variants(claude), (CLAUDE, claude)))


def _deepseek_thinking(effort: str) -> Json:
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}


HOSTED = (
    ANTHROPIC._replace(variants=_claude_variants(ANTHROPIC)),
    OPENAI,
    GOOGLE,
    OPENROUTER._replace(
        variants=(
            (
                # A router or a preset may choose Claude.
                "^~?anthropic/|^openrouter/|^@preset/",
                OPENROUTER._replace(cache_fields=lambda _: {"cache_control": CACHED}),
            ),
        )
    ),
    Provider(
        "deepseek",
        "hosted",
        "https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        model="deepseek-flash",
        assumed=ModelFacts(1_000_000, vision=False),
        tells_facts=False,
        price_list="deepseek",
        efforts={"off": "none", "minimal": "low", "medium": "high", "xhigh": "high"},
        thinking=_deepseek_thinking,
        takes_schemas=False,
        reply_fields={"reasoning_content": ""},
    ),
    GROQ._replace(variants=(("gpt-oss", GROQ._replace(assumed=ModelFacts(128_000, False))),)),
    Provider(
        "mistral",
        "hosted",
        "https://api.mistral.ai",
        key_variables=("MISTRAL_API_KEY",),
        model="mistral-large-latest",
        price_list="mistral",
        unsupported=("stream_options",),
        cache_fields=lambda session_id: {"prompt_cache_key": session_id},
        call_id="[A-Za-z0-9]{9}",
        replies_to_results=True,
    ),
    CHATGPT,
    AZURE,
    _with_claude(BEDROCK, BEDROCK._replace(api_path="/anthropic/v1")),
    _with_claude(
        VERTEX,
        VERTEX._replace(
            api_path="/publishers/anthropic",
            model_path="/models/{model}:streamRawPredict",
            extra_fields={"anthropic_version": "vertex-2023-10-16"},
        ),
    ),
)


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
        capabilities = (await fetch("/api/show", {"model": model}))["capabilities"]
        found = found._replace(vision="vision" in capabilities, knows_tools="tools" in capabilities)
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
    return plain._replace(variants=((OPENAI_REASONING, reasoning), *_claude_variants(plain)))


def _local(name: str, port: int) -> Provider:
    assumed = ModelFacts(32_768, vision=True)
    return Provider(name, "local", f"http://127.0.0.1:{port}", assumed=assumed, owner=name)


LITELLM = Provider("litellm", "gateway", "http://127.0.0.1:4000", probe=_probe_litellm)
LITELLM_CLAUDE = LITELLM._replace(
    cache_fields=lambda _: {"cache_control": CACHED}, efforts=OPENAI_EFFORTS
)
SERVERS = (
    _gateway("alcf", "https://inference-api.alcf.anl.gov/resource_server/sophia/vllm/v1")._replace(
        list_address=lambda url: re.sub(r"(/resource_server/[^/]+)/.*", r"\1", url) + "/models"
    ),
    _gateway("openai-compat", "http://127.0.0.1:8000"),
    ANTHROPIC_COMPAT._replace(variants=_claude_variants(ANTHROPIC_COMPAT)),
    LITELLM._replace(
        variants=(
            *_claude_variants(LITELLM_CLAUDE),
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
