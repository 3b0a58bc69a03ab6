"""The kinds of model server that we know. Each is one declaration."""

from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.providers import Provider


@hookimpl
def manifest() -> Manifest:
    return Manifest("Hosted providers, gateways and local servers", Envelope())


@hookimpl
def providers() -> list[Provider]:
    from clio_coder.builtin_plugins.providers import hosted, servers

    return [*hosted.PROVIDERS, *servers.PROVIDERS]
