"""The options that `clio-coder` and `clio-coder run` share."""

from pathlib import Path

from clio_coder.kernel.bus import Bus
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.models import BUILT_IN_RUNTIME
from clio_coder.schemas.sessions import ListSessions


def tool_list(value: str | None) -> frozenset[str] | None:
    """Read `--allow-tools`: names between commas, or `none`."""
    if value is None:
        return None
    return frozenset(name.strip() for name in value.split(",")) - {"", "none"}


def check_names(**values: str | None) -> None:
    """Refuse an option that is empty, as a script's unset variable would leave it."""
    for name, value in values.items():
        if value == "":
            raise UsageError(f"--{name} is empty. Give it a name, or leave it out.")


def chosen_target(target: str | None, *, local: bool) -> str | None:
    if local and target:
        raise UsageError("--local and --target both name a target. Give one of them.")
    return BUILT_IN_RUNTIME if local else target


def check_one_session(session: str | None, *, continues: bool) -> None:
    if session is not None and continues:
        raise UsageError("--session and --continue both name a session. Give one of them.")


async def latest_session(bus: Bus, workspace: Path) -> str:
    """Return the id of the session that `--continue` means."""
    latest = await bus.request(ListSessions(workspace, limit=1))
    if not latest:
        raise UsageError("There is no session in this folder to continue. Leave out --continue.")
    return latest[0].id
