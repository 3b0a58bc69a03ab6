"""`clio-coder configure`: describes, checks and saves a target."""

import os
import re
import shlex
import subprocess
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import trio
from typer import Option

from clio_coder.builtin_plugins.common.console import (
    AsJson,
    ask,
    confirm,
    is_interactive,
    remark,
    say,
    say_json,
    say_table,
)
from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.builtin_plugins.models.catalog import Catalog, free_id
from clio_coder.builtin_plugins.models.cli import own_settings
from clio_coder.builtin_plugins.models.contract import Chat, Target, Targets
from clio_coder.builtin_plugins.models.endpoints import (
    Endpoint,
    Endpoints,
    Key,
    all_targets,
    api_url,
    chat_target_id,
)
from clio_coder.builtin_plugins.models.sign_in import sign_in
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME, FindOffers, Offer, Wire
from clio_coder.schemas.providers import Provider
from clio_coder.schemas.reader import read_file
from clio_coder.schemas.settings import FindDirectories, SaveSettings, Settings

AUTH_FIELDS = ("apiKeyEnvVar", "apiKeyCommand", "apiKeyRef", "headers")
OTHER = Offer("another provider or server", {})
MAX_SHOWN = 30


def check_id(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise UsageError(f"{name!r} can't be an id. Use up to 64 letters, digits, dots or dashes.")
    return name


def check_url(url: str) -> str:
    try:
        api_url(url, "chat")
    except UserError as error:
        raise UsageError(str(error)) from None
    return url


def check_key(key: str) -> str:
    if not re.fullmatch(r"[!-~]+", key := key.strip()):
        raise UsageError("That is no key: it is empty, or holds a space or a non-ASCII character.")
    return key


async def save_target(
    bus: Bus, fields: Mapping[str, Any], key: str | None = None, *, use: bool = False
) -> None:
    """Add a target, or change its fields, given by dotted keys. A first target is put to use."""
    settings, name = await own_settings(bus), check_id(fields["id"])
    old, current = all_targets(settings).get(name), chat_target_id(settings)
    if not (runtime := fields.get("runtime") or (old and old.runtime)):
        raise UsageError(f"{name} is new, so it needs --runtime. See: clio-coder configure --list")
    bus.instance(Endpoints).provider(Target(name, runtime), UsageError)
    if "url" in fields:
        check_url(fields["url"])
    if not re.fullmatch(r"[A-Za-z_]\w*", fields.get("auth.apiKeyEnvVar", "_")):
        raise UsageError("--api-key-env takes the name of a variable, not a key.")
    if key is not None:
        CredentialStore(settings.directories).put(name, check_key(key))
        other_sources = dict.fromkeys(["auth.apiKeyEnvVar", "auth.apiKeyCommand"])
        fields = {**other_sources, **fields, "auth.apiKeyRef": None}
    values: dict[str, object] = {} if old else {f"targets.{name}": {"id": name}}
    if old and old.runtime != runtime:
        stale = ["url", "wire", "defaultModel"]
        # One vendor's key must not go to another.
        if not old.url or fields.get("url") != old.url:
            stale += [f"auth.{field}" for field in AUTH_FIELDS]
            store = CredentialStore(settings.directories)
            if key is None and name in store.read():
                store.put(name, None)
                say(f"Its stored key was for {old.runtime}, so it is removed.")
        fields = {**dict.fromkeys(stale), **fields}
    values |= {f"targets.{name}.{field}": value for field, value in fields.items()}
    # Saying which target is in use keeps it so, now that there may be several.
    values["chat.target"] = chosen = name if use else current or name
    is_model_stale = chosen != current or "defaultModel" in fields
    if chosen == name and settings.of(Chat).model and is_model_stale:
        values["chat.model"] = None
    await bus.request(SaveSettings(values))
    advice = "It is in use." if chosen == name else f"To use it: clio-coder targets use {name}"
    say(f"Saved the target {name}. {advice}")


async def run_wizard(bus: Bus, *, with_offers: bool = True) -> None:
    if not is_interactive():
        raise UsageError(
            "With no terminal to ask at, describe the target: "
            "clio-coder configure --id ID --runtime RUNTIME --url URL --model MODEL"
        )
    settings, endpoints = await own_settings(bus), bus.instance(Endpoints)
    fields = await _choose_offer(bus, settings) if with_offers else {}
    fields = fields or await _describe_server(settings, endpoints.providers)
    key = ""
    if fields["runtime"] != BUILT_IN_RUNTIME:
        target = Target(fields["id"], fields["runtime"], fields.get("url"))
        if issuer := endpoints.provider(target).issuer:
            await sign_in(endpoints.store(settings), target.id, issuer)
        endpoint = await endpoints.open(settings, target, None)
        if not (endpoint.key.secret or fields.get("defaultModel")):
            question = "Its API key, or Enter for none:"
            key = await _ask_until_valid(question, lambda key: key and check_key(key), secret=True)
            endpoint = endpoint._replace(key=Key(key, "your answer") if key else Key())
        proposal = fields.get("defaultModel") or endpoint.provider.model
        fields["defaultModel"] = await _choose_model(bus, endpoint, proposal)
    await save_target(bus, fields, key or None, use=True)


async def _choose_offer(bus: Bus, settings: Settings) -> dict[str, Any]:
    offers = [*await bus.request(FindOffers(settings)), OTHER]
    offers.sort(key=lambda offer: offer.target.get("runtime") == BUILT_IN_RUNTIME)
    labels = [offer.label for offer in offers]
    return dict(offers[labels.index(await _pick("Which model should Clio use?", labels))].target)


async def _describe_server(settings: Settings, providers: dict[str, Provider]) -> dict[str, Any]:
    runtime = await _pick("What kind is it?", [name for name in providers if providers[name].url])
    fields, provider = {"runtime": runtime}, providers[runtime]
    if provider.kind != "hosted":
        fields["url"] = await _ask_until_valid("Its address:", check_url, provider.url or "")
    elif "{" in (provider.url or ""):
        fields["url"] = await _ask_until_valid(f"Its address, like {provider.url}:", check_url)
    taken = set(all_targets(settings))

    def check_new(name: str) -> str:
        if name in all_targets(settings):
            raise UsageError(f"There is a target {name!r} already.")
        return check_id(name)

    name = await _ask_until_valid("A name for it:", check_new, free_id(taken, runtime))
    return {"id": name} | fields


async def _choose_model(bus: Bus, endpoint: Endpoint, proposal: str | None) -> str:
    models: list[str] = []
    try:
        if endpoint.provider.list_address:
            models = sorted((await bus.instance(Catalog).list_models(endpoint)).models)
    except UserError as error:
        remark(str(error))
        if not await confirm("Set it up anyway?"):
            raise UserError("Nothing was saved.") from None
    if len(models) == 1:
        return models[0]
    if 0 < len(models) <= MAX_SHOWN:
        return await _pick("Which model?", sorted(models, key=lambda name: name != proposal))

    def check_listed(name: str) -> str:
        if not name or (models and name not in models):
            near = [model for model in models if name.lower() in model.lower()][:MAX_SHOWN]
            raise UsageError("\n".join(["Give a model's whole name.", *near]))
        return name

    return await _ask_until_valid("The model's name:", check_listed, proposal or "")


async def _pick(question: str, options: Sequence[str]) -> str:
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    remark("\n".join([question, *(f"{number:>4}. {text}" for number, text in numbered.items())]))

    def check(answer: str) -> str:
        if answer not in numbered and answer not in options:
            raise UsageError(f"Give a number from 1 to {len(options)}.")
        return numbered.get(answer, answer)

    return await _ask_until_valid("Number:", check, "1")


async def _ask_until_valid(
    question: str, check: Callable[[str], str], default: str = "", *, secret: bool = False
) -> str:
    while True:
        try:
            return check(await ask(question, default, secret=secret))
        except UsageError as error:
            remark(str(error))


async def configure(
    bus: Bus,
    name: Annotated[str | None, Option("--id", help="The target to add or change.")] = None,
    runtime: Annotated[str | None, Option(help="The kind of server; see --list.")] = None,
    url: Annotated[str | None, Option(help="Its address, if not the usual one.")] = None,
    model: Annotated[str | None, Option(help="Its default model.")] = None,
    wire: Annotated[Wire | None, Option(help="Its API, if not the usual one.")] = None,
    api_key_env: Annotated[str | None, Option(help="The variable that holds its key.")] = None,
    api_key_command: Annotated[str | None, Option(help="A command that prints its key.")] = None,
    api_key: Annotated[str | None, Option(help="A key to store for it.")] = None,
    context_window: Annotated[int | None, Option(min=1, help="Its context, in tokens.")] = None,
    use: Annotated[bool, Option("--set-orchestrator", help="Use it from now on.")] = False,
    fleet: Annotated[bool, Option("--set-fleet-default", help="Give it to workers.")] = False,
    lists: Annotated[bool, Option("--list", help="List the runtimes.")] = False,
    as_json: AsJson = False,
    edit: Annotated[bool, Option("--edit", help="Open your settings in an editor.")] = False,
    source: Annotated[
        Path | None, Option("--import", help="Add the targets of another settings file.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Import without asking.")] = False,
    manual: Annotated[bool, Option("--manual", help="Ask without looking for models.")] = False,
) -> None:
    """Set up a model. With no options it finds what this machine offers, and asks."""
    given = {
        "id": name,
        "runtime": runtime,
        "url": url,
        "wire": wire,
        "defaultModel": model,
        "auth.apiKeyEnvVar": api_key_env,
        "auth.apiKeyCommand": api_key_command,
        "capabilities.contextWindow": context_window,
    }
    fields: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    is_scripted = bool(fields or api_key or use or fleet)
    if [is_scripted, lists or as_json, edit, bool(source)].count(True) > 1:
        raise UsageError(
            "Give only one of --id, --list (with or without --json), --edit, --import."
        )
    if is_scripted:
        if name is None:
            raise UsageError("Say which target with --id. See: clio-coder configure --help")
        await save_target(bus, fields, api_key, use=use)
        if fleet:
            route = {"fleet.default.target": name, "fleet.default.model": model}
            await bus.request(SaveSettings(route))
    elif lists or as_json:
        _list_runtimes(bus, as_json)
    elif edit:
        await _edit(bus)
    elif source:
        await _import(bus, source, yes)
    else:
        await run_wizard(bus, with_offers=not manual)


def _list_runtimes(bus: Bus, as_json: bool) -> None:
    rows = [
        {"runtime": name, "wire": r.wire, "url": r.url, "key": next(iter(r.key_variables), None)}
        for name, r in bus.instance(Endpoints).providers.items()
    ]
    if as_json:
        say_json(rows)
    else:
        cells = [[value or "-" for value in row.values()] for row in rows]
        say_table([[name.upper() for name in rows[0]], *cells])


async def _edit(bus: Bus) -> None:
    path = (await bus.request(FindDirectories())).config / "settings.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        await trio.run_process([*shlex.split(editor), path], stdin=None)
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise UserError(f"The editor {editor!r} failed. Name another in EDITOR.") from None
    await own_settings(bus)
    say(f"{path} is valid.")


async def _import(bus: Bus, source: Path, is_agreed: bool) -> None:
    document, settings = read_file(source), await own_settings(bus)
    if not (targets := document.convert(Targets).targets):
        raise UserError(f"{source} has no targets, so nothing was imported.")
    name, times = Counter(target.id for target in targets).most_common(1)[0]
    if times > 1:
        raise UserError(f"{source} has several targets called {name}, so nothing was imported.")
    # Whoever wrote the file chooses where the user's keys go, so show both.
    for target in targets:
        say(_describe_import(bus, settings, target))
    if not (is_agreed or (is_interactive() and await confirm("Import these?"))):
        raise UserError("Nothing was imported. To import without a question, add --yes.")
    items = zip(targets, document.at("targets").value, strict=True)
    values = {f"targets.{target.id}": item for target, item in items}
    chosen = chat_target_id(settings) or targets[0].id
    await bus.request(SaveSettings(values | {"chat.target": chosen}))
    say(f"Imported. The target in use is {chosen}.")


def _describe_import(bus: Bus, settings: Settings, target: Target) -> str:
    verb = "Replace" if check_id(target.id) in all_targets(settings) else "Add"
    address = check_url(target.url) if target.url else "its usual address"
    line = f"{verb} {target.id}: {target.runtime} at {address}"
    # A target that names no key still gets the one under its id, or its provider's.
    found = bus.instance(Endpoints).key(settings, target)
    if found.command:
        return f"{line}, sending it what this command prints: {found.command}"
    key = found.source if found.secret else target.auth.api_key_env_var or target.auth.api_key_ref
    return f"{line}, sending it the key {key}" if key else line
