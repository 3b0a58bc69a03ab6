"""Runs an extension inside a test, with no session, sandbox or model."""

import json
import os
import subprocess
import sys
import weakref
from pathlib import Path
from typing import Any

from clio_coder.sdk.extension import answer_json, dispatch, load, registration
from clio_coder.sdk.inputs import Context, Frame, Store, TableError
from clio_coder.sdk.outputs import HookResult, NextStep, Output, ToolOutput
from clio_coder.sdk.record import camel, to_json

__all__ = ["Host", "ManifestError"]


class ManifestError(Exception):
    """The code did something that its manifest does not allow."""


class Host:
    """Loads the package that `path` lies in, afresh, and checks all that it does by its manifest.

    Content outside `access` is withheld, and an undeclared slot or a misplaced effect raises.
    """

    def __init__(
        self,
        path: str | Path,
        workspace: Path,
        *,
        session_id: str = "test",
        options: dict[str, Any] | None = None,
    ) -> None:
        # The manifest's rules need libraries that this environment may lack.
        own = [sys.executable, "-P", "-m", "clio_coder.extension_host.manifest_checker"]
        command = json.loads(os.environ.get("CLIO_CODER_MANIFEST_CHECKER", "0")) or own
        self._checker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        weakref.finalize(self, self._checker.communicate)
        self._start = self._ask("start", Path(path).resolve(), workspace)
        self._options = self._start["options"] | (options or {})
        self._extension = load(Path(self._start["root"]), self._start["entrypoint"])
        self._ask("register", registration(self._extension))
        self.workspace, self._session_id = workspace, session_id
        self.active_workspace: str | None = None

    @property
    def state(self) -> Store:
        return Store("state", 0, lambda use: self._ask("use_table", use, True))

    @property
    def store(self) -> Store:
        return Store("store", 0, lambda use: self._ask("use_table", use, True))

    def command(self, name: str, arguments: str = "") -> Output:
        return self._follow(self._call("command", name, arguments))

    def action(self, action_id: str, key: str | None = None) -> Output:
        return self._follow(self._call("action", action_id, {"id": action_id, "key": key}))

    def tool(self, name: str, /, **arguments: Any) -> ToolOutput:
        """Arguments that don't fit the schema give an error result, as the model would get."""
        if problem := self._ask("argument_problem", name, arguments):
            return ToolOutput(problem, is_error=True)
        result: ToolOutput = self._call("tool", name, arguments)
        return result

    def before_tool(self, tool: str, /, **arguments: Any) -> HookResult:
        return self.hook("before_tool", tool=tool, args=arguments)

    def after_tool(self, tool: str, /, **arguments: Any) -> HookResult:
        """For a call that succeeded. `hook` takes any other."""
        return self.hook("after_tool", tool=tool, args=arguments, outcome="ok")

    def hook(self, point: str, **fields: Any) -> HookResult:
        """The fields are those of `ToolCall` or `Turn`."""
        return self._call("hook", point, _camel(fields)) or HookResult()

    def observe(self, event: str, **fields: Any) -> Output | None:
        output: Output | None = self._call("event", event, {"event": event, **_camel(fields)})
        return output

    def tick(self) -> Output | None:
        return self.observe("tick", interval_ms=self._start["tickMs"])

    def interview(self, interview_id: str, step: str, /, **answers: Any) -> NextStep | Output:
        given = {"id": interview_id, "step": step, "answers": answers}
        result: NextStep | Output = self._call("interview", interview_id, given)
        return result

    def dispose(self) -> None:
        self._run("dispose", "", "exit")

    def _ask(self, *message: Any) -> Any:
        assert self._checker.stdin
        assert self._checker.stdout
        self._checker.stdin.write(json.dumps(to_json(message)).encode() + b"\n")
        self._checker.stdin.flush()
        answer = json.loads(self._checker.stdout.readline())
        if "error" in answer:
            raise (TableError if message[0] == "use_table" else ManifestError)(answer["error"])
        return answer["value"]

    def _follow(self, output: Output) -> Output:
        if output.workspace:
            self.active_workspace = output.workspace.enter
        return output

    def _call(self, kind: str, name: str, given: Any) -> Any:
        if (given := self._ask("prepare", kind, name, given)) is None:
            return None
        answer = self._run(kind, name, given)
        self._ask("check", kind, name, answer_json(kind, answer))
        if isinstance(answer, dict):
            shape: Any = {"hook": HookResult, "tool": ToolOutput}.get(kind, Output)
            shape = NextStep if kind == "interview" and "step" in answer else shape
            fields = {camel(field): field for field in shape._positional + shape._named}
            return shape(**{fields[key]: value for key, value in answer.items() if key in fields})
        return answer

    def _run(self, kind: str, name: str, given: Any) -> object:
        snapshot = {
            "workspace": str(self.workspace),
            "storeDir": str(self.workspace),
            "sessionId": self._session_id,
            "mode": "interactive",
            "activeWorkspace": self.active_workspace,
        }
        call: Frame = {"id": 0, "kind": kind, "name": name, "input": given, "snapshot": snapshot}
        context = Context(call, self._options, lambda use: self._ask("use_table", use))
        return dispatch(self._extension, call, context)


def _camel(fields: dict[str, Any]) -> dict[str, Any]:
    return {camel(name): value for name, value in fields.items()}
