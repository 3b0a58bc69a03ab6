"""The second argument of every handler."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from clio_coder.sdk.record import to_json

Frame = dict[str, Any]
UseTable = Callable[[Frame], Any]


class TableError(Exception):
    """The table is undeclared or full, or the handler has already returned."""


class Store:
    """JSON values by key. Each write raises the key's version by one."""

    def __init__(self, name: Literal["state", "store"], call_id: int, use: UseTable) -> None:
        self._name, self._call_id, self._use = name, call_id, use

    def get(self, key: str, default: Any = None) -> Any:
        return self._do("get", key).get("value", default)

    def get_versioned(self, key: str) -> tuple[Any, int]:
        """Return the value and its version, which is 0 for a missing key."""
        found = self._do("get", key)
        return found.get("value"), found["version"]

    def set(self, key: str, value: Any, *, if_version: int | None = None) -> bool:
        """Return whether it was written, which it is not if the key has left `if_version`."""
        return bool(self._do("set", key, value, if_version)["ok"])

    def delete(self, key: str) -> None:
        self._do("delete", key)

    def keys(self) -> list[str]:
        return list(self._do("keys"))

    def _do(self, op: Any, key: str = "", value: Any = None, version: int | None = None) -> Any:
        about = {"t": "table", "id": 0, "call": self._call_id, "table": self._name}
        return self._use(
            about | {"op": op, "key": key, "value": to_json(value), "ifVersion": version}
        )


class Context:
    """The second argument of every handler."""

    def __init__(self, call: Frame, options: Mapping[str, Any], use: UseTable) -> None:
        self._snapshot = call["snapshot"]
        self.options: Mapping[str, Any] = options
        """The manifest's `config`, secrets too, with the values that the user gave."""
        self.state: Store = Store("state", call["id"], use)
        """Belongs to the session, and to its workers."""
        self.store: Store = Store("store", call["id"], use)
        """Lasts from one session to the next."""
        self.cancelled: threading.Event = threading.Event()
        """Set when nobody waits for the answer any more. Return soon, or the process restarts."""

    @property
    def workspace(self) -> Path:
        """The folder that the session works in. Reading it takes a permission."""
        return Path(self._snapshot["workspace"])

    @property
    def files(self) -> Path:
        """The extension's own folder, given `store` under `permissions.fs.write`."""
        return Path(self._snapshot["storeDir"])

    @property
    def session_id(self) -> str | None:
        found: str | None = self._snapshot["sessionId"]
        return found

    @property
    def plugin(self) -> Mapping[str, Any] | None:
        """The `id` and `prompts` of the package under `plugin` in the manifest, if it loads."""
        found: Mapping[str, Any] | None = self._snapshot.get("plugin")
        return found

    @property
    def is_interactive(self) -> bool:
        return bool(self._snapshot["mode"] == "interactive")

    @property
    def active_workspace(self) -> str | None:
        """The id of this extension's workspace that the user is in."""
        found: str | None = self._snapshot["activeWorkspace"]
        return found
