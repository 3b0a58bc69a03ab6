"""Plan mode: the agent looks and proposes, and an approved plan becomes its checklist."""

import re

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.conversation import next_mode, standing
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.tasks.checklists import Checklists
from clio_coder.builtin_plugins.tasks.tools import MAX_STEPS, Task
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import FinishTurn, RecallContext, Tell
from clio_coder.schemas.bus import Refuse
from clio_coder.schemas.conversation import AssistantMessage, Fact
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sessions import (
    MODES,
    ChangeSession,
    Mode,
    ReadJournal,
    RecordFact,
    Session,
)
from clio_coder.schemas.views import (
    Act,
    Box,
    Button,
    Buttons,
    Label,
    Response,
    RunSlashCommand,
    View,
    ViewCleared,
    ViewShown,
)

FACT = VIEW = "plan"
STEP_MARKS = (r"#+ (?:Step )?\d+[.):]?", r" ?\d+[.)]", r" ?[-*+](?: \[.\])?")
BUTTONS = (
    Button("approve", "Approve", "a", primary=True),
    Button("edit", "Edit", "e"),
    Button("reject", "Reject", "r"),
)


def steps_in(text: str) -> list[str]:
    prose = re.sub(r"(?s)```.*?```", "", text)
    lists = (re.findall(rf"(?m)^{mark} +(\S.*)", prose) for mark in STEP_MARKS)
    return [one_line(step.replace("**", ""), 300) for step in next(filter(None, lists), [])]


class Plans:
    def __init__(self, bus: Bus, checklists: Checklists) -> None:
        self._bus, self._checklists = bus, checklists

    async def finish_turn(self, gate: FinishTurn) -> Refuse | None:
        if gate.session.mode != "plan":
            return await self._checklists.check_finished(gate)
        if steps := steps_in(gate.text):
            hint = Label("Or type /plan approve, /plan edit, or what should change.", dim=True)
            body, size = Box((Buttons(BUTTONS), hint)), counted(len(steps), "step")
            view = View(self._bus.name, VIEW, body, "Go ahead with this plan?", size)
            self._bus.publish(ViewShown(gate.session.id, view))
        return None

    async def command(self, request: RunSlashCommand) -> Response:
        session, words = request.session, request.arguments
        match request.name.split():
            case ["tasks"]:
                return await self._checklists.show(request)
            case ["mode"]:
                return await self._switch(session, _mode_named(words.lower(), session.mode))
            case ["plan"] if not words or words.lower() == "off":
                is_on = not words and session.mode != "plan"
                return await self._switch(session, "plan" if is_on else "work")
            case ["plan"]:
                await self._switch(session, "plan")
                return Response(submit="Make a plan for that.")
        return await self._decide(session, request.name.split()[1], words)

    async def act(self, act: Act) -> Response:
        response = await self._decide(act.session, act.action, "")
        return replace(response, typed=f"/plan {act.action}")

    async def recall(self, request: RecallContext) -> str:
        entries = standing(await self._bus.request(ReadJournal(request.session.id)))
        facts = (entry for entry in entries if isinstance(entry, Fact))
        plans = [f.data["text"] for f in facts if (f.plugin, f.kind) == (self._bus.name, FACT)]
        if not (checklist := await self._checklists.text(request.session.id)):
            return ""
        plan = f"The plan that the user approved:\n{plans[-1]}\n\n" if plans else ""
        return f"{plan}Your checklist:\n{checklist}"

    async def _switch(self, session: Session, mode: Mode) -> Response:
        await self._bus.request(ChangeSession(session.id, mode=mode))
        return Response(f"Mode: {MODES[mode]}.")

    async def _decide(self, session: Session, decision: str, words: str) -> Response:
        proposal = await self._proposal(session)
        plan = words if words and decision == "approve" else proposal
        if decision == "edit":
            return Response(
                "Edit the plan, and send it to approve it.", fill=f"/plan approve\n{plan}"
            )
        self._bus.publish(ViewCleared(session.id, self._bus.name, VIEW))
        if decision != "approve":
            await self._bus.request(Tell(session.id, "The user rejected that plan."))
            again = "Make another plan." if words else None
            return Response(
                "Rejected. Say what should change, or leave with /plan off.", submit=again
            )
        steps = steps_in(plan) or [
            one_line(line, 300) for line in plan.splitlines() if line.strip()
        ]
        await self._bus.request(RecordFact(session.id, FACT, {"text": plan}))
        await self._checklists.store(session.id, tuple(map(Task, steps[:MAX_STEPS])))
        await self._bus.request(ChangeSession(session.id, mode="work"))
        which = "this edited plan, in place of yours" if words else "your plan"
        return Response(
            submit=f"The user approved {which}. Carry it out. Its steps are now your checklist: "
            "keep that current with `tasks`."
        )

    async def _proposal(self, session: Session) -> str:
        entries = standing(await self._bus.request(ReadJournal(session.id)))
        answers = [e.text for e in entries if isinstance(e, AssistantMessage) and not e.calls]
        if session.mode != "plan" or not (answers and answers[-1].strip()):
            raise UserError("No plan is waiting. To ask for one: /plan TASK")
        return answers[-1].strip()


def _mode_named(word: str, current: Mode) -> Mode:
    """With no word, return the next."""
    if not word:
        return next_mode(current)
    if not (named := [mode for mode in MODES if mode == word.replace("default", "work")]):
        raise UsageError(f"There is no mode {one_line(word, 40)!r}. There are {', '.join(MODES)}.")
    return named[0]
