"""`clio-coder plugins`."""

import textwrap
from typing import Annotated

from typer import Option

from clio_coder.builtin_plugins.common.console import say, say_json
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.plugins import Envelope

WIDTH, MARGIN = 100, 12


async def plugins(
    bus: Bus, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False
) -> None:
    """Show what each built-in plugin may send, handle, listen to and guard."""
    manifests = bus.manifests.items()
    if as_json:
        say_json([{"name": n, "summary": m.summary, **_wiring(m.envelope)} for n, m in manifests])
        return
    for name, manifest in manifests:
        say(f"{name}: {manifest.summary}")
        for verb, messages in _wiring(manifest.envelope).items():
            if messages:
                line = f"  {verb}".ljust(MARGIN) + ", ".join(messages)
                say(textwrap.fill(line, WIDTH, subsequent_indent=" " * MARGIN))


def _wiring(envelope: Envelope) -> dict[str, list[str]]:
    kinds = {
        "sends": envelope.sends + envelope.sends_if_served,
        "handles": envelope.handles,
        "listens": envelope.listens + envelope.listens_if_loaded,
    }
    guards = [f"{gate.__name__}:{stage}" for gate, stage in envelope.guards]
    return {verb: [k.__name__ for k in found] for verb, found in kinds.items()} | {"guards": guards}
