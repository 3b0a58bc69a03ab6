"""Providers that have an address and a key of their own."""

from clio_coder.schemas.providers import BEARER, Json, ModelFacts, Provider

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


def for_claude(provider: Provider) -> tuple[tuple[str, Provider], ...]:
    return tuple(
        (pattern, provider._replace(assumed=ModelFacts(window, True, thinking_types=types)))
        for pattern, (window, types) in CLAUDE_MODELS.items()
    )


def with_claude(provider: Provider, claude: Provider) -> Provider:
    """A cloud serves Claude on another API than its other models."""
    claude = claude._replace(
        wire="anthropic", assumed=ModelFacts(200_000, True), needs_signatures=True
    )
    return provider._replace(variants=(*for_claude(claude), (CLAUDE, claude)))


def _deepseek_thinking(effort: str) -> Json:
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}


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
PROVIDERS = (
    ANTHROPIC._replace(variants=for_claude(ANTHROPIC)),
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
    with_claude(BEDROCK, BEDROCK._replace(api_path="/anthropic/v1")),
    with_claude(
        VERTEX,
        VERTEX._replace(
            api_path="/publishers/anthropic",
            model_path="/models/{model}:streamRawPredict",
            extra_fields={"anthropic_version": "vertex-2023-10-16"},
        ),
    ),
)
