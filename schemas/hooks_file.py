"""The format of `hooks.yaml`: hooks that need no code."""

from typing import Annotated, Literal

from msgspec import Meta, field

from clio_coder.schemas.bus import Data
from clio_coder.schemas.extension_outputs import AnyEffect

Text = Annotated[str, Meta(min_length=1)]


class Hook(Data, tag_field="kind", rename="camel", forbid_unknown_fields=True, kw_only=True):
    on: Literal["before_tool", "after_tool", "turn_start", "turn_end"]
    id: Text | None = None
    tools: tuple[Text, ...] | None = None
    enabled: bool = True


class PromptHook(Hook, tag="prompt"):
    """Tells the model something. With hard-block at before_tool, it refuses the call."""

    message: Text
    severity: Literal["info", "advisory", "warn", "hard-block"] = "info"


class EffectHook(Hook, tag="effect"):
    """Has one fixed effect, as an extension's hook could return it."""

    effect: AnyEffect


class CommandHook(Hook, tag="command"):
    """Runs a program in the sandbox, with no shell, and passes on what it prints."""

    argv: Annotated[tuple[Annotated[str, Meta(pattern=r"^[^\x00]*$")], ...], Meta(min_length=1)]
    cwd: Annotated[str, Meta(pattern=r"^[^\x00]+$")] = "."
    timeout_ms: Annotated[int, Meta(ge=100, le=60_000)] = 2000
    role: Literal["annotate", "reminder", "guard"] = field(default="annotate", name="as")


AnyHook = PromptHook | EffectHook | CommandHook


class HooksFile(Data, forbid_unknown_fields=True):
    hooks: list[AnyHook]
