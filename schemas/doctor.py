"""How each plugin reports on its health."""

from pathlib import Path
from typing import Literal

from clio_coder.schemas.bus import Data, Request
from clio_coder.schemas.settings import Settings


class Finding(Data):
    level: Literal["OK", "INFO", "WARN", "FAIL"]
    name: str
    detail: str
    dull: bool = False
    """Whether to fold it away unless asked for everything."""


class Diagnose(Request[list[Finding]]):
    """Changes nothing unless `fix`, and has no model generate unless `deep` or `live`."""

    directed = True
    settings: Settings
    workspace: Path
    fix: bool = False
    deep: bool = False
    live: bool = False
    """Hold a whole test conversation with the model in use."""
