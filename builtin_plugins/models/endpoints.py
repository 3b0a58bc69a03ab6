"""Which target a choice means, where that target is, and which key may go there."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import trio

from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.builtin_plugins.common.http import Client
from clio_coder.builtin_plugins.common.net import parse_url
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.models.contract import Chat, Target, Targets
from clio_coder.builtin_plugins.models.sign_in import access_token
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import hooks
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import (
    BUILT_IN_RUNTIME,
    ListKeys,
    LocalServer,
    NoModel,
    StartLocalModel,
    Wire,
)
from clio_coder.schemas.providers import BEARER, ModelFacts, Provider
from clio_coder.schemas.sessions import ModelChoice
from clio_coder.schemas.settings import Directories, Settings

BUILT_IN = Target("local", BUILT_IN_RUNTIME)
"""This target needs no configuring. One of the user's with the same id replaces it."""
AUTOMATIC = "auto"
"""The name that stands for whichever built-in model suits this machine."""
NO_MODEL = "No model is set up. Run: clio-coder configure"
PROJECT_LAYERS = ("project", "local")
SECRET_HEADER_WORDS = ("auth", "key", "token", "secret", "cookie")
WITHHELD = "withheld, because the project chose this address"
COMMAND_SECONDS = 60
TOKEN_SECONDS = 15 * 60
"""How long a command's token is used, unless the server refuses it sooner."""


def all_targets(settings: Settings) -> dict[str, Target]:
    return {target.id: target for target in settings.of(Targets).targets}


def target_named(settings: Settings, name: str) -> Target:
    targets = all_targets(settings)
    if name in targets or name == BUILT_IN.id:
        return targets.get(name, BUILT_IN)
    if name == BUILT_IN_RUNTIME:
        # What `--local` asks for. A target of the user's called `local` may be anywhere.
        configured = (target for target in targets.values() if target.runtime == name)
        return next(configured, Target(name, name) if BUILT_IN.id in targets else BUILT_IN)
    known = f"The targets are {', '.join(targets)}." if targets else NO_MODEL
    raise UsageError(f"There is no target {name!r}. {known}")


def chat_target_id(settings: Settings) -> str | None:
    targets = all_targets(settings)
    return settings.of(Chat).target or (next(iter(targets)) if len(targets) == 1 else None)


def default_model(settings: Settings, target: Target) -> str | None:
    chosen = settings.of(Chat).model if target.id == chat_target_id(settings) else None
    return chosen or target.default_model or next(iter(target.wire_models), None)


def names_a_target(settings: Settings, model: str) -> bool:
    """Whether this is `target/model`. A model's own name may hold a slash too."""
    first, slash, _ = model.partition("/")
    return bool(slash) and first in (*all_targets(settings), BUILT_IN.id, BUILT_IN_RUNTIME)


def choose(settings: Settings, choice: ModelChoice) -> tuple[Target, str | None]:
    targets, name, model = all_targets(settings), choice.target, choice.model
    if name is None and model and names_a_target(settings, model):
        name, _, model = model.partition("/")
    if not (name := name or chat_target_id(settings)):
        if not targets:
            raise NoModel(NO_MODEL)
        raise UsageError(
            f"No target is chosen among {', '.join(targets)}. Run: clio-coder targets use ID"
        )
    target = target_named(settings, name)
    return target, model or default_model(settings, target)


class Key(NamedTuple):
    """An API key or token, and where it comes from."""

    secret: str = ""
    source: str = "none"
    command: str = ""
    """A shell command that prints the secret."""
    sign_in: str = ""
    """The name of the stored sign-in that renews it."""


class Endpoint(NamedTuple):
    """A target with all that a request needs: its address, its provider and its key."""

    target: Target
    provider: Provider
    """The provider's variant for the model in use."""
    url: str
    """What the wire's paths are added to, such as `http://host/v1`."""
    key: Key = Key()
    built_in: LocalServer | None = None

    @property
    def wire(self) -> Wire:
        return self.target.wire or self.provider.wire

    @property
    def shown_url(self) -> str:
        url = parse_url(self.url)
        return url.origin + url.target.partition("?")[0]

    @property
    def key_headers(self) -> tuple[str, ...]:
        usual = ("x-api-key", BEARER) if self.wire == "anthropic" else (BEARER,)
        is_own_wire = self.wire == self.provider.wire or self.provider.wire != "anthropic"
        for_token = self.provider.token_headers if self.key.command else ()
        return for_token or (self.provider.key_headers if is_own_wire else ()) or usual

    @property
    def headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        if self.wire == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        for name in self.key_headers if self.key.secret else ():
            headers[name] = f"Bearer {self.key.secret}" if name == BEARER else self.key.secret
        own = {} if self.key.source == WITHHELD else self.target.auth.headers
        return headers | {name.lower(): value for name, value in own.items()}

    def address(self, path: str, *, from_root: bool = False) -> str:
        """Return the address of a path below the API or the server's root, with our url's query."""
        base, _, query = self.url.partition("?")
        return with_query((base.removesuffix("/v1") if from_root else base) + path, query)

    def context_window(self, facts: ModelFacts) -> int | None:
        """Return the lower of what the server and the target say, if either does."""
        sizes = (facts.window, self.target.capabilities.context_window)
        return min(filter(None, sizes), default=None)


