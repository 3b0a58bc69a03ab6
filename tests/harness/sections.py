"""A plugin with settings of every shape, and a user who trusts their project."""

from typing import Annotated, Literal

from msgspec import Meta

from clio_coder.schemas.bus import Data
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Manifest
from clio_coder.schemas.settings import CheckTrust, GrantTrust, Section


class Probe(Data, rename="camel"):
    unit: str = "kelvin"
    warm_up: int = 0


class Lab(Section):
    path = "lab"

    name: str | None = None
    pace: Literal["off", "slow", "fast"] = "slow"
    loud: bool = False
    tags: tuple[str, ...] = ()
    probes: dict[str, Probe] = {}


class LabSafety(Section):
    path = "safety.lab"
    guarded = True
    tightens = {"door": ("open", "shut", "locked"), "max_volts": "lower", "banned": "superset"}

    door: Literal["open", "shut", "locked"] = "shut"
    max_volts: Annotated[float, Meta(ge=0)] = 12
    banned: tuple[str, ...] = ()
    visitors: tuple[str, ...] = ()


class JudgeRoute(Section):
    path = "safety.judge"
    pins_route = True

    target: str | None = None
    model: str | None = None


class LabPlugin:
    @hookimpl
    def manifest(self):
        return Manifest("Has settings")

    @hookimpl
    def settings_sections(self):
        return [Lab, LabSafety, JudgeRoute]


async def trust(live, surface, workspace=None):
    """Approve a surface of the live project as it now stands."""
    found = await live.request(CheckTrust(live.workspace, surface, workspace))
    await live.request(GrantTrust(live.workspace, surface, found.digest, workspace))
