"""What a plugin declares of a kind of model server: its address, its key and all its quirks."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol

from clio_coder.schemas.models import Wire

Json = dict[str, Any]
BEARER = "authorization"


class ModelFacts(NamedTuple):
    """What a server says of a model that it serves."""

    window: int | None = None
    vision: bool | None = None
    max_output: int | None = None
    thinking_types: tuple[str, ...] = ()
    efforts: tuple[str, ...] = ()
    knows_tools: bool = True
    parameters: int | None = None
    is_idle: bool = False
    """The server has yet to load the model, so asking again may tell more."""


class Fetch(Protocol):
    async def __call__(self, path: str, body: Json | None = None) -> Any:
        """Return the JSON at a path below the server's root, or None if it rejects the request."""


class Provider(NamedTuple):
    name: str
    """What a target gives as its `runtime`."""
    kind: Literal["local", "gateway", "hosted"]
    """Unless a target has prices, a local server is free and a gateway's cost is unknown."""
    url: str | None
    """`{NAME}` stands for a variable of the environment."""
    wire: Wire = "chat"
    api_path: str = ""
    """Where the wire is served below the url, if the server has several APIs."""
    variants: tuple[tuple[str, "Provider"], ...] = ()
    """What holds instead for the models whose name a pattern matches. The first match counts."""

    # Keys
    key_variables: tuple[str, ...] = ()
    key_headers: tuple[str, ...] = ()
    """Where the key goes. By default, where the wire's servers may look for it."""
    token_headers: tuple[str, ...] = ()
    """Where a token from a command goes, if elsewhere."""
    key_command: str = ""
    """Prints a token, for a target that has no other key."""
    issuer: str = ""
    """The OpenID provider at which `auth login` signs in, in place of asking for a key."""

    # Models
    model: str | None = None
    """What to propose before the provider has been asked for its list."""
    assumed: ModelFacts = ModelFacts(128_000, vision=True)
    """What holds where neither the target nor the server says."""
    list_address: Callable[[str], str] | None = lambda url: f"{url}/models"
    """Given the API's address. None if it lists no models."""
    tells_facts: bool = True
    """Whether it is worth asking about a model before using it."""
    owner: str = ""
    """The `owned_by` in a list of models that gives this kind of server away."""
    probe: Callable[[Fetch, str], Awaitable[ModelFacts]] | None = None
    """Asks the server's own API about a model. It must load none."""
    load: Callable[[Fetch, str], Awaitable[object]] | None = None
    """For a server that settles on a context size only as it loads the model."""
    ignores_names: bool = False
    """Whether it answers whichever model is named."""
    cuts_prompts: bool = False
    """Whether it shortens a long prompt without a word."""
    price_list: str = ""
    """Its name in genai-prices."""

    # Requests
    efforts: Mapping[str, str] = {}
    """The thinking levels that it knows by another name. By default, the wire's."""
    thinking: Callable[[str], Json] = lambda effort: {"reasoning_effort": effort}
    """How the chat wire asks for an effort."""
    limit_field: str = "max_tokens"
    """The chat wire's name for the most tokens in a reply."""
    unsupported: tuple[str, ...] = ()
    """Fields to leave out."""
    extra_fields: Json = {}
    cache_fields: Callable[[str], Json] = lambda session_id: {}
    """What makes it cache a conversation on the chat wire."""
    takes_schemas: bool = True
    """If not, the chat wire asks only for JSON."""
    model_path: str = ""
    """The path to post to, if `{model}` goes there and not in the body."""
    tool_namespace: str = ""
    """For a Responses API that takes functions only within a namespace."""

    # Messages
    call_id: str = ".+"
    """The ids that the chat wire may give a call."""
    call_fields: Json = {}
    """What a call that another model made must carry."""
    reply_fields: Json = {}
    """What each of the model's messages must carry, if only empty."""
    replies_to_results: bool = False
    """Whether the model must speak between a tool's result and the user."""
    needs_signatures: bool = False
    """Whether the Messages wire refuses thinking that is not signed."""
