"""Plans, and the checklist that the model keeps."""

import re
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.conversation import next_mode, standing
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.tasks.contract import MAX_STEPS, SetTasks, Task
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import FinishTurn, RecallContext, Tell
from clio_coder.schemas.bus import Refuse
from clio_coder.schemas.conversation import Fact, ToolResult
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.sessions import (
    MODES,
    ChangeSession,
    Mode,
    ReadJournal,
    RecordFact,
    Session,
    SessionClosed,
)
from clio_coder.schemas.views import (
    Act,
    Box,
    Button,
    Buttons,
    Label,
    Response,
    RunSlashCommand,
    Slot,
    Step,
    Steps,
    View,
    ViewCleared,
    ViewShown,
)

FACT = "checklist"
BAND = "checklist"
PLAN_FACT = VIEW = "plan"
PROPOSAL = "proposal"
STEP_MARKS = (
    r"#+ (?:Step )?\d+[.):]?",
    r"(?:Step|Phase) \d+[.):]?",
    r" ?\d+[.)]",
    r" ?[-*+](?: \[.\])?",
)
PLAN_TITLE = (
    r"(?im)^(?:#+ .*\b(?:plan|steps)\b.*"
    r"|[^\s\d*-].{0,60}\b(?:plan|steps)\b.{0,30}:|(?:plan|steps):?) *$"
)
OTHER_TITLE = r"(?i)[#\d. ]*(?:open )?(?:risks|questions|notes|caveats|assumptions)\b"
BUTTONS = (
    Button("approve", "Approve", "a", primary=True),
    Button("edit", "Edit", "e"),
    Button("reject", "Reject", "r"),
)


@dataclass
class Checklist:
    steps: tuple[Task, ...] = ()
    is_recalled: bool = False
    """Whether the model was reminded of these very steps. A list that it drops nags only once."""
    recalled_in: str | None = None

    @property
    def open(self) -> list[Task]:
        return [step for step in self.steps if step.state in ("todo", "active")]

    @property
    def progress(self) -> str:
        return f"{sum(step.state == 'done' for step in self.steps)} of {len(self.steps)} done"


class Checklists:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._lists: dict[str, Checklist] = {}

    async def replace(self, request: SetTasks) -> ToolResult:
        checklist = await self.store(request.call.session.id, request.steps)
        following = "".join(f" Next: {step.label}" for step in checklist.open[:1])
        return ToolResult(f"{checklist.progress}.{following}" if request.steps else "Cleared.")

    async def store(self, session_id: str, steps: tuple[Task, ...]) -> Checklist:
        checklist = await self._of(session_id)
        data = {"steps": msgspec.to_builtins(list(steps))}
        await self._bus.request(RecordFact(session_id, FACT, data))
        checklist.steps, checklist.is_recalled = steps, False
        self._draw(session_id, checklist)
        return checklist

    async def text(self, session_id: str) -> str:
        """Return the steps with their states, unless all are done."""
        steps = (await self._of(session_id)).steps
        is_done = all(step.state == "done" for step in steps)
        return "" if is_done else "\n".join(f"- {step.label} ({step.state})" for step in steps)

    async def show(self, command: RunSlashCommand) -> Response:
        checklist = await self._of(command.session.id)
        if not checklist.steps:
            return Response("The agent has no checklist in this conversation.")
        return Response(view=self._view("tasks", checklist, "card"))

    async def check_finished(self, gate: FinishTurn) -> Refuse | None:
        checklist = await self._of(gate.session.id)
        if not checklist.open or checklist.is_recalled or checklist.recalled_in == gate.turn_id:
            return None
        checklist.is_recalled, checklist.recalled_in = True, gate.turn_id
        labels = "; ".join(step.label for step in checklist.open)
        reason = f"Still open on your checklist: {labels}. Finish them, or update it with `tasks`."
        return Refuse("tasks-open", reason, hard=False)

    async def restore(self, event: FirstRequestSent) -> None:
        """Bring back a resumed session's list, once start-up no longer waits for us."""
        # The session may have closed before its event got here.
        with suppress(UserError):
            await self._of(event.session_id)

    async def forget(self, event: SessionClosed) -> None:
        self._lists.pop(event.session_id, None)

    async def _of(self, session_id: str) -> Checklist:
        if session_id not in self._lists:
            stored = [
                entry.data["steps"]
                for entry in await self._bus.request(ReadJournal(session_id))
                if isinstance(entry, Fact) and (entry.plugin, entry.kind) == (self._bus.name, FACT)
            ]
            steps = msgspec.convert(stored[-1], tuple[Task, ...]) if stored else ()
            checklist = self._lists.setdefault(session_id, Checklist(steps))
            if checklist.open:
                self._draw(session_id, checklist)
        return self._lists[session_id]

    def _draw(self, session_id: str, checklist: Checklist) -> None:
        if all(step.state == "done" for step in checklist.steps):
            self._bus.publish(ViewCleared(session_id, self._bus.name, BAND))
        else:
            self._bus.publish(ViewShown(session_id, self._view(BAND, checklist, "band")))

    def _view(self, view_id: str, checklist: Checklist, slot: Slot) -> View:
        body = Steps(tuple(Step(step.label, step.state) for step in checklist.steps))
        return View(self._bus.name, view_id, body, "Tasks", checklist.progress, slot)


