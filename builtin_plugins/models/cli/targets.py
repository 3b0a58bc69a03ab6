"""`clio-coder targets`, `models` and `auth`. No command here prints a key."""

from typing import Annotated

from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import AsJson, ask, remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.models.catalog import Catalog, Listing, known_models
from clio_coder.builtin_plugins.models.cli import own_settings, settings_here
from clio_coder.builtin_plugins.models.cli.configure import check_id, check_key, save_target
from clio_coder.builtin_plugins.models.contract import Target
from clio_coder.builtin_plugins.models.endpoints import (
    BUILT_IN,
    NO_MODEL,
    Endpoints,
    all_targets,
    chat_target_id,
    choose,
    default_model,
    target_named,
)
from clio_coder.builtin_plugins.models.sign_in import revoke, sign_in
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME
from clio_coder.schemas.sessions import ModelChoice
from clio_coder.schemas.settings import SaveSettings, Settings

Id = Annotated[str, Argument(metavar="ID", help="The target.")]
COLUMNS = ("id", "runtime", "url", "model", "key")
Name = Annotated[
    str | None, Argument(metavar="[TARGET]", help="A target or provider; else the one in use.")
]


async def show(
    bus: Bus,
    as_json: AsJson = False,
    probe: Annotated[bool, Option("--probe", help="Ask each one for its models.")] = False,
) -> int:
    """List the targets. A star marks the one in use."""
    settings = await settings_here(bus)
    listed = all_targets(settings)
    if chat_target_id(settings) == BUILT_IN.id:
        listed.setdefault(BUILT_IN.id, BUILT_IN)
    targets = list(listed.values())
    answers = await bus.instance(Catalog).list_each(settings, targets) if probe else {}
    rows = [_describe(bus, settings, target, answers.get(target.id)) for target in targets]
    errors = [str(row["error"]) for row in rows if "error" in row]
    if as_json:
        say_json({"targets": rows})
    elif rows:
        columns = (*COLUMNS, "status") if probe else COLUMNS
        cells = [["*" if r["active"] else "", *(r.get(c) or "-" for c in columns)] for r in rows]
        say_table([["", *map(str.upper, columns)], *cells])
        for error in errors:
            remark(error)
    else:
        say(NO_MODEL)
    return 1 if probe and errors else 0


def _describe(
    bus: Bus, settings: Settings, target: Target, answer: Listing | UserError | None
) -> dict[str, object]:
    row: dict[str, object] = {
        "id": target.id,
        "runtime": target.runtime,
        "model": default_model(settings, target),
        "active": target.id == chat_target_id(settings),
    }
    try:
        if target.runtime != BUILT_IN_RUNTIME:
            endpoint = bus.instance(Endpoints).locate(settings, target)
            row |= {"url": endpoint.shown_url, "wire": endpoint.wire, "key": endpoint.key.source}
    except UserError as error:
        answer = error
    if isinstance(answer, Listing):
        status = f"ok, {counted(len(answer.models), 'model')}"
        return row | {"status": status, "models": list(answer.models)}
    return row if answer is None else row | {"status": "failed", "error": str(answer)}


async def use(
    bus: Bus,
    name: Id,
    model: Annotated[str | None, Option(help="The model, if not the target's default.")] = None,
) -> None:
    """Use a target from now on."""
    target = target_named(await own_settings(bus), name)
    await bus.request(SaveSettings({"chat.target": name, "chat.model": model}))
    model = model or target.default_model
    say(f"Now using {name}/{model}." if model else f"Now using {name}.")


async def remove(bus: Bus, name: Id) -> None:
    """Remove a target from your settings."""
    settings = await own_settings(bus)
    key_name = _configured(settings, name).auth.api_key_ref or name
    choices = [f"{path}.target" for path in _sections_using(settings, name)]
    their_models = [f"{path}.model" for path in _sections_using(settings, name)]
    await bus.request(SaveSettings(dict.fromkeys([f"targets.{name}", *choices, *their_models])))
    say(f"Removed {name}." + (f" Also unset: {', '.join(choices)}." if choices else ""))
    if key_name in CredentialStore(settings.directories).read():
        say(f"Its key is still stored. To delete that, run: clio-coder auth logout {key_name}")


async def rename(
    bus: Bus, name: Id, new: Annotated[str, Argument(metavar="NEW", help="Its new id.")]
) -> None:
    """Give a target another id. It keeps its key, and stays in use."""
    settings = await own_settings(bus)
    target = _configured(settings, name)
    check_id(new)
    if new in all_targets(settings):
        raise UsageError(f"There is a target {new!r} already. Nothing was changed.")
    values: dict[str, object] = {f"{path}.target": new for path in _sections_using(settings, name)}
    if name in CredentialStore(settings.directories).read() and not target.auth.api_key_ref:
        values[f"targets.{name}.auth.apiKeyRef"] = name
    await bus.request(SaveSettings(values | {f"targets.{name}.id": new}))
    say(f"Renamed {name} to {new}.")


