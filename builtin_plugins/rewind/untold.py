"""Word of rewinds made from the command line, kept until the session's model can hear it."""

from pathlib import Path

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.rewind.places import UNTOLD, snapshot_root
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Tell
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Settings


def _file(settings: Settings, session_id: str) -> Path:
    return snapshot_root(settings) / UNTOLD / session_id


def add(settings: Settings, session_id: str, words: str) -> None:
    file = _file(settings, session_id)
    earlier = file.read_bytes() if file.exists() else b""
    write_atomically(file, earlier + f"{words}\n".encode())


def forget(settings: Settings, session_id: str) -> None:
    _file(settings, session_id).unlink(missing_ok=True)


async def tell(bus: Bus, session: Session) -> None:
    file = _file(session.settings, session.id)
    if file.exists():
        await bus.request(Tell(session.id, file.read_text("utf-8", "replace").strip()))
        file.unlink()
