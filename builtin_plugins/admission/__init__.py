"""The one path of every tool call: check, describe, gate, run, review, journal."""

from typing import TYPE_CHECKING

from clio_coder.builtin_plugins.admission.declared import Gateway, ResultSettings
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import tools as vocabulary
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import Record
from clio_coder.schemas.settings import Section

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.admission.path import Admission


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(vocabulary.AdmitCall, vocabulary.ToolRequest, vocabulary.ReviewResult),
            *(vocabulary.ToolStarted, vocabulary.DiscoverTools, Record, Redact),
        ),
        handles=(vocabulary.ListTools, vocabulary.CallTool, vocabulary.VetCall, Gateway),
    )
    return Manifest("The one path of every tool call", envelope)


@hookimpl
def connect(bus: Bus) -> None:
    from functools import cache

    from clio_coder.builtin_plugins.admission.catalog import Catalog

    catalog = Catalog(bus)

    # The first model request needs only the list of tools.
    @cache
    def admission() -> "Admission":
        from clio_coder.builtin_plugins.admission.path import Admission

        return Admission(bus, catalog)

    bus.handle(vocabulary.ListTools, catalog.toolset)
    bus.handle(vocabulary.CallTool, lambda request: admission().call(request))
    bus.handle(vocabulary.VetCall, lambda request: admission().vet(request))
    bus.handle(Gateway, lambda request: admission().answer_gateway(request))


@hookimpl
def tools() -> list[vocabulary.Tool]:
    return [vocabulary.Tool(Gateway.name, Gateway)]


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [ResultSettings]
