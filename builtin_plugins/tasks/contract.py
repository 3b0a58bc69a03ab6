"""The checklist as the model sees it."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from clio_coder.builtin_plugins.common.text import rename_arguments
from clio_coder.schemas.bus import Data
from clio_coder.schemas.tools import Footprint, ToolRequest

MAX_STEPS = 50
STATES = {"pending": "todo", "in_progress": "active", "completed": "done"}


class Task(Data):
    label: Annotated[str, Meta(min_length=1, max_length=300)]
    state: Literal["todo", "active", "done", "blocked"] = "todo"


class SetTasks(ToolRequest):
    """Keep a todo checklist, which the user sees, for a task of three steps or more. Send all
    the steps each time, as one begins and as one is done. [] clears it."""

    steps: Annotated[tuple[Task, ...], Meta(max_length=MAX_STEPS)]

    @classmethod
    def respell(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        given = rename_arguments(arguments, steps=("tasks", "todos", "items"))
        if isinstance(given.get("steps"), list):
            given["steps"] = [_respelled(step) for step in given["steps"]]
        return given

    def footprint(self) -> Footprint:
        done = sum(step.state == "done" for step in self.steps)
        return Footprint("read", f"{done} of {len(self.steps)} done")


def _respelled(step: object) -> object:
    if not isinstance(step, dict):
        return {"label": step}
    step = rename_arguments(step, label=("content", "text", "title", "step"), state=("status",))
    if isinstance(state := step.get("state"), str):
        step["state"] = STATES.get(state, state)
    return step
