"""Turning yolo on: which kind, whether it is safe here, and whether the user accepts it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from clio_coder.builtin_plugins.approvals.contract import ApprovalSettings
from clio_coder.builtin_plugins.approvals.questions import QuestionQueue, approval, is_approved
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sessions import Autonomy, GrantAutonomy, Notice, Session
from clio_coder.schemas.settings import LoadSettings, SaveSettings
from clio_coder.schemas.views import Label

CONFINEMENT_VARIABLE = "CLIO_CODER_YOLO_CONFINEMENT"
ALWAYS_CONTAINED = ("research", "arena")


class Terms(NamedTuple):
    """What the user accepts, and the setting that records it."""

    title: str
    field: str
    key: str
    lines: tuple[str, ...]


CONTAINED = Terms(
    "Turn on yolo?",
    "yolo_accepted",
    "safety.yoloAccepted",
    (
        "You won't be asked anything. Commands stay in the sandbox, where there is one.",
        "The judge alone decides on what leaves it, and what it doesn't allow is refused.",
        "Questions take their recommended option. /rewind and /decisions still work.",
    ),
)
UNCONFINED = Terms(
    "Turn on unconfined yolo?",
    "yolo_unconfined_accepted",
    "safety.yoloUnconfinedAccepted",
    (
        "Commands run as you, with your credentials, with no sandbox, judge or card.",
        "The agent can push, publish and delete outside this folder, which /rewind can't undo.",
        "Text in a file or a web page can steer it. Use a machine that you can afford to lose.",
    ),
)


async def grant_autonomy(bus: Bus, request: GrantAutonomy) -> Autonomy:
    session = request.session
    if os.geteuid() == 0 and not is_container(os.environ, Path("/")):
        raise UsageError(
            "yolo is refused for root outside a container. Run as another user, or use "
            "--autonomy default. If this is a container, set CLIO_CODER_SANDBOXED=1."
        )
    if _wants_unconfined(session):
        if await _is_accepted(bus, session, UNCONFINED):
            return "unconfined"
        _warn(bus, session, f"Unconfined yolo is off, as {UNCONFINED.key} is not true.")
    # With nobody attending, the flag that asked for yolo is the acceptance.
    if not session.attended or await _is_accepted(bus, session, CONTAINED):
        return "yolo"
    _warn(bus, session, "yolo was not accepted, so autonomy is default.")
    return "default"


async def _is_accepted(bus: Bus, session: Session, terms: Terms) -> bool:
    if getattr(session.settings.of(ApprovalSettings), terms.field):
        return True
    if not session.attended:
        return False
    # The session's own settings are from before any acceptance that was given in it.
    saved = await bus.request(LoadSettings(session.workspace))
    if getattr(saved.of(ApprovalSettings), terms.field):
        return True
    question = approval(terms.title, list(map(Label, terms.lines)), "Accept", "Not now")
    if not is_approved(question, await bus.instance(QuestionQueue).show(session, question)):
        return False
    try:
        await bus.request(SaveSettings({terms.key: True}))
    except (UserError, OSError) as error:
        _warn(bus, session, f"Your acceptance wasn't saved, so you'll be asked again. {error}")
    return True


def _warn(bus: Bus, session: Session, text: str) -> None:
    bus.publish(Notice(session.id, text, "warning"))


def _wants_unconfined(session: Session) -> bool:
    chosen = session.settings.of(ApprovalSettings).yolo_confinement
    if chosen == "contained" or os.environ.get(CONFINEMENT_VARIABLE) == "contained":
        return False
    if session.origin in ALWAYS_CONTAINED:
        raise UsageError(
            f"{session.origin} never runs unconfined, and your safety.yoloConfinement is "
            f"unconfined. To run it contained, set {CONFINEMENT_VARIABLE}=contained."
        )
    return True


def is_container(variables: Mapping[str, str], root: Path) -> bool:
    if variables.get("CLIO_CODER_SANDBOXED") == "1":
        return True
    if variables.get("container") or variables.get("KUBERNETES_SERVICE_HOST"):
        return True
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        return True
    try:
        groups = (root / "proc/1/cgroup").read_bytes()
    except OSError:
        return False
    return re.search(rb"docker|containerd|kubepods|libpod|lxc", groups) is not None
