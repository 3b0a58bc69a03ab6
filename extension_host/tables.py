"""The small versioned tables behind `ctx.state` and `ctx.store`."""

from typing import Any

import msgspec

from clio_coder.extension_host.channel import TableUse
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extension_manifest import State

MAX_KEYS = 256
MAX_KEY_LENGTH = 200
MAX_BYTES = {"state": 256 << 10, "store": 1 << 20}


class Entry(Data):
    """A table's value for one key. Each write raises the version."""

    value: Any
    version: int


def check_declared(declared: State, use: TableUse) -> None:
    key = "session" if use.table == "state" else "store"
    if not getattr(declared, key):
        raise UserError(f"ctx.{use.table} needs `state: {{{key}: true}}` in the manifest.")


def apply(entries: dict[str, Entry], use: TableUse) -> Any:
    """Carry out one use and return its answer. One that is refused leaves `entries` alone."""
    if use.op == "keys":
        return sorted(entries)
    if not 0 < len(use.key) <= MAX_KEY_LENGTH:
        raise UserError(f"A key of ctx.{use.table} has 1 to {MAX_KEY_LENGTH} characters.")
    found = entries.get(use.key)
    version = found.version if found else 0
    if use.op == "get":
        return {"version": version} | ({"value": found.value} if found else {})
    if use.op == "delete":
        entries.pop(use.key, None)
        return None
    if use.if_version not in (None, version):
        return {"ok": False, "version": version}
    changed = entries | {use.key: Entry(use.value, version + 1)}
    limit = MAX_BYTES[use.table]
    if len(changed) > MAX_KEYS or len(msgspec.json.encode(changed)) > limit:
        raise UserError(f"ctx.{use.table} holds at most {MAX_KEYS} keys and {limit:,} bytes.")
    entries.update(changed)
    return {"ok": True, "version": version + 1}
