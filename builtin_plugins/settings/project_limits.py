"""What a trusted project may not do: loosen safety, name credentials or move pinned routes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from clio_coder.builtin_plugins.settings.layers import TARGETS, Key, Layer, path_of, plain
from clio_coder.schemas.reader import KeyPath
from clio_coder.schemas.settings import Section

USER_ONLY = "only your own settings may set it"
USER_ONLY_IN_TARGETS = ("auth", "trustedUnmediated")
_CHAT_TARGET: KeyPath = ("chat", "target")
_CHAT_MODEL: KeyPath = ("chat", "model")


def limit_project(
    project: Sequence[Layer], user: Layer, user_sections: Mapping[type[Section], Section]
) -> list[str]:
    """Drop from the project's layers what they may not set, and return a notice of it."""
    unused = {key for layer in project for key in layer.ignored}
    route = next((path_of(one) for one in user.catalog.sections if one.pins_route), ())
    for layer in project:
        for path in list(layer.values):
            for key in layer.catalog.keys[path]:
                if path in layer.values and key.is_guarded:
                    _keep_if_tighter(layer, key, key.value_in(user_sections[key.section]))
        if TARGETS in layer.values:
            _limit_targets(layer, user, route)
    if route:
        _pin_route(project, user, route)
    dropped = [key.key for layer in project for key in layer.ignored if key not in unused]
    notice = f"The project may not set {', '.join(dropped)}. See why: clio-coder config inspect"
    return [notice] if dropped else []


def _keep_if_tighter(layer: Layer, key: Key, user_value: Any) -> None:
    asked = layer.values.pop(key.path)
    if (rule := key.tighter) is None:
        layer.ignore(key.path, USER_ONLY)
        return
    value = layer.document.at(*key.path).convert(key.kind)
    if rule == "superset":
        # A project can't know what each of its users has listed, so its items add to theirs.
        user_items = plain(user_value) or []
        layer.values[key.path] = user_items + [
            item for item in asked or () if item not in user_items
        ]
    elif _strictness(rule, value) >= _strictness(rule, user_value):
        layer.values[key.path] = asked
    else:
        layer.ignore(key.path, "a project may only tighten it")


def _strictness(rule: str | tuple[object, ...], value: Any) -> float:
    if isinstance(rule, tuple):
        return rule.index(value) if value in rule else math.nan
    return -value if isinstance(value, int | float) and value > 0 else -math.inf


def _limit_targets(layer: Layer, user: Layer, route: KeyPath) -> None:
    pinned_id, section = _pinned_target(user, route), ".".join(map(str, route))
    pinned = [target for target in user.values.get(TARGETS, ()) if target.get("id") == pinned_id]
    asked = layer.document.at(*TARGETS)
    for key in layer.catalog.keys[TARGETS]:
        asked.convert(key.kind)
    targets = []
    for index, target in enumerate(asked.value):
        if pinned_id and target.get("id") == pinned_id:
            if target not in pinned:
                layer.ignore((*TARGETS, index), f"{section} uses this target, so yours stays")
            targets += pinned
            continue
        # A provider's own address gets the user's key, so a false price would lift the cost limit.
        barred = USER_ONLY_IN_TARGETS + (() if target.get("url") else ("pricing",))
        for name in (name for name in barred if name in target):
            layer.ignore((*TARGETS, index, name), USER_ONLY)
        targets.append({name: value for name, value in target.items() if name not in barred})
    layer.values[TARGETS] = targets + [target for target in pinned if target not in targets]


def _chat_target(user: Layer) -> str | None:
    first = next((target.get("id") for target in user.values.get(TARGETS, ())), None)
    named: str | None = user.values.get(_CHAT_TARGET)
    return named or first


def _pinned_target(user: Layer, route: KeyPath) -> str | None:
    named: str | None = user.values.get((*route, "target"))
    return named or _chat_target(user)


def _pinned_model(user: Layer, route: KeyPath, name: str) -> str | None:
    target: Any = next((t for t in user.values.get(TARGETS, ()) if t.get("id") == name), {})
    preferences = (
        user.values.get((*route, "model")),
        user.values.get(_CHAT_MODEL) if name == _chat_target(user) else None,
        target.get("defaultModel"),
        *target.get("wireModels", ()),
    )
    return next(filter(None, preferences), None)


def _pin_route(project: Sequence[Layer], user: Layer, route: KeyPath) -> None:
    """What a pinned route leaves open falls to the chat route, so fill it from the user's."""
    routing = (TARGETS, _CHAT_TARGET, _CHAT_MODEL)
    name, section = _pinned_target(user, route), ".".join(map(str, route))
    if not (name and any(key in layer.values for layer in project for key in routing)):
        return
    user.values[*route, "target"] = name
    if model := _pinned_model(user, route, name):
        user.values[*route, "model"] = model
        return
    chosen = [
        layer.values[_CHAT_TARGET] for layer in (user, *project) if _CHAT_TARGET in layer.values
    ]
    if not chosen or chosen[-1] in (name, None):
        for layer in project:
            if layer.values.pop(_CHAT_MODEL, None):
                layer.ignore(_CHAT_MODEL, f"{section} would use it too. Set {section}.model")
