"""The `dispatch` tool as the model sees it, and the settings under `fleet`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from clio_coder.builtin_plugins.common.text import rename_arguments
from clio_coder.builtin_plugins.common.workspace import has_any_folder
from clio_coder.schemas.agent import PromptSection
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session, ThinkingLevel
from clio_coder.schemas.settings import Section
from clio_coder.schemas.tools import Footprint, ToolRequest

MAX_UNASKED, MAX_TASKS = 4, 32
AUTO_CONCURRENCY = 8
Positive = Annotated[int, Meta(ge=1)]


class Dispatch(ToolRequest):
    """Give large, independent tasks to workers, which see only their task. Each reports back,
    and its edits are merged."""

    tasks: tuple[str, ...]
    agent: Annotated[str, Meta(description="coder; scout and reviewer only read")] = ""
    mode: Literal["parallel", "sequential", "pipeline"] | None = None
    scope: Annotated[tuple[str, ...], Meta(description="globs they may change")] = ()
    read_only: bool = False
    worktree: bool | None = None
    target: str = ""
    model: str = ""

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        given = rename_arguments(arguments, tasks=("task", "prompt"), read_only=("readOnly",))
        if given.pop("detach", None) not in (None, False, "false"):
            raise UserError("Nothing ran: `detach` is not supported. Leave it out, and wait.")
        if isinstance(given.get("tasks"), list):
            given["tasks"] = [_task_text(task) for task in given["tasks"]]
        return given

    def footprint(self) -> Footprint:
        count = len(self.tasks)
        if not (1 <= count <= MAX_TASKS and all(task.strip() for task in self.tasks)):
            raise UserError(f"Nothing ran. Give 1 to {MAX_TASKS} tasks, none of them empty.")
        reason = f"It starts {count} workers, and more than {MAX_UNASKED} at a time need the user."
        return Footprint(
            "dispatch",
            self.tasks[0] if count == 1 else f"{count} tasks",
            needs_user=("plan-scale-dispatch", reason) if count > MAX_UNASKED else None,
        )


def _task_text(task: object) -> object:
    # One with options of its own stays as it is, and so is refused rather than run without them.
    return task["task"] if isinstance(task, dict) and task.keys() == {"task"} else task


class Profile(Data, rename="camel"):
    target: str | None = None
    """The target of the agents that have this profile."""
    model: str | None = None
    """Their model, if not that target's default."""
    thinking_level: ThinkingLevel | None = None
    """How long they reason, if not as the agent's file or `fleet.default` says."""


class FleetSettings(Section):
    path = "fleet"

    profiles: Mapping[str, Profile] = {}
    """Named routes for workers, each with `target`, `model` and `thinkingLevel`."""
    agent_profiles: Mapping[str, str] = {}
    """For an agent's name, the profile that it runs on."""
    concurrency: Literal["auto"] | Positive = "auto"
    """How many workers of one dispatch run at once. `auto` is 8."""


class DefaultRoute(Section):
    path = "fleet.default"

    target: str | None = None
    """The target of workers that have no profile, if not the session's."""
    model: str | None = None
    """Their model, if not the session's or that target's default."""
    thinking_level: ThinkingLevel = "off"
    """How long they reason."""


class FleetLimits(Section):
    path = "fleet.limits"
    guarded = True
    tightens = {"tool_calls_per_run": "lower", "internal_run_timeout_ms": "lower"}

    tool_calls_per_run: Positive = 300
    """The most tool calls of one worker."""
    internal_run_timeout_ms: Positive = 2_700_000
    """How long one worker may run."""


class FleetPermissions(Section):
    path = "fleet.permissions"
    guarded = True
    tightens = {"mode": ("judge", "escalate", "main", "deny", "fail")}

    mode: Literal["judge", "escalate", "main", "deny", "fail"] = "judge"
    """What becomes of a worker's call that needs approval. See docs/workers.md."""


def may_dispatch(session: Session) -> bool:
    allowed, denied = session.authority.tools, session.authority.denied_tools
    return "dispatch" not in denied and (allowed is None or "dispatch" in allowed)


def prompt_sections_for(session: Session) -> list[PromptSection]:
    if not (may_dispatch(session) and has_any_folder(session, "agents")):
        return []
    from clio_coder.builtin_plugins.workers.agents import agents_prompt

    return [PromptSection("agents", agents_prompt(session))]
