"""Gets a user who has set nothing up to a working model."""

import sys

import trio

from clio_coder.builtin_plugins.terminal.card import Card, Values
from clio_coder.builtin_plugins.terminal.display import Display
from clio_coder.builtin_plugins.terminal.programs import hand_over
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.models import FindOffers, NoModel, ResolveRoute
from clio_coder.schemas.sessions import ChangeSession, Session
from clio_coder.schemas.settings import SaveSettings
from clio_coder.schemas.views import Field, Label, Option, Question

OURSELVES = "from clio_coder.kernel.main import main; raise SystemExit(main())"
OTHER = Option("other", "another provider or server", "you give its address or key")


async def ensure_model(bus: Bus, display: Display) -> bool:
    """Return whether there is a model, offering to set one up if there is none."""
    session = display.session
    assert session
    if await _has_model(bus, session):
        return True
    await _set_up(bus, display, session)
    session = await bus.request(ChangeSession(session.id, reload_settings=True))
    await bus.caught_up()
    if has_model := await _has_model(bus, session):
        display.transcript.notice(f"Using {display.footer.model}. /model changes that.")
    else:
        display.transcript.notice("No model is set up. Send a message to choose one.", "warning")
    return has_model


async def _has_model(bus: Bus, session: Session) -> bool:
    try:
        await bus.request(ResolveRoute(session.settings, session.choice, passive=True))
    except NoModel:
        return False
    return True


async def _set_up(bus: Bus, display: Display, session: Session) -> None:
    offers = {o.target["id"]: o for o in await bus.request(FindOffers(session.settings))}
    options = (*(Option(name, offer.label) for name, offer in offers.items()), OTHER)
    field = Field("model", "Which model should Clio use?", options=options)
    note = Label("The model sees your messages and the files that it reads.", dim=True)
    answer = await _ask(display, Question("question", "Welcome", (field,), note))
    for name in answer.get(field.id, ()):
        if name in offers:
            values = {f"targets.{name}": offers[name].target, "chat.target": name}
            await bus.request(SaveSettings(values))
        else:
            display.transcript.add()
            wizard = [sys.executable, "-I", "-c", OURSELVES, "configure", "--manual"]
            await hand_over(display, wizard)


async def _ask(display: Display, question: Question) -> Values:
    send, receive = trio.open_memory_channel[Values](1)

    def reply(values: Values) -> None:
        del display.cards[question.title]
        send.send_nowait(values)

    display.cards[question.title] = Card(question, reply)
    display.refresh()
    return await receive.receive()
