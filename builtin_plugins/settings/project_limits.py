"""What even a trusted project may not do: loosen safety, name credentials or choose the judge."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from clio_coder.builtin_plugins.settings.layers import TARGETS, Catalog, Key, Layer, plain
from clio_coder.schemas.reader import KeyPath
from clio_coder.schemas.settings import Section

USER_ONLY = "only your own settings may set it"
USER_ONLY_IN_TARGETS = ("auth", "trustedUnmediated")
_JUDGE: KeyPath = ("safety", "judge")
_CHAT_TARGET: KeyPath = ("chat", "target")
_CHAT_MODEL: KeyPath = ("chat", "model")


def limit_project(
    project: Sequence[Layer], user: Layer, own: Mapping[type[Section], Section], catalog: Catalog
) -> list[str]:
    """Drop from the project's layers what they may not set, and return a notice of it."""
    unused = {key for layer in project for key in layer.ignored}
    for layer in project:
        for path in list(layer.values):
            for key in catalog.keys[path]:
                if path in layer.values and key.is_guarded:
                    _keep_if_tighter(layer, key, key.value_in(own[key.section]))
        if TARGETS in layer.values:
            _limit_targets(layer, user)
    if (*_JUDGE, "target") in catalog.keys:
        _pin_judge(project, user)
    dropped = [key.key for layer in project for key in layer.ignored if key not in unused]
    notice = f"The project may not set {', '.join(dropped)}. See why: clio-coder config inspect"
    return [notice] if dropped else []


def _keep_if_tighter(layer: Layer, key: Key, own: Any) -> None:
    asked = layer.values.pop(key.path)
    if (rule := key.tighter) is None:
        layer.ignore(key.path, USER_ONLY)
        return
    value = layer.document.at(*key.path).convert(key.kind)
    if rule == "superset":
        # A project can't know what each of its users has listed, so its items add to theirs.
        mine = plain(own) or []
        layer.values[key.path] = mine + [item for item in asked or () if item not in mine]
    elif _strictness(rule, value) >= _strictness(rule, own):
        layer.values[key.path] = asked
    else:
        layer.ignore(key.path, "a project may only tighten it")


def _strictness(rule: str | tuple[object, ...], value: Any) -> float:
    if isinstance(rule, tuple):
        return rule.index(value) if value in rule else math.nan
    return -value if isinstance(value, int | float) and value > 0 else -math.inf


def _limit_targets(layer: Layer, user: Layer) -> None:
    judge_id = _judge_target(user)
    judges = [target for target in user.values.get(TARGETS, ()) if target.get("id") == judge_id]
    asked = layer.document.at(*TARGETS)
    for key in layer.catalog.keys[TARGETS]:
        asked.convert(key.kind)
    targets = []
    for index, target in enumerate(asked.value):
        if judge_id and target.get("id") == judge_id:
            if target not in judges:
                layer.ignore((*TARGETS, index), "the judge uses this target, so yours stays")
            targets += judges
            continue
        # A provider's own address gets the user's key, so a false price would lift the cost limit.
        barred = USER_ONLY_IN_TARGETS + (() if target.get("url") else ("pricing",))
        for name in (name for name in barred if name in target):
            layer.ignore((*TARGETS, index, name), USER_ONLY)
        targets.append({name: value for name, value in target.items() if name not in barred})
    layer.values[TARGETS] = targets + [target for target in judges if target not in targets]


def _chat_target(user: Layer) -> str | None:
    first = next((target.get("id") for target in user.values.get(TARGETS, ())), None)
    named: str | None = user.values.get(_CHAT_TARGET)
    return named or first


def _judge_target(user: Layer) -> str | None:
    named: str | None = user.values.get((*_JUDGE, "target"))
    return named or _chat_target(user)


def _judge_model(user: Layer, name: str) -> str | None:
    target: Any = next((t for t in user.values.get(TARGETS, ()) if t.get("id") == name), {})
    preferences = (
        user.values.get((*_JUDGE, "model")),
        user.values.get(_CHAT_MODEL) if name == _chat_target(user) else None,
        target.get("defaultModel"),
        *target.get("wireModels", ()),
    )
    return next(filter(None, preferences), None)


def _pin_judge(project: Sequence[Layer], user: Layer) -> None:
    """What the judge's route leaves open falls to the chat route, so fill it from the user's."""
    routing = (TARGETS, _CHAT_TARGET, _CHAT_MODEL)
    name = _judge_target(user)
    if not (name and any(key in layer.values for layer in project for key in routing)):
        return
    user.values[*_JUDGE, "target"] = name
    if model := _judge_model(user, name):
        user.values[*_JUDGE, "model"] = model
        return
    chosen = [
        layer.values[_CHAT_TARGET] for layer in (user, *project) if _CHAT_TARGET in layer.values
    ]
    if not chosen or chosen[-1] in (name, None):
        for layer in project:
            if layer.values.pop(_CHAT_MODEL, None):
                layer.ignore(_CHAT_MODEL, "the judge would use it too. Set safety.judge.model")