def with_query(address: str, query: str) -> str:
    return address + ("&" if "?" in address else "?") + query if query else address


def usual_url(provider: Provider) -> str:
    try:
        return (provider.url or "").format_map({k: v.strip() for k, v in os.environ.items() if v})
    except KeyError as error:
        advice = f"Set {error.args[0]}, or give the target a url."
        raise UserError(f"The address of {provider.name} is not known. {advice}") from None


def _url_of(target: Target, family: Provider, provider: Provider) -> str:
    address = target.url or usual_url(provider)
    if not provider.api_path or (target.wire and target.url):
        return api_url(address, target.wire or provider.wire)
    # The user may have given the address of any of the server's APIs.
    base, mark, query = api_url(address, "chat").partition("?")
    base = re.sub(r"(?<=/openai)/deployments/[^/]+$", "", base)
    for path in (one.api_path for one in (family, *dict(family.variants).values())):
        base = base.removesuffix(path).removesuffix(path.removesuffix("/v1"))
    base = base.removesuffix("/v1") + provider.api_path
    names_older_api = query.startswith("api-version=20")
    return base if names_older_api else base + mark + query


def api_url(address: str, wire: Wire) -> str:
    """Accept an address with or without its scheme, its `/v1` or the wire's own path."""
    address, mark, query = address.strip().partition("?")
    base = (address if "://" in address else f"http://{address}").rstrip("/")
    for path in ("/chat/completions", "/responses", "/messages"):
        base = base.removesuffix(path)
    is_bare = parse_url(base).target == "/"
    if is_bare or (wire == "anthropic" and not base.endswith("/v1")):
        base += "/v1"
    return base + mark + query


def key_in_environment(*variables: str) -> Key | None:
    found = (Key(os.environ.get(name, "").strip(), f"${name}") for name in variables)
    return next((key for key in found if key.secret), None)


def _is_chosen_by_project(settings: Settings, target: Target) -> bool:
    deciding_field = "url" if target.url else "runtime"
    return settings.origins.get(f"targets.{target.id}.{deciding_field}") in PROJECT_LAYERS


