"""The `snapshots` row of `doctor`."""

import os
import shutil

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.rewind.copies import counted_copies
from clio_coder.builtin_plugins.rewind.history import History
from clio_coder.builtin_plugins.rewind.places import MB
from clio_coder.builtin_plugins.rewind.restore import advice
from clio_coder.builtin_plugins.rewind.retention import room_taken
from clio_coder.builtin_plugins.rewind.store import LOGS, Pulse
from clio_coder.builtin_plugins.rewind.threads import in_thread
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.rewind import SnapshotSettings
from clio_coder.schemas.sandbox import Confinement, DescribeSandbox

NAME = "snapshots"
BY_SNAPSHOTS_ALONE = (
    "changes can't be intercepted here, so ignored and large files are saved only from file tools "
    "and from deletes that a command spells out"
)


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    finding = await in_thread(_examine, request)
    if finding.level != "OK":
        return [finding]
    sandbox = await bus.request(DescribeSandbox(Confinement(request.settings, request.workspace)))
    if sandbox.intercepts:
        return [replace(finding, detail=f"each file is saved before it changes; {finding.detail}")]
    return [Finding("INFO", NAME, f"{BY_SNAPSHOTS_ALONE}; {finding.detail}")]


def _examine(request: Diagnose, pulse: Pulse) -> Finding:
    if request.settings.of(SnapshotSettings).snapshots == "off":
        return Finding("WARN", NAME, "off (safety.snapshots), so nothing can be rewound")
    history = History(request.settings, request.workspace, "")
    root, remedy = history.root, "or set safety.snapshotDir"
    nearest = next(folder for folder in (root, *root.parents) if os.path.exists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return Finding("FAIL", NAME, f"{nearest} is not a writable folder. Make it one, {remedy}")
    free = shutil.disk_usage(nearest).free // MB
    if free < history.limits.reserve_mb:
        detail = f"{free:,} MB free at {root} is below the reserve. Free some space, {remedy}"
        return Finding("FAIL", NAME, detail)
    count = size = 0
    if history.folder.exists():
        try:
            with history.open(pulse) as store:
                if store.restoring:
                    return Finding("WARN", NAME, advice(store.restoring))
                count = sum(len(store.numbers(session)) for session in store.sessions())
                copies = counted_copies(store.folder / LOGS)
                size = room_taken(store) + sum(path.stat().st_size for path in copies)
        except UserError as error:
            return Finding("FAIL", NAME, str(error))
    held = f"{counted(count, 'snapshot')} of this workspace ({size / MB:,.1f} MB)"
    return Finding("OK", NAME, f"{held} in {root}; {free:,} MB free")
