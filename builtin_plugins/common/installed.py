"""The `state.json` that records a folder's installed extensions, or its plugin packages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.schemas.reader import read_file

VERSION = 1


@contextmanager
def changing_state(path: Path, name: str, *, disabled: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the packages' records to change, then save them. The caller holds the file's lock."""
    # As plain values, so that keys which we don't know are kept.
    state: dict[str, Any] = {"version": VERSION, "disabled": [], "installed": {}}
    if path.exists():
        state |= read_file(path).value
    yield state["installed"]
    others = [other for other in state["disabled"] if other != name]
    state["disabled"] = [*others, name] if disabled else others
    write_atomically(path, msgspec.json.format(msgspec.json.encode(state)) + b"\n")
