"""Plan mode: reading the steps of a proposed plan, and the user's decision on it."""

import re

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.conversation import current_entries, next_mode
from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.tasks.checklists import Checklists
from clio_coder.builtin_plugins.tasks.contract import MAX_STEPS, Task
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import AddNote, FinishTurn, RecallContext
from clio_coder.schemas.bus import Refuse
from clio_coder.schemas.conversation import Fact
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sessions import MODES, ChangeSession, Mode, ReadJournal, RecordFact, Session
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


async def finish_turn(bus: Bus, gate: FinishTurn) -> Refuse | None:
    if gate.session.mode != "plan":
        return await bus.instance(Checklists).check_finished(gate)
    if steps := steps_in(gate.text):
        await bus.request(RecordFact(gate.session.id, PROPOSAL, {"text": gate.text}))
        hint = Label("Or type /plan approve, /plan edit, or what should change.", dim=True)
        body, size = Box((Buttons(BUTTONS), hint)), counted(len(steps), "step")
        view = View(bus.name, VIEW, body, "Go ahead with this plan?", size)
        bus.publish(ViewShown(gate.session.id, view))
    return None


async def set_mode(bus: Bus, request: RunSlashCommand) -> Response:
    """With no argument, go on to the next mode."""
    session, word = request.session, request.arguments.lower()
    if not word:
        return await _switch(bus, session, next_mode(session.mode))
    for mode in MODES:
        if mode == word.replace("default", "work"):
            return await _switch(bus, session, mode)
    raise UsageError(f"There is no mode {one_line(word, 40)!r}. There are {', '.join(MODES)}.")


async def start(bus: Bus, request: RunSlashCommand) -> Response:
    session, task = request.session, request.arguments
    if not task or task.lower() == "off":
        is_on = not task and session.mode != "plan"
        return await _switch(bus, session, "plan" if is_on else "work")
    await _switch(bus, session, "plan")
    return Response(submit="Make a plan for that.")


async def decide(bus: Bus, request: RunSlashCommand) -> Response:
    session, words, decision = request.session, request.arguments, request.name.split()[1]
    if words and decision != "approve" and not await _proposal(bus, session):
        await _switch(bus, session, "plan")  # As in: /plan edit the loader
        return Response(submit="Make a plan for that.")
    return await _apply(bus, session, decision, words)


async def press_button(bus: Bus, act: Act) -> Response:
    response = await _apply(bus, act.session, act.action, "")
    return replace(response, typed=f"/plan {act.action}")


async def recall(bus: Bus, request: RecallContext) -> str:
    plan = ""
    for fact in await _facts(bus, request.session):
        if fact.kind == PLAN_FACT:
            plan = f"The plan that the user approved:\n{fact.data['text']}\n\n"
        elif "steps" in fact.data and all(s["state"] == "done" for s in fact.data["steps"]):
            plan = ""
    checklist = await bus.instance(Checklists).text(request.session.id)
    return f"{plan}Your checklist:\n{checklist}" if checklist else ""


async def _facts(bus: Bus, session: Session) -> list[Fact]:
    entries = current_entries(await bus.request(ReadJournal(session.id)))
    return [e for e in entries if isinstance(e, Fact) and e.plugin == bus.name]


async def _switch(bus: Bus, session: Session, mode: Mode) -> Response:
    await bus.request(ChangeSession(session.id, mode=mode))
    return Response(f"Mode: {MODES[mode]}.")


async def _apply(bus: Bus, session: Session, decision: str, words: str) -> Response:
    if not (proposal := await _proposal(bus, session)):
        raise UserError("No plan is waiting. To ask for one: /plan TASK")
    is_edited = decision == "approve" and bool(steps_in(words))
    amended = f"{proposal}\n\nThe user added: {words}" if words else proposal
    plan = words if is_edited else amended
    if decision == "edit":
        return Response("Edit the plan, and send it to approve it.", fill=f"/plan approve\n{plan}")
    bus.publish(ViewCleared(session.id, bus.name, VIEW))
    if decision != "approve":
        await bus.request(RecordFact(session.id, PROPOSAL, {"text": ""}))
        await bus.request(AddNote(session.id, "The user rejected that plan."))
        again = "Make another plan." if words else None
        return Response("Rejected. Say what should change, or leave with /plan off.", submit=again)
    steps = steps_in(words if is_edited else proposal)
    await bus.request(RecordFact(session.id, PLAN_FACT, {"text": plan}))
    await bus.instance(Checklists).store(session.id, tuple(map(Task, steps[:MAX_STEPS])))
    await bus.request(ChangeSession(session.id, mode="work"))
    which = "this edited plan, in place of yours" if is_edited else "your plan"
    return Response(
        submit=f"The user approved {which}. Carry it out. Its steps are now your checklist: "
        "keep that current with `tasks`."
    )


async def _proposal(bus: Bus, session: Session) -> str:
    facts = [fact for fact in await _facts(bus, session) if fact.kind in (PROPOSAL, PLAN_FACT)]
    is_waiting = session.mode == "plan" and facts and facts[-1].kind == PROPOSAL
    return str(facts[-1].data["text"]).strip() if is_waiting else ""
