"""Reads `hooks.yaml` files, and runs their entries."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import msgspec

from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.builtin_plugins.extensions.contract import ExtensionSettings
from clio_coder.builtin_plugins.extensions.hooks.claude import ClaudeHook, read_claude_hooks
from clio_coder.builtin_plugins.extensions.hooks.runner import (
    HookAnswer,
    HookSource,
    how_to_disable,
)
from clio_coder.extension_host.manifest_rules import covers_tool
from clio_coder.extension_host.package import Package
from clio_coder.extension_host.payloads import check_effect, hook_event
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import extension_outputs as effects
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.extensions import HookFailed, RunHook
from clio_coder.schemas.hooks_file import AnyHook, CommandHook, EffectHook, PromptHook
from clio_coder.schemas.reader import Document, FileError, load_bytes, read_bytes
from clio_coder.schemas.sandbox import Completed, RunToEnd, Spawn, confinement_of
from clio_coder.schemas.settings import CheckTrust, Settings

FILE_NAME = "hooks.yaml"
MAX_MESSAGE = 2000
MAX_OUTPUT = 4000
MAX_HOOKS = 64
SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jq")


class FileHook(Data):
    name: str
    hook: AnyHook
    location: str
    """Its file and line."""
    is_own: bool
    """Whether it is the user's or the project's, and so gets the event as input."""


class HookFiles:
    """The hooks of several files, where a later one replaces an earlier one with its id."""

    def __init__(self, packages: Iterable[Package]) -> None:
        self._hooks: list[FileHook] = []
        self._locked: list[FileHook] = []
        self.claude_hooks: list[ClaudeHook] = []
        self.problems: list[str] = []
        for package in packages:
            if (data := package.file(FILE_NAME)) is not None:
                runtime = package.manifest.runtime
                self.add(data, package.folder / FILE_NAME, runtime.access if runtime else ())

    @property
    def enabled(self) -> list[FileHook]:
        return [found for found in self._hooks if found.hook.enabled]

    def guard_scripts(self, workspace: Path, project_root: Path) -> Iterator[Path]:
        """Yield the project's files that a guard runs, by which the agent could switch it off."""
        lines = [
            " ".join([hook.entry.command, *(hook.entry.args or ())])
            for hook in self.claude_hooks
            if hook.event == "PreToolUse"
        ]
        for found in self.enabled:
            if isinstance(hook := found.hook, CommandHook) and can_refuse(hook):
                lines += (os.path.join(hook.cwd, word) for word in hook.argv)
        text = re.sub(r"""["']|\$\{?CLAUDE_PROJECT_DIR\}?["']?/""", "", " ".join(lines))
        for word in set(re.findall(r"[^\s;|&<>()\0]{1,255}", text)):
            for path in {workspace / word, project_root / word}:
                is_script = path.suffix in SCRIPT_SUFFIXES or os.access(path, os.X_OK)
                if is_script and os.path.isfile(path) and is_under(resolved(path), [project_root]):
                    yield path

    def add_approved(self, files: Mapping[Path, bytes], *, only_guards: bool) -> bool:
        """Add the hooks of these files, and return whether there were any."""
        before = len(self._hooks) + len(self.claude_hooks)
        for path, data in files.items():
            if path.suffix == ".json":
                found = read_claude_hooks(data, path, self.problems)
                guards = [hook for hook in found if hook.event == "PreToolUse"]
                self.claude_hooks += guards if only_guards else found
            else:
                earlier = list(self._hooks)
                self.add(data, path)
                if only_guards:
                    new = [f for f in self._hooks if f not in earlier and can_refuse(f.hook)]
                    self._hooks = earlier + new
        return len(self._hooks) + len(self.claude_hooks) > before

    def lock_guards(self) -> None:
        """Let nothing that is added later replace the guards so far."""
        self._locked = [found for found in self.enabled if can_refuse(found.hook)]

    def add(self, data: bytes, path: Path, access: tuple[str, ...] | None = None) -> None:
        try:
            entries = _entries(read_bytes(data, path))
        except FileError as error:
            self.problems.append(f"Skipped all hooks of {error}")
            return
        for at in entries:
            try:
                hook = _read_hook(at, access)
            except FileError as error:
                self.problems.append(f"Skipped a hook of {error}")
            else:
                name = hook.id or f"{path.name}:{at.line}"
                self._put(FileHook(name, hook, f"{path}:{at.line}", is_own=access is None))

    def _put(self, new: FileHook) -> None:
        # A package replaces nothing, or one could switch off the guards of another.
        if new.is_own and new.hook.id:
            self._hooks = [f for f in self._hooks if f.hook.id != new.hook.id or f in self._locked]
            self.problems += [
                f"The guard {found.name} at {found.location} stays: a project can't replace it."
                for found in self._locked
                if found.hook.id == new.hook.id
            ]
        self._hooks.append(new)