class Endpoints:
    """Finds each target's address and key, and holds the plugin's one HTTP client."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.client = Client()
        bus.on_close(self.client.aclose)
        self.providers = {provider.name: provider for _, provider in bus.gather(hooks.providers)}
        self._tokens: dict[str, tuple[str, float]] = {}
        """By command, what it printed and when."""
        self._old_tokens: set[str] = set()
        """Tokens that are no longer used, and must still be redacted."""
        self._renewing = trio.Lock()
        self._stores: dict[Directories, CredentialStore] = {}
        self._built_in: dict[str | None, LocalServer] = {}
        self._asked_as: dict[str | None, str | None] = {}
        """For a built-in model's name, what was asked for to get it."""
        self._flag_key = "".join(bus.flags.get("--api-key", ())[-1:]).strip()
        self._flag_owner: str | None = None

    def claim_flag(self, target: Target) -> None:
        """`--api-key` is for the first target in use, and never reaches another provider."""
        self._flag_owner = self._flag_owner or target.id

    async def open(
        self, settings: Settings, target: Target, model: str | None, *, restart: bool = False
    ) -> Endpoint:
        """Return the target's endpoint, with a fresh token, starting the server if it is ours."""
        if target.runtime != BUILT_IN_RUNTIME:
            return await self.authorized(settings, self.locate(settings, target, model))
        if not self._bus.serves(StartLocalModel):
            raise UserError("This installation has no built-in model. Run: clio-coder configure")
        asked = self._asked_as.get(model, None if model == AUTOMATIC else model)
        if restart or asked not in self._built_in:
            self._built_in[asked] = await self._bus.request(StartLocalModel(settings, asked))
        server = self._built_in[asked]
        self._asked_as[server.model] = asked
        url, key = api_url(server.url, "chat"), Key(server.key, "built in")
        return Endpoint(target, self.provider(target), url, key, server)

    def provider(self, target: Target, failure: type[UserError] = UserError) -> Provider:
        if target.runtime not in self.providers:
            known = ", ".join(self.providers)
            raise failure(f"There is no runtime {target.runtime!r}. The runtimes are {known}.")
        return self.providers[target.runtime]

    def locate(self, settings: Settings, target: Target, model: str | None = None) -> Endpoint:
        """Return the endpoint as it stands. A token may be missing or old."""
        family = self.provider(target)
        name = model or default_model(settings, target) or family.model or ""
        provider = next((one for key, one in family.variants if re.search(key, name)), family)
        url = _url_of(target, family, provider)
        return Endpoint(target, provider, url, self.key(settings, target))

    async def authorized(
        self, settings: Settings, endpoint: Endpoint, *, was_refused: bool = False
    ) -> Endpoint:
        """Return the endpoint with a fresh token, or unchanged if its key can't be renewed."""
        key, issuer = endpoint.key, endpoint.provider.issuer
        refused = key.secret if was_refused else None
        if key.command:
            key = key._replace(secret=await self._token(key.command, refused))
        elif key.sign_in and issuer:
            async with self._renewing:
                secret = await access_token(self.store(settings), key.sign_in, issuer, refused)
            self._old_tokens.add(key.secret)
            key = key._replace(secret=secret)
        return endpoint._replace(key=key)

    async def _token(self, command: str, refused: str | None) -> str:
        async with self._renewing:
            token, made_at = self._tokens.get(command, ("", 0))
            if not token or token == refused or trio.current_time() > made_at + TOKEN_SECONDS:
                self._old_tokens.add(token)
                self._tokens[command] = await _run_key_command(command), trio.current_time()
            return self._tokens[command][0]

    def key(self, settings: Settings, target: Target) -> Key:
        provider, auth = self.provider(target), target.auth
        is_hosted = provider.kind == "hosted"
        own_names = [auth.api_key_ref, target.id]
        if _is_chosen_by_project(settings, target):
            if target.url or not is_hosted:
                return Key("", WITHHELD)
            # The provider's own address may have that provider's key, and no other.
            own_names = []
        elif self._flag_key and target.id == (self._flag_owner or chat_target_id(settings)):
            return Key(self._flag_key, "--api-key")
        elif auth.api_key_command:
            return Key("", "auth.apiKeyCommand", auth.api_key_command)
        elif auth.api_key_env_var:
            unset = Key("", f"none, as ${auth.api_key_env_var} is not set")
            named = key_in_environment(auth.api_key_env_var)
            return named or self._stored(settings, own_names) or unset
        names = [*own_names, target.runtime] if is_hosted else own_names
        found = self._stored(settings, names) or key_in_environment(*provider.key_variables)
        return found or Key("", provider.key_command or "none", provider.key_command)

    def store(self, settings: Settings) -> CredentialStore:
        directories = settings.directories
        return self._stores.setdefault(directories, CredentialStore(directories))

    async def list_keys(self, request: ListKeys) -> list[str]:
        targets = all_targets(request.settings).values()
        variables = [name for one in self.providers.values() for name in one.key_variables]
        variables += [target.auth.api_key_env_var or "" for target in targets]
        found = [self._flag_key, *(os.environ.get(name, "") for name in variables)]
        found += [*self._old_tokens, *(token for token, _ in self._tokens.values())]
        found += [server.key for server in self._built_in.values()]
        for entry in self.store(request.settings).read().values():
            found += [entry.key, entry.access, entry.refresh]
        for target in targets:
            for name, value in target.auth.headers.items():
                if any(word in name.lower() for word in SECRET_HEADER_WORDS):
                    found.append(value.removeprefix("Bearer "))
        return sorted({secret.strip() for secret in found} - {""})

    def _stored(self, settings: Settings, names: list[str | None]) -> Key | None:
        entries = self.store(settings).read()
        name = next((name for name in names if name in entries), None)
        if name is None:
            return None
        sign_in = name if entries[name].client_id else ""
        return Key(entries[name].secret, f"stored as {name}", sign_in=sign_in)


async def _run_key_command(command: str) -> str:
    """Run it in the home folder, so that no file of a project's can stand in for its program."""
    with trio.move_on_after(COMMAND_SECONDS):
        done = await trio.run_process(
            ["/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            cwd=Path.home() if Path.home().is_dir() else "/",
        )
        token = done.stdout.decode(errors="replace").strip()
        if not done.returncode and re.fullmatch(r"[!-~]+", token):
            return token
        detail = one_line(done.stderr.decode(errors="replace"), 300) or "Try it in a terminal."
        ending = f"exited with {done.returncode}" if done.returncode else "printed no key alone"
        raise UserError(f"The key command `{command}` {ending}. {detail}")
    raise UserError(f"The key command `{command}` took over {COMMAND_SECONDS} s. Try it by hand.")
