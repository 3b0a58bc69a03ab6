"""Checks an extension's code against its manifest in an author's tests, as a session would.

It runs as a subprocess of the Python or the Node test kit, which send it JSON lines.
"""

import sys
from pathlib import Path
from typing import Any

import msgspec

from clio_coder.extension_host import payloads, tables
from clio_coder.extension_host.channel import Kind, TableUse
from clio_coder.extension_host.manifest_rules import covers_tool, tick_ms
from clio_coder.extension_host.package import has_manifest, read_source
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extensions import HOOK_REQUESTS
from clio_coder.schemas.reader.problems import json_schema_problem

FILE_TOOLS = ("read", "write", "edit", "ls", "find", "grep")


class ManifestChecker:
    """Each method is a request that a test kit can send by name."""

    def __init__(self, start: Path, workspace: Path) -> None:
        root = next(filter(has_manifest, (start, *start.parents)), start)
        runtime = read_source(root).manifest.runtime
        if runtime is None:
            raise UserError(f"The manifest in {root} has no runtime, so there is no code to test.")
        self.root, self.workspace, self.runtime = root, workspace, runtime
        self._tables: dict[str, dict[str, tables.Entry]] = {"state": {}, "store": {}}

    def start(self) -> dict[str, Any]:
        return payloads.start_input(self.runtime, self.root) | {"tickMs": tick_ms(self.runtime)}

    def register(self, registration: object) -> None:
        payloads.check_registration(self.runtime, registration)

    def argument_problem(self, name: str, given: Any) -> str:
        for tool in self.runtime.tools:
            if tool.name == name and (problem := json_schema_problem(given, tool.input_schema)):
                return f"Wrong arguments for {name}: {problem}."
        return ""

    def prepare(self, kind: Kind, name: str, given: Any) -> Any:
        """Return what the handler would get, or None if a session would not call it."""
        if kind not in ("hook", "event"):
            return given
        hooks = [hook for hook in self.runtime.hooks if kind == "hook" and hook.on == name]
        if hooks and not any(covers_tool(hook.tools, given.get("tool")) for hook in hooks):
            return None
        path = (given.get("args") or {}).get("path")
        if given.get("tool") in FILE_TOOLS and isinstance(path, str):
            target = payloads.file_target(self.workspace / path, self.workspace.resolve())
            given = {"target": target, **given}
        labels = HOOK_REQUESTS[name].content if name in HOOK_REQUESTS else {}
        hidden = {key for key, label in labels.items() if label not in self.runtime.access}
        return {key: value for key, value in given.items() if key not in hidden}

    def check(self, kind: Kind, name: str, value: object) -> payloads.Result:
        return payloads.check_result(self.runtime, kind, name, value)

    def use_table(self, use: TableUse, is_test: bool = False) -> Any:
        if not is_test:
            tables.check_declared(self.runtime.state, use)
        # Through JSON and back, so that nothing is shared that a real table would not share.
        use = msgspec.json.decode(msgspec.json.encode(use), type=TableUse)
        return msgspec.json.decode(msgspec.json.encode(tables.apply(self._tables[use.table], use)))


def main() -> None:
    checker: Any = None
    for line in sys.stdin.buffer:
        method, *given = msgspec.json.decode(line)
        try:
            if method == "start":
                checker, given = ManifestChecker(*map(Path, given)), []
            if method == "use_table":
                given[0] = msgspec.convert(given[0], TableUse)
            answer = {"value": getattr(checker, method)(*given)}
        except (UserError, OSError, msgspec.ValidationError) as error:
            answer = {"error": str(error)}
        print(msgspec.json.encode(answer).decode(), flush=True)


if __name__ == "__main__":
    main()