async def read_hook_files(
    bus: Bus, settings: Settings, workspace: Path, packages: Iterable[Package]
) -> HookFiles:
    files = HookFiles(packages)
    own = settings.directories.config / FILE_NAME
    try:
        with contextlib.suppress(FileNotFoundError):
            files.add(load_bytes(own), own)
    except FileError as error:
        files.problems.append(f"Skipped all hooks of {error}")
    trust = await bus.request(CheckTrust(settings.project_root, "hooks", workspace))
    files.lock_guards()
    if settings.of(ExtensionSettings).claude_hooks:
        with contextlib.suppress(FileNotFoundError, FileError):
            users = Path.home() / ".claude/settings.json"
            if users not in trust.approved:
                files.add_approved({users: load_bytes(users)}, only_guards=False)
    is_gone = trust.verdict == "absent"
    if files.add_approved(trust.approved or trust.earlier, only_guards=is_gone) and is_gone:
        files.problems.append(
            "The project has dropped its hooks, and the guards among them run until you agree: "
            "clio-coder config trust hooks --revoke"
        )
    if trust.verdict in ("untrusted", "changed"):
        lead = "Running the hooks that you approved, and ignoring" if trust.earlier else "Ignoring"
        files.problems.append(
            f"{lead} the project's hooks, which are {trust.verdict}. "
            "To review: clio-coder config trust hooks"
        )
    return files


def _entries(document: Document) -> list[Document]:
    if isinstance(document.value, dict):
        if unknown := [document.at(key) for key in document.value if key != "hooks"]:
            raise unknown[0].error(unknown[0].describe_unknown(("hooks",)))
        document = document.at("hooks")
    listed = document.value or []
    if not isinstance(listed, list) or len(listed) > MAX_HOOKS:
        raise document.error(f"expected a list of at most {MAX_HOOKS} hooks")
    return [document.at(index) for index in range(len(listed))]


def _read_hook(at: Document, access: tuple[str, ...] | None) -> AnyHook:
    hook: AnyHook = at.convert(AnyHook)
    if hook.tools is not None and not hook.on.endswith("_tool"):
        raise at.at("tools").error(f"{hook.on} is not about a tool")
    if isinstance(hook, EffectHook):
        try:
            check_effect(hook.effect, hook.on, access)
        except UserError as error:
            raise at.at("effect").error(str(error)) from None
    if isinstance(hook, CommandHook) and hook.role == "guard" and hook.on != "before_tool":
        raise at.at("as").error("only a before_tool hook can be a guard")
    return hook


def can_refuse(hook: AnyHook) -> bool:
    if hook.on != "before_tool":
        return False
    if isinstance(hook, EffectHook):
        return isinstance(hook.effect, effects.BlockTool | effects.ProtectPath)
    return hook.role == "guard" if isinstance(hook, CommandHook) else hook.severity == "hard-block"


def summary(hook: AnyHook) -> str:
    when = f"{hook.on} of {', '.join(hook.tools)}" if hook.tools else hook.on
    if isinstance(hook, CommandHook):
        return f"at {when}, runs {shlex.join(hook.argv)}"
    if isinstance(hook, EffectHook):
        return f"at {when}, {msgspec.json.encode(hook.effect).decode()}"
    return f"at {when}, says ({hook.severity}) {one_line(hook.message, MAX_MESSAGE)}"


def source_of(bus: Bus, found: FileHook) -> HookSource:
    edit = f"set `enabled: false` at {found.location}, then /reload extensions"
    disable_hint = edit if found.is_own else how_to_disable(Path(found.location).parent.name)
    run = partial(_run, bus, found)
    return HookSource(f"hook:{found.name}", frozenset({found.hook.on}), run, disable_hint)


async def _run(bus: Bus, found: FileHook, request: RunHook) -> HookAnswer:
    hook = found.hook
    if not covers_tool(hook.tools, getattr(request, "tool", "")):
        return ()
    if isinstance(hook, EffectHook):
        return (hook.effect,)
    if isinstance(hook, PromptHook):
        message = hook.message[:MAX_MESSAGE]
        kind = effects.BlockTool if can_refuse(hook) else effects.InjectReminder
        return (kind(message),)
    try:
        return await _run_command(bus, hook, request, gets_event=found.is_own)
    except (UserError, OSError) as error:
        return HookFailed(str(error), blocks=hook.role == "guard")


async def _run_command(
    bus: Bus, hook: CommandHook, request: RunHook, *, gets_event: bool
) -> HookAnswer:
    workspace = request.session.workspace
    cwd = resolved(workspace / hook.cwd)
    if not (is_under(cwd, [workspace]) and cwd.is_dir()):
        raise UserError(f"Its cwd, {hook.cwd}, is not a folder inside the workspace.")
    given = msgspec.json.encode(hook_event(request)) if gets_event else b""
    spawn = Spawn(confinement_of(request.session), hook.argv, cwd, with_input=True)
    done = await bus.request(RunToEnd(spawn, hook.timeout_ms / 1000, input=given))
    return _effects_of(hook, done)


def _effects_of(hook: CommandHook, done: Completed) -> HookAnswer:
    output = (done.stdout + done.stderr).decode(errors="replace").strip()[:MAX_OUTPUT]
    if done.exit_code is None and not (done.overflowed and hook.role != "guard"):
        raise UserError(f"It printed too much, or did not end in {hook.timeout_ms / 1000:g} s.")
    if done.exit_code and done.exit_code >= 126:
        raise UserError(f"It could not run, or was killed (exit code {done.exit_code}). {output}")
    if done.exit_code:
        output = f"{output}\n({hook.argv[0]} ended with exit code {done.exit_code}.)".strip()
    if hook.role == "guard":
        return (effects.BlockTool(output),) if done.exit_code else ()
    if not output:
        return ()
    kind = effects.AnnotateToolResult if hook.role == "annotate" else effects.InjectReminder
    return (kind(output),)
