"""Checks a target that the user has described, and saves it."""

import re
from collections.abc import Mapping
from typing import Any

from clio_coder.builtin_plugins.common.console import say
from clio_coder.builtin_plugins.common.credentials import CredentialStore
from clio_coder.builtin_plugins.models.cli import own_settings
from clio_coder.builtin_plugins.models.endpoints import api_url, known_providers, provider_named
from clio_coder.builtin_plugins.models.sections import Chat
from clio_coder.builtin_plugins.models.targets import all_targets, chat_target_id
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.settings import SaveSettings

AUTH_FIELDS = ("apiKeyEnvVar", "apiKeyCommand", "apiKeyRef", "headers")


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
    """Add a target, or change the fields given, by their dotted keys. The first is put to use."""
    settings, name = await own_settings(bus), check_id(fields["id"])
    old, current = all_targets(settings).get(name), chat_target_id(settings)
    if not (runtime := fields.get("runtime") or (old and old.runtime)):
        raise UsageError(f"{name} is new, so it needs --runtime. See: clio-coder configure --list")
    provider_named(known_providers(bus), runtime, UsageError)
    if "url" in fields:
        check_url(fields["url"])
    if not re.fullmatch(r"[A-Za-z_]\w*", fields.get("auth.apiKeyEnvVar", "_")):
        raise UsageError("--api-key-env takes the name of a variable, not a key.")
    if key is not None:
        CredentialStore(settings.directories).put(name, check_key(key))
        fields = {
            "auth.apiKeyEnvVar": None,
            "auth.apiKeyCommand": None,
            **fields,
            "auth.apiKeyRef": None,
        }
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
