"""Runs Claude Code's command hooks, contained. They can refuse a call, and never allow one."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from clio_coder.builtin_plugins.common.fs import absolute_path
from clio_coder.builtin_plugins.extensions.hooks.runner import AskFirst, HookAnswer, HookSource
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import extension_outputs as effects
from clio_coder.schemas import extensions as points
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extensions import Effect, HookFailed, RunHook
from clio_coder.schemas.sandbox import Completed, RunToEnd, Spawn, confinement_of

POINTS = {
    "PreToolUse": "before_tool",
    "PostToolUse": "after_tool",
    "UserPromptSubmit": "prompt_submit",
    "SessionStart": "turn_start",
    "Stop": "turn_end",
}
TOOLS = {
    **{name: name.title() for name in ("bash", "read", "write", "edit", "grep")},
    "find": "Glob",
    "ls": "LS",
    "web_fetch": "WebFetch",
    "notebook": "NotebookEdit",
    "dispatch": "Task",
    "tasks": "TodoWrite",
    "ask_user": "AskUserQuestion",
    "skill": "Skill",
}
ALIASES = {"Edit": "MultiEdit", "Task": "Agent"}
EXIT_BLOCKS, EXIT_CANNOT_RUN = 2, 126
MAX_SECONDS, MAX_TEXT, MAX_HOOKS, MAX_ANSWER = 600, 2000, 64, 10_000


class HookCommand(Data):
    type: str = "command"
    command: str = ""
    args: tuple[str, ...] | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0)] = 60
    condition: str = msgspec.field(default="", name="if")


class MatcherGroup(Data):
    hooks: list[HookCommand]
    matcher: str | None = None


class ClaudeHook(NamedTuple):
    file: Path
    event: str
    matcher: re.Pattern[str]
    entry: HookCommand


def read_claude_hooks(data: bytes, path: Path, problems: list[str]) -> list[ClaudeHook]:
    try:
        settings = msgspec.convert(json.loads(data.strip() or "{}"), dict[str, Any])
        groups = msgspec.convert(settings.get("hooks") or {}, dict[str, list[Any]])
    except (ValueError, RecursionError) as error:
        problems.append(f"Skipped all hooks of {path}: {error}.")
        return []
    found = []
    for event in groups:
        for number, given in enumerate(groups[event], 1):
            try:
                group = msgspec.convert(given, MatcherGroup, strict=False)
                pattern = _pattern(group.matcher if event in POINTS else None)
                found += [ClaudeHook(path, event, pattern, entry) for entry in group.hooks]
            except (ValueError, re.error) as error:
                problems.append(f"Skipped entry {number} of {event} in {path}: {error}.")
    if settings.get("disableAllHooks"):
        return []
    usable = [h for h in found if h.event in POINTS and h.entry.type == "command"][:MAX_HOOKS]
    if left := dict.fromkeys(f"{h.event} ({h.entry.type})" for h in found if h not in usable):
        problems.append(f"These hooks of {path} don't run here: {', '.join(left)}.")
    return usable


def _pattern(matcher: str | None) -> re.Pattern[str]:
    """Plain names must match whole, and anything else is a regular expression."""
    if matcher and re.fullmatch(r"[\w|, -]+", matcher):
        return re.compile(f"^({'|'.join(re.findall(r'[^|, ]+', matcher))})$")
    return re.compile("" if matcher in (None, "*") else matcher or "")


class ClaudeRunner:
    """Runs one hook, translating our events into Claude Code's and its answers into effects."""

    def __init__(self, bus: Bus, hook: ClaudeHook) -> None:
        self._bus, self._hook, self._event = bus, hook, hook.event
        self._last_turn: dict[str, str] = {}
        disable_hint = f"remove it from {hook.file}, then /trust and /reload extensions"
        if hook.file.parent.parent == Path.home():
            disable_hint = "set extensions.claudeHooks to false, then /reload extensions"
        name = f"hook:.claude/{hook.file.name}:{hook.event}"
        self.source = HookSource(name, frozenset({POINTS[hook.event]}), self._run, disable_hint)

    async def _run(self, request: RunHook) -> HookAnswer:
        found: list[Effect] = []
        for fields in self._inputs(request):
            try:
                found += self._effects(await self._call(request, fields))
            except (UserError, OSError) as error:
                return HookFailed(str(error), blocks=self._event == "PreToolUse")
        return tuple(found)

    def _inputs(self, request: RunHook) -> Iterator[dict[str, Any]]:
        session, matches = request.session, self._hook.matcher.search
        last_turn = self._last_turn.get(session.id)
        self._last_turn[session.id] = getattr(request, "turn_id", "")
        if isinstance(request, points.OnTool):
            name = TOOLS.get(request.tool) or re.sub("^mcp_", "mcp__", request.tool)
            if not (matches(name) or matches(ALIASES.get(name, name))):
                return
            for given in _tool_inputs(name, request.args or {}, session.workspace):
                fields = {"tool_name": name, "tool_input": given, "tool_use_id": request.turn_id}
                if isinstance(request, points.OnAfterTool):
                    fields["tool_response"] = {"stdout": request.result, "success": True}
                if getattr(request, "outcome", "ok") == "ok" and self._meets_condition(name, given):
                    yield fields
        elif isinstance(request, points.OnPromptSubmit):
            yield {"prompt": request.text}
        elif session.parent_id:
            return
        elif isinstance(request, points.OnTurnEnd) and request.outcome == "completed":
            is_again = last_turn == request.turn_id
            yield {"stop_hook_active": is_again, "last_assistant_message": request.text}
        elif isinstance(request, points.OnTurnStart) and last_turn is None and matches("startup"):
            yield {"source": "startup"}

    def _meets_condition(self, name: str, given: Mapping[str, Any]) -> bool:
        """Read `if: Bash(git push *)` widely: a guard that runs too often is the safe mistake."""
        tool, _, pattern = self._hook.entry.condition.removesuffix(")").partition("(")
        subject = str(given.get("command") or given.get("file_path") or "")
        pattern = re.sub(r"[: ]\*$", "*", pattern).replace("**/", "").lstrip("./")
        return not tool or (
            tool in (name, name.replace("Write", "Edit")) and fnmatchcase(subject, f"*{pattern}*")
        )

    async def _call(self, request: RunHook, fields: dict[str, Any]) -> Completed:
        session, entry = request.session, self._hook.entry
        is_users = self._hook.file.parent.parent == Path.home() or session.is_worktree
        top = str(session.workspace if is_users else self._hook.file.parent.parent)
        common = {
            "session_id": session.id,
            "transcript_path": "",
            "cwd": str(session.workspace),
            "permission_mode": "plan" if session.mode == "plan" else "default",
            "hook_event_name": self._event,
        }
        argv: tuple[str, ...] = ("bash", "-c", entry.command)
        if entry.args is not None:
            words = entry.command, *entry.args
            argv = tuple(word.replace("${CLAUDE_PROJECT_DIR}", top) for word in words)
        spawn = Spawn(confinement_of(session), argv, session.workspace, {"CLAUDE_PROJECT_DIR": top})
        seconds, given = min(entry.timeout, MAX_SECONDS), json.dumps(common | fields).encode()
        done = await self._bus.request(RunToEnd(spawn, seconds, input=given))
        if done.exit_code is None:
            raise UserError(f"It printed too much, or did not end in {seconds:g} s.")
        return done

    def _effects(self, done: Completed) -> list[Effect]:
        output, errors = (s.decode(errors="replace").strip() for s in (done.stdout, done.stderr))
        if done.exit_code == EXIT_BLOCKS:
            return self._refusal(errors)
        if done.exit_code and done.exit_code >= EXIT_CANNOT_RUN:
            raise UserError(f"It could not run (exit code {done.exit_code}). {errors[-MAX_TEXT:]}")
        if done.exit_code:
            text = f"It ended with exit code {done.exit_code}. {errors[-MAX_TEXT:]}"
            return [effects.NotifyOperator(text, "exit")]
        # A byte order mark, or a line that a shell's profile prints, may come before the answer.
        for start in re.finditer(r"(?m)^\ufeff?(?=\{)", output[:MAX_ANSWER]):
            with suppress(ValueError, AttributeError, RecursionError):
                return self._json_effects(json.loads(output[start.end() :]))
        is_context = output and self._event in ("UserPromptSubmit", "SessionStart")
        return [effects.InjectReminder(output[:MAX_TEXT])] if is_context else []

    def _json_effects(self, answer: dict[str, Any]) -> list[Effect]:
        own = answer.get("hookSpecificOutput") or {}
        decision = own.get("permissionDecision") or answer.get("decision")
        reason = str(own.get("permissionDecisionReason") or answer.get("reason") or "")
        if answer.get("continue") is False and self._event != "Stop":
            return self._refusal(str(answer.get("stopReason") or ""))
        if decision in ("deny", "block") or answer.get("decision") == "block":
            return self._refusal(reason)
        if changed := own.get("updatedInput"):
            return self._refusal(f"It wants these arguments instead: {json.dumps(changed)}")
        found: list[Effect] = [AskFirst(reason or "A hook asks.")] if decision == "ask" else []
        if context := own.get("additionalContext"):
            found.append(effects.InjectReminder(str(context)[:MAX_TEXT]))
        if message := answer.get("systemMessage"):
            found.append(effects.NotifyOperator(str(message)[:MAX_TEXT], "message"))
        return found

    def _refusal(self, reason: str) -> list[Effect]:
        reason = reason[:MAX_TEXT] or "The hook gave no reason."
        kinds = {
            "PreToolUse": effects.BlockTool,
            "UserPromptSubmit": effects.BlockPrompt,
            "Stop": effects.RequestContinuation,
        }
        return [kinds.get(self._event, effects.InjectReminder)(reason)]


def _tool_inputs(name: str, arguments: Mapping[str, Any], workspace: Path) -> list[dict[str, Any]]:
    """Return our call as the calls of Claude Code's that it amounts to."""
    given = dict(arguments)
    if name in ("Read", "Write", "Edit", "NotebookEdit"):
        path = str(absolute_path(workspace, given.pop("path", "")))
        given["notebook_path" if name == "NotebookEdit" else "file_path"] = os.path.normpath(path)
    if name == "Bash":
        given["run_in_background"] = bool(given.get("background"))
    if name != "Edit":
        return [given]
    names = {"oldText": "old_string", "newText": "new_string", "replaceAll": "replace_all"}
    edits = given.pop("edits", ())
    return [given | {names.get(key, key): value for key, value in edit.items()} for edit in edits]
