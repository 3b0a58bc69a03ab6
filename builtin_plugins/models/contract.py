"""The settings that say which model to ask, and how."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from clio_coder.schemas.bus import Data
from clio_coder.schemas.models import Wire
from clio_coder.schemas.sessions import ThinkingLevel
from clio_coder.schemas.settings import Section

Count = Annotated[int, Meta(ge=0)]
Rate = Annotated[float, Meta(ge=0)]


class Auth(Data, rename="camel"):
    api_key_env_var: str | None = None
    """The variable that holds the key."""
    api_key_command: str | None = None
    """A shell command that prints the key, for tokens that expire. In your own settings only."""
    api_key_ref: str | None = None
    """The name of a key in `credentials.yaml`, if not the target's id."""
    headers: Mapping[str, str] = {}
    """Sent with every request."""


class Capabilities(Data, rename="camel"):
    context_window: Count | None = None
    """In tokens. A server that has loaded less wins."""
    max_tokens: Count | None = None
    """The most tokens in one reply."""
    tools: bool = True
    """With false, the model is offered no tools."""
    reasoning: bool | None = None
    """With false, no thinking level is sent."""
    vision: bool | None = None
    """Whether the model takes images. By default what the server or runtime says."""


class Pricing(Data, rename="camel"):
    """US dollars for a million tokens."""

    input: Rate
    """For tokens sent."""
    output: Rate
    """For tokens received."""
    cache_read: Rate | None = None
    """For tokens read from the provider's cache."""
    cache_write: Rate | None = None
    """For tokens written to it."""


class Target(Data, rename="camel"):
    id: str
    """The name that commands and `target/model` use."""
    runtime: str
    """The kind of server or provider, as `configure --list` names them."""
    url: str | None = None
    """By default the runtime's usual address."""
    wire: Wire | None = None
    """The protocol, if not the runtime's own."""
    default_model: str | None = None
    """The model to ask when none is chosen."""
    wire_models: tuple[str, ...] = ()
    """Models that it serves. The first stands in for `defaultModel`."""
    auth: Auth = Auth()
    """Where its key comes from."""
    capabilities: Capabilities = Capabilities()
    """What its models can do, where the server doesn't say."""
    pricing: Literal["free"] | Pricing | None = None
    """US dollars for a million tokens."""
    max_concurrent_requests: Count | None = None
    """Further requests of this process wait their turn."""


class Targets(Section):
    path = ""

    targets: tuple[Target, ...] = ()
    """Named endpoints that serve models."""


class Retry(Data, rename="camel"):
    enabled: bool = True
    """Whether a request that failed for a passing reason is sent again."""
    max_retries: Count = 3
    """How many times."""
    base_delay_ms: Count = 2000
    """The wait before the first retry. It doubles each time."""
    max_delay_ms: Count = 60_000
    """The longest wait. A server that asks for more ends the turn."""
    stream_stall_ms: Count = 180_000
    """How long a reply that has begun may stay silent."""
    first_token_stall_ms: Count | None = None
    """The wait for a reply to begin. By default ten minutes if hosted, and an hour elsewhere."""


class Chat(Section):
    path = "chat"

    target: str | None = None
    """The target to talk to. With only one, that one."""
    model: str | None = None
    """The model to ask there, if not the target's default."""
    thinking_level: ThinkingLevel = "low"
    """How hard a reasoning model thinks."""
    max_output_tokens: Count = 0
    """The most tokens in one reply. 0 leaves it to the model."""
    retry: Retry = Retry()
    """When a failed or stalled request is sent again."""


class Discovery(Section):
    path = "discovery"
    guarded = True

    servers: tuple[str, ...] = (
        "http://127.0.0.1:11434",
        "http://127.0.0.1:1234",
        "http://127.0.0.1:8080",
        "http://127.0.0.1:8000",
        "http://127.0.0.1:30000",
        "http://127.0.0.1:4000",
        "http://127.0.0.1:13305",
    )
    """Where to look for a model server when setting up."""