def steps_in(text: str) -> list[str]:
    """Where there are several lists, the steps are those under a title that says so."""
    prose = re.sub(r"(?s)```.*?```|\*\*", "", text)
    titles = list(re.finditer(PLAN_TITLE, prose))
    for part in (*(prose[title.end() :] for title in reversed(titles)), prose):
        marks = [found for mark in STEP_MARKS if (found := re.search(rf"(?m)^{mark} +\S", part))]
        numbered = [found for found in marks if re.search(r"\d", found[0][:-1])]
        if first := min(numbered or marks, key=re.Match.start, default=None):
            return _list_from(part[first.start() :], first.re.pattern.removesuffix(r"\S"))
    return []


def _list_from(text: str, mark: str) -> list[str]:
    """A list ends where its numbers start again, or at the title of another part."""
    steps, last = [], -1
    for line in text.splitlines():
        if found := re.match(mark, line):
            number = int([*re.findall(r"\d+", found[0]), last + 1][0])
            if number < last:
                break
            steps.append(one_line(line[found.end() :], 300))
            last = number
        elif re.match(OTHER_TITLE, line):
            break
    return steps


class Plans:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._checklists = bus, bus.instance(Checklists)

    async def finish_turn(self, gate: FinishTurn) -> Refuse | None:
        if gate.session.mode != "plan":
            return await self._checklists.check_finished(gate)
        if steps := steps_in(gate.text):
            await self._bus.request(RecordFact(gate.session.id, PROPOSAL, {"text": gate.text}))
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
        decision = request.name.split()[1]
        if words and decision != "approve" and not await self._proposal(session):
            await self._switch(session, "plan")  # As in: /plan edit the loader
            return Response(submit="Make a plan for that.")
        return await self._decide(session, decision, words)

    async def act(self, act: Act) -> Response:
        response = await self._decide(act.session, act.action, "")
        return replace(response, typed=f"/plan {act.action}")

    async def recall(self, request: RecallContext) -> str:
        plan = ""
        for fact in await self._facts(request.session):
            if fact.kind == PLAN_FACT:
                plan = f"The plan that the user approved:\n{fact.data['text']}\n\n"
            elif "steps" in fact.data and all(s["state"] == "done" for s in fact.data["steps"]):
                plan = ""
        checklist = await self._checklists.text(request.session.id)
        return f"{plan}Your checklist:\n{checklist}" if checklist else ""

    async def _facts(self, session: Session) -> list[Fact]:
        entries = standing(await self._bus.request(ReadJournal(session.id)))
        return [e for e in entries if isinstance(e, Fact) and e.plugin == self._bus.name]

    async def _switch(self, session: Session, mode: Mode) -> Response:
        await self._bus.request(ChangeSession(session.id, mode=mode))
        return Response(f"Mode: {MODES[mode]}.")

    async def _decide(self, session: Session, decision: str, words: str) -> Response:
        if not (proposal := await self._proposal(session)):
            raise UserError("No plan is waiting. To ask for one: /plan TASK")
        is_edited = decision == "approve" and bool(steps_in(words))
        plan = (
            words if is_edited else f"{proposal}\n\nThe user added: {words}" if words else proposal
        )
        if decision == "edit":
            return Response(
                "Edit the plan, and send it to approve it.", fill=f"/plan approve\n{plan}"
            )
        self._bus.publish(ViewCleared(session.id, self._bus.name, VIEW))
        if decision != "approve":
            await self._bus.request(RecordFact(session.id, PROPOSAL, {"text": ""}))
            await self._bus.request(Tell(session.id, "The user rejected that plan."))
            again = "Make another plan." if words else None
            return Response(
                "Rejected. Say what should change, or leave with /plan off.", submit=again
            )
        steps = steps_in(words if is_edited else proposal)
        await self._bus.request(RecordFact(session.id, PLAN_FACT, {"text": plan}))
        await self._checklists.store(session.id, tuple(map(Task, steps[:MAX_STEPS])))
        await self._bus.request(ChangeSession(session.id, mode="work"))
        which = "this edited plan, in place of yours" if is_edited else "your plan"
        return Response(
            submit=f"The user approved {which}. Carry it out. Its steps are now your checklist: "
            "keep that current with `tasks`."
        )

    async def _proposal(self, session: Session) -> str:
        facts = [fact for fact in await self._facts(session) if fact.kind in (PROPOSAL, PLAN_FACT)]
        is_waiting = session.mode == "plan" and facts and facts[-1].kind == PROPOSAL
        return str(facts[-1].data["text"]).strip() if is_waiting else ""


def _mode_named(word: str, current: Mode) -> Mode:
    """With no word, return the next."""
    if not word:
        return next_mode(current)
    if not (named := [mode for mode in MODES if mode == word.replace("default", "work")]):
        raise UsageError(f"There is no mode {one_line(word, 40)!r}. There are {', '.join(MODES)}.")
    return named[0]
