"""`clio-coder auth`. No command here prints a key."""

from typing import Annotated

from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import ask, remark, say, say_table
from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.builtin_plugins.models.cli import own_settings, settings_here
from clio_coder.builtin_plugins.models.cli.saving import check_key, save_target
from clio_coder.builtin_plugins.models.endpoints import Endpoints, known_providers
from clio_coder.builtin_plugins.models.sections import Target
from clio_coder.builtin_plugins.models.sign_in import revoke, sign_in
from clio_coder.builtin_plugins.models.targets import all_targets, choose
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import ModelChoice
from clio_coder.schemas.settings import Settings

Name = Annotated[
    str | None, Argument(metavar="[TARGET]", help="A target or provider; else the one in use.")
]


async def show(bus: Bus) -> None:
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
    settings, endpoints = await settings_here(bus), Endpoints(bus)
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
    settings, endpoints = await own_settings(bus), Endpoints(bus)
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
    if name not in store.read():
        raise UserError(f"No key is stored as {name}. See: clio-coder auth list")
    if store.read()[name].client_id and not await revoke(store.read()[name]):
        remark(
            "The sign-in could not be revoked. Disconnect clio-coder in your account's settings."
        )
    store.put(name, None)
    say(f"Deleted the key stored as {name}.")


def _target(bus: Bus, settings: Settings, name: str | None) -> Target:
    hosted = [one.name for one in known_providers(bus).values() if one.kind == "hosted"]
    if name and name in hosted and name not in all_targets(settings):
        return Target(name, name)
    return choose(settings, ModelChoice(name))[0]
