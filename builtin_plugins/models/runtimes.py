"""The kinds of server that we know, and what each needs."""

from typing import Literal, NamedTuple

from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME, Wire


class Runtime(NamedTuple):
    kind: Literal["local", "gateway", "hosted"]
    """Unless a target has prices, a local server is free and a gateway's cost is unknown."""
    url: str | None
    wire: Wire = "chat"
    key_variables: tuple[str, ...] = ()
    model: str | None = None
    """What to propose before the provider has been asked for its list."""
    context_window: int = 128_000
    """What to assume when neither the target nor the server says."""
    vision: bool = True
    tells_size: bool = True
    """Whether it is worth asking for a model's context size."""


def _local(port: int) -> Runtime:
    return Runtime("local", f"http://127.0.0.1:{port}", context_window=32_768)


RUNTIMES = {
    "anthropic": Runtime(
        "hosted",
        "https://api.anthropic.com",
        "anthropic",
        ("ANTHROPIC_API_KEY",),
        "claude-sonnet-5-5",
        200_000,
        tells_size=False,
    ),
    "openai": Runtime(
        "hosted",
        "https://api.openai.com",
        "responses",
        ("OPENAI_API_KEY",),
        "gpt-6.2-sol",
        272_000,
        tells_size=False,
    ),
    "google": Runtime(
        "hosted",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        model="gemini-flash-latest",
        context_window=1_048_576,
        tells_size=False,
    ),
    "openrouter": Runtime(
        "hosted", "https://openrouter.ai/api/v1", "chat", ("OPENROUTER_API_KEY",), "openrouter/auto"
    ),
    "deepseek": Runtime(
        "hosted",
        "https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        model="deepseek-flash",
        tells_size=False,
        vision=False,
    ),
    "groq": Runtime(
        "hosted",
        "https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        model="openai/gpt-oss-120b",
        vision=False,
    ),
    "mistral": Runtime(
        "hosted", "https://api.mistral.ai", "chat", ("MISTRAL_API_KEY",), "mistral-large-latest"
    ),
    "alcf": Runtime("gateway", "https://inference-api.alcf.anl.gov/resource_server/sophia/vllm/v1"),
    "openai-compat": Runtime("gateway", "http://127.0.0.1:8000"),
    "anthropic-compat": Runtime("gateway", "http://127.0.0.1:8000", "anthropic"),
    "litellm": Runtime("gateway", "http://127.0.0.1:4000"),
    "llamacpp": _local(8080),
    "ollama": _local(11434),
    "lmstudio": _local(1234),
    "vllm": _local(8000),
    "sglang": _local(30000),
    "lemonade": _local(8000),
    BUILT_IN_RUNTIME: Runtime("local", None, vision=False),
}


def runtime_named(name: str, failure: type[UserError] = UserError) -> Runtime:
    if name not in RUNTIMES:
        raise failure(f"There is no runtime {name!r}. The runtimes are {', '.join(RUNTIMES)}.")
    return RUNTIMES[name]
