"""Which model judges, and telling the user when none can."""

from contextlib import suppress

from clio_coder.builtin_plugins.judge.contract import JudgeSettings
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import (
    BUILT_IN_RUNTIME,
    FirstRequestSent,
    NoModel,
    ResolveRoute,
    Route,
)
from clio_coder.schemas.sessions import (
    GetSession,
    ModelChoice,
    Notice,
    Session,
    SessionClosed,
    SessionOpened,
)
from clio_coder.schemas.settings import Settings


def judge_model(settings: Settings, root: Session | None = None) -> ModelChoice:
    """Return the judge's own model if it has one, else the one that the user talks to."""
    own = settings.of(JudgeSettings)
    # A contender may be a session with no parent, and must not judge itself.
    chat = root.choice if root and root.origin != "arena" else ModelChoice()
    if own.target or own.model:
        return ModelChoice(own.target, own.model, thinking="off")
    return ModelChoice(chat.target, chat.model, thinking="off")


async def find_judge(bus: Bus, settings: Settings, choice: ModelChoice) -> Route:
    """Name the judge without starting or contacting anything, or raise why there is none."""
    if not settings.of(JudgeSettings).enabled:
        raise UserError("safety.judge.enabled is false.")
    route = await bus.request(ResolveRoute(settings, choice, passive=True))
    require_qualified(settings, route)
    return route


def require_qualified(settings: Settings, route: Route) -> None:
    """A built-in model judges only once it has passed `safety eval`."""
    if route.runtime == BUILT_IN_RUNTIME:
        from clio_coder.builtin_plugins.judge.scoring import require_pass

        require_pass(settings.directories, route)


class Readiness:
    """Warns once in each session that has no usable judge."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._unchecked: set[str] = set()

    async def on_opened(self, event: SessionOpened) -> None:
        session = event.session
        if session.parent_id or session.autonomy == "unconfined":
            return
        if session.attended:
            await self._check(session)
        else:
            self._unchecked.add(session.id)

    async def on_request(self, event: FirstRequestSent) -> None:
        if event.session_id in self._unchecked:
            self._unchecked.remove(event.session_id)
            with suppress(UserError):  # The session has closed meanwhile.
                await self._check(await self._bus.request(GetSession(event.session_id)))

    async def on_closed(self, event: SessionClosed) -> None:
        self._unchecked.discard(event.session_id)

    async def _check(self, session: Session) -> None:
        try:
            await find_judge(self._bus, session.settings, judge_model(session.settings, session))
        except NoModel:
            # The front end is about to offer one, so look again once it is in use.
            self._unchecked.add(session.id)
        except UserError as error:
            can_ask = session.attended and session.autonomy == "default"
            fate = "will ask you" if can_ask else "will be refused"
            text = f"There is no usable judge, so calls that need one {fate}. {error}"
            self._bus.publish(Notice(session.id, text, "warning"))

    async def diagnose(self, request: Diagnose) -> list[Finding]:
        settings = request.settings
        try:
            route = await find_judge(self._bus, settings, judge_model(settings))
        except UserError as error:
            is_meant = isinstance(error, NoModel) or not settings.of(JudgeSettings).enabled
            detail = f"None, so calls that need one ask you or are refused. {error}"
            return [Finding("INFO" if is_meant else "WARN", "judge", detail)]
        detail = f"{route.name.rstrip('/')}. To score it, run: clio-coder safety eval"
        return [Finding("OK", "judge", detail)]