def _configured(settings: Settings, name: str) -> Target:
    if name not in (targets := all_targets(settings)):
        raise UsageError(f"Your own settings have no target {name!r}. See: clio-coder targets")
    return targets[name]


def _sections_using(settings: Settings, name: str) -> list[str]:
    """Return the paths of the sections that name this target, such as `chat`."""
    sections = settings.sections.values()
    return [section.path for section in sections if getattr(section, "target", None) == name]


async def models(
    bus: Bus,
    search: Annotated[str, Argument(help="Only names that hold this.", show_default=False)] = "",
    target: Annotated[str | None, Option(help="Only this target's.")] = None,
    as_json: AsJson = False,
    offline: Annotated[bool, Option("--offline", help="Ask no server.")] = False,
) -> int:
    """List the models that the targets serve."""
    settings = await settings_here(bus)
    targets = [target_named(settings, target)] if target else list(all_targets(settings).values())
    answers = {} if offline else await bus.instance(Catalog).list_each(settings, targets)
    errors = {name: error for name, error in answers.items() if isinstance(error, UserError)}
    for name, error in errors.items():
        remark(f"Could not list the models of {name}. {error}")
    found = [
        {"target": info.target, "model": info.model, "contextWindow": info.context_window}
        for info in known_models(settings, targets, answers)
        if search.lower() in f"{info.target}/{info.model}".lower()
    ]
    if as_json:
        say_json(found)
    elif found:
        rows = [(f"{row['target']}/{row['model']}", row["contextWindow"] or "-") for row in found]
        say_table([("MODEL", "CONTEXT"), *rows])
    else:
        remark("No model was found." if targets else NO_MODEL)
    return 1 if errors and len(errors) == len(targets) else 0


async def list_keys(bus: Bus) -> None:
    """List the names under which keys are stored."""
    names = CredentialStore((await own_settings(bus)).directories).read()
    for name in names:
        say(name)
    if not names:
        remark("No key is stored. To add one, run: clio-coder auth login TARGET")


async def status(
    bus: Bus, name: Annotated[str | None, Argument(metavar="[TARGET]", help="Only this.")] = None
) -> int:
    """Show where each target's key comes from. Exits with 1 if a provider lacks one."""
    settings, endpoints = await settings_here(bus), bus.instance(Endpoints)
    targets = list(all_targets(settings).values())
    if name or not targets:
        targets = [_target(bus, settings, name)]
    keys = [(target, endpoints.key(settings, target)) for target in targets]
    say_table([("TARGET", "KEY"), *((target.id, key.source) for target, key in keys)])
    lacking = (target for target, key in keys if not (key.secret or key.command))
    return int(any(endpoints.provider(target).kind == "hosted" for target in lacking))


async def login(
    bus: Bus,
    name: Name = None,
    api_key: Annotated[
        str | None, Option(help="The key. Other users can see this; typed or piped, they can't.")
    ] = None,
) -> None:
    """Store a key for a target, or sign in, in a file that only you can read."""
    settings, endpoints = await own_settings(bus), bus.instance(Endpoints)
    target = _target(bus, settings, name)
    if issuer := endpoints.provider(target).issuer:
        await sign_in(endpoints.store(settings), target.auth.api_key_ref or target.id, issuer)
        if target.id not in all_targets(settings):
            await save_target(bus, {"id": target.id, "runtime": target.runtime})
        return
    given = api_key or "".join(bus.flags.get("--api-key", ())[-1:])
    key = check_key(given or await ask(f"The API key for {target.id}:", secret=True))
    endpoints.store(settings).put(target.auth.api_key_ref or target.id, key)
    say(f"Stored the key for {target.id}.")
    if (used := endpoints.key(settings, target)).secret != key:
        remark(f"While {used.source} is set, it is used instead.")


async def logout(bus: Bus, name: Name = None) -> None:
    """Delete a target's stored key."""
    settings = await own_settings(bus)
    store = CredentialStore(settings.directories)
    if name is None or name not in store.read():
        target = _target(bus, settings, name)
        name = target.auth.api_key_ref or target.id
    if (credential := store.read().get(name)) is None:
        raise UserError(f"No key is stored as {name}. See: clio-coder auth list")
    if credential.client_id and not await revoke(credential):
        remark(
            "The sign-in could not be revoked. Disconnect clio-coder in your account's settings."
        )
    store.put(name, None)
    say(f"Deleted the key stored as {name}.")


def _target(bus: Bus, settings: Settings, name: str | None) -> Target:
    provider = bus.instance(Endpoints).providers.get(name or "")
    if name and provider and provider.kind == "hosted" and name not in all_targets(settings):
        return Target(name, name)
    return choose(settings, ModelChoice(name))[0]
