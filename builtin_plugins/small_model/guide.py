"""The guided loop: find out what kind of task it is, then answer, repair or change."""

import re
from pathlib import PurePath

import trio

from clio_coder.builtin_plugins.common.text import head_and_tail, one_line
from clio_coder.builtin_plugins.small_model.contract import SmallModel
from clio_coder.builtin_plugins.small_model.dialogue import Dialogue
from clio_coder.builtin_plugins.small_model.project import (
    CheckRun,
    Project,
    inline_tests,
    is_prose,
    is_sound,
    is_test,
)
from clio_coder.builtin_plugins.small_model.splice import (
    definitions,
    leaves_out,
    passages,
    spliced,
    without,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import GuidedAnswer, GuideModel
from clio_coder.schemas.checks import CheckCall, FindGoal, Goal
from clio_coder.schemas.errors import UserError

LISTED_FILES = 40
FILE_CHARACTERS, UP_FRONT_CHARACTERS, TEST_CHARACTERS, RESULT_BYTES = 6000, 4000, 1200, 1500
MAX_LOOKS, MAX_PLANNED_FILES, TRIES_PER_FILE = 5, 4, 3
CODE_TOKENS = 600
NEW_FILE = "a new file"
NO_CHECK = "No failing check was found to run. Name one with --verify, or in backticks."
RESTORE_SECONDS = 10
RUNS_CHECKS = (
    r"(?i)(gnu)?makefile|justfile|package\.json|(pyproject|cargo)\.toml|setup\.cfg|(tox|pytest)\.ini"
    r"|(jest|vitest)\.config\.\w+|\.mocharc.*|(ci|check|verify)(\.sh)?"
)
CHECKER = r"(?i)verif|valid|check|lint|grade|accept"
"""In the name of a file that a check's command runs, as against one that it looks at."""
DROPPED = (
    r"(?i)\b(?:rename|remove|delete)\b(.*?)"
    r"(?=\b(?:from|in|inside|within|of|to|for|at|on|that|which)\b|\w+'s\b|[.,;]|$)"
)
DOCS = r"(?i)\.(md|rst)$"
KINDS = {
    "question": "it asks for information",
    "fix": "something is broken, and must be fixed",
    "change": "code or files must be written or changed",
    "command": "a shell command must be run",
}


async def guide(bus: Bus, request: GuideModel) -> GuidedAnswer:
    goal = Goal()
    if bus.serves(FindGoal):
        goal = await bus.request(FindGoal(request.session, request.task, request.must_pass))
    return await Guide(request, goal).run()


class Guide:
    def __init__(self, request: GuideModel, goal: Goal) -> None:
        self._request, self._goal, self._checks = request, goal, goal.checks
        self._settings = request.session.settings.of(SmallModel)
        self._dialogue, self._project = Dialogue(request), Project(request)
        self._shown: dict[str, str] = {}
        """What the model has seen of each file."""
        self._clues = request.task
        self._tried: set[tuple[str, str]] = set()
        self._kept: dict[str, str | None] = {}
        """The changes that have helped."""
        self._remark = ""

    async def run(self) -> GuidedAnswer:
        if self._request.session.authority.tools == frozenset():
            return GuidedAnswer(await self._dialogue.answer("Answer the user."))
        await self._project.list_files()
        listed = self._project.ranked(self._project.paths, self._clues)[:LISTED_FILES]
        self._dialogue.show(f"The project's files: {', '.join(listed) or 'none yet'}")
        kind = await self._kind()
        if kind in ("question", "command"):
            return await self._explore(kind)
        goal = self._goal
        if goal.is_passing_checks and not self._checks:
            self._checks = await self._ask_for_check()
        before = await self._project.check(self._checks)
        if before.passed and goal.is_passing_checks and not goal.checks:
            raise UserError(NO_CHECK)  # The model's guess shows no fault, so it proves nothing.
        if before.passed and goal.is_only_checks:
            return GuidedAnswer(f"`{before.label}` already passes, so I changed nothing.")
        if not before.passed and kind == "fix" and await self._is_the_fault(before):
            return self._report(await self._repair(before), before)
        return await self._change(before)

    async def _is_the_fault(self, failure: CheckRun) -> bool:
        """A check that fails has nothing to do with a task that names only files it doesn't."""
        named = [p for p in self._project.paths if PurePath(p).name in self._request.task]
        if self._goal.is_passing_checks or not named:
            return True
        tests = [path for path in self._project.paths if is_test(path)]
        evidence = failure.output
        for path in self._project.ranked(tests, failure.output)[:1]:
            evidence += f"\n{await self._project.read(path) or ''}"
        return any(PurePath(path).stem in evidence for path in named)

    async def _kind(self) -> str:
        if self._goal.is_question or self._request.session.authority.read_only:
            return "question"
        if self._goal.is_only_checks:
            return "fix"
        mark = self._dialogue.mark()
        meanings = "; ".join(f'"{kind}" if {meaning}' for kind, meaning in KINDS.items())
        kind = await self._dialogue.pick(f"What kind of task is it? {meanings}.", "kind", [*KINDS])
        self._dialogue.go_back(mark)
        if self._goal.is_passing_checks:
            return "change" if kind == "change" else "fix"
        return kind or ("change" if self._goal.wants_change else "question")

    async def _ask_for_check(self) -> tuple[CheckCall, ...]:
        mark = self._dialogue.mark()
        question = "Which shell command runs the project's tests?"
        command = (await self._dialogue.choose(question, command={"type": "string"})).get("command")
        self._dialogue.go_back(mark)
        if not (command and isinstance(command, str)):
            raise UserError(NO_CHECK)
        return (CheckCall(command, "bash", {"command": command}),)

    async def _explore(self, kind: str) -> GuidedAnswer:
        dialogue, done = self._dialogue, set[object]()
        if kind == "command":
            await self._look("run", may_change=True)
            return GuidedAnswer(await dialogue.answer("Tell the user what came of it."))
        if self._checks and re.search(r"(?i)\b(fail|pass|red\b|broken)", self._request.task):
            await self._show_failure(await self._project.check(self._checks))
        await self._show_likeliest(self._project.paths)
        for _ in range(MAX_LOOKS):
            mark, unread = dialogue.mark(), self._unread()
            actions = ["answer", *(["read"] if unread else []), "search", "run"]
            question = "Can you answer now, or must you first read a file, search or run a command?"
            action = await dialogue.pick(question, "action", actions)
            if action in (None, "answer") or (step := await self._look(action)) in done:
                dialogue.go_back(mark)
                break
            done.add(step)
        # After questions that wanted JSON, a model may go on in it.
        question = f"Now answer the user, in plain words: {self._request.task}"
        return GuidedAnswer(await dialogue.answer(question))

    async def _look(self, action: str, *, may_change: bool = False) -> object:
        """Take one step, and return what it was."""
        if action == "read":
            if path := await self._dialogue.pick("Which file?", "path", self._unread()):
                await self._show(path)
            return path
        tool, field = ("grep", "pattern") if action == "search" else ("bash", "command")
        question = "Which word?" if action == "search" else "Which shell command?"
        arguments = await self._dialogue.choose(question, **{field: {"type": "string"}})
        result = (await self._request.call_tool(tool, arguments, not may_change)).result
        self._dialogue.show(f"The result:\n{head_and_tail(result.text, RESULT_BYTES)}")
        return str(arguments)

    async def _repair(self, failure: CheckRun) -> CheckRun:
        """Try changes until the check passes. One that makes no more tests pass is taken back."""
        self._kept = self._project.changes()
        try:
            return await self._try_changes(failure)
        except BaseException:
            with trio.move_on_after(RESTORE_SECONDS, shield=True):
                await self._project.restore(self._kept)
            raise

    async def _try_changes(self, failure: CheckRun) -> CheckRun:
        dialogue, project, seconds = self._dialogue, self._project, 10 + 3 * failure.seconds
        await self._show_failure(failure)
        await self._show_likeliest(self._changeable())
        base, seen, is_follow_up = dialogue.mark(), dict(self._shown), False
        for attempt in range(self._settings.attempts):
            dialogue.is_resampling, run = attempt > 0, None
            if (path := await self._path_to_change()) and await self._rewrite(path, is_repair=True):
                run = await project.check(self._checks, seconds)
            if run and run.passed:
                return run
            if run and run.passes > failure.passes:
                dialogue.show(f"That helped, but `{run.label}` still fails:\n{run.output}")
                base, seen, self._kept = dialogue.mark(), dict(self._shown), project.changes()
                failure, is_follow_up = run, False
            elif run and run.output != failure.output and not is_follow_up:
                # A new failure may be the second half of the fault, or a slip.
                dialogue.show(f"With that change, `{run.label}` fails:\n{run.output}")
                is_follow_up = True
            else:
                await project.restore(self._kept)
                dialogue.go_back(base)
                self._shown, is_follow_up = dict(seen), False
        await project.restore(self._kept)
        return failure

    async def _change(self, before: CheckRun) -> GuidedAnswer:
        dialogue, project = self._dialogue, self._project
        if self._goal.is_passing_checks and not before.passed:
            await self._show_failure(before)
        await self._show_likeliest(self._changeable())
        for path in (planned := await self._plan()):
            if project.has(path):
                await self._show(path)
            mark = dialogue.mark()
            for attempt in range(TRIES_PER_FILE):
                dialogue.go_back(mark)
                dialogue.is_resampling = attempt > 0
                if await self._rewrite(path, is_repair=False):
                    break
        changed, is_required = project.changes(), self._goal.is_passing_checks
        missed = [p for p in planned if p not in changed and PurePath(p).name in self._request.task]
        if (missed or not changed) and (before.passed or not is_required):
            done = f"It changed only {', '.join(changed)}." if changed else "Name the file."
            raise UserError(
                f"The model wrote no usable change{' for ' * bool(missed)}{', '.join(missed)}. "
                f"{done} A larger model may do better."
            )
        after = await project.check(self._checks, 60 + 3 * before.seconds)
        is_worse = before.passed or after.passes < before.passes
        if after.passed or self._goal.wants_failing_test or not (is_required or is_worse):
            return self._report(after, before, is_required=False)
        return self._report(await self._repair(after), before)

    async def _plan(self) -> list[str]:
        existing = self._changeable()
        few = {"type": "array", "maxItems": MAX_PLANNED_FILES}
        fields = {"change": few | {"items": {"enum": existing}}} if existing else {}
        question = "Which existing files must change, and which new ones must be created? Name few."
        plan = await self._dialogue.choose(
            question, **fields, create=few | {"items": {"type": "string"}}
        )
        named = [p for paths in plan.values() if isinstance(paths, list) for p in paths]
        usable = [path for path in map(str, named) if path in existing or self._may_write(path)]
        # A small model adds files that nobody asked for, so those that the task names come first.
        asked = [path for path in usable if PurePath(path).name in self._request.task]
        wanted = asked or [path for path in usable if path in existing] or usable
        if not (asked or self._goal.may_change_docs):
            wanted = [path for path in wanted if not re.search(DOCS, path)] or wanted
        return list(dict.fromkeys(wanted))[:MAX_PLANNED_FILES]

    async def _path_to_change(self) -> str | None:
        options = self._changeable()
        is_missing = re.search(r"(?i)no module named|cannot find module|no such file", self._clues)
        if is_missing or not options:
            options.append(NEW_FILE)
        path: str | None = options[0]
        if len(options) > 1:
            path = await self._dialogue.pick("Which file must change?", "path", options)
        if path == NEW_FILE:
            named = await self._dialogue.choose("What is its path?", path={"type": "string"})
            path = str(named["path"]) if self._may_write(str(named.get("path", ""))) else None
        if path and self._project.has(path):
            await self._show(path)
        return path

    async def _rewrite(self, path: str, *, is_repair: bool) -> bool:
        """Ask for new code for the file, and save it if it is whole and has not been tried."""
        old = await self._project.read(path) if self._project.has(path) else ""
        if old is None:
            return False
        is_whole, shown = not _functions(path, old), old
        if is_whole and len(old) > FILE_CHARACTERS:
            shown, wanted = self._shown[path], f"the whole part of {path} that is shown above"
        elif is_whole:
            wanted = f"the whole of {path}"
        elif is_repair:
            wanted = f"the corrected function of {path}, whole, without docstring or comments"
        else:
            wanted = f"only the new or changed functions of {path}, each whole"
        question = f"Write {wanted}, in one ```{PurePath(path).suffix[1:]} block."
        if is_repair and self._settings.diagnoses:
            question = f"Say in one sentence what is wrong in the code. Then w{question[1:]}"
        tokens = CODE_TOKENS + len(shown) // 3 * is_whole + CODE_TOKENS * (not old)
        written = await self._dialogue.write(question, tokens, nests=is_prose(path))
        if written is None or leaves_out(old, written.code):
            return False
        new: str | None = old.replace(shown, written.code, 1)
        if not is_whole:
            dropped = re.findall(DROPPED, self._request.task)
            rest = without(old, set(re.findall(r"\w+", " ".join(dropped))), written.code)
            new = spliced(rest, written.code, keeps_docs=is_repair)
        key = path, "".join((new or "").split())
        if new is None or not is_sound(path, old, new) or key in self._tried:
            return False
        if not self._goal.may_change_tests and inline_tests(old) not in new:
            return False
        self._tried.add(key)
        if not await self._project.save(path, new):
            return False
        self._remark = written.remark if is_repair else ""
        return True

    async def _show_failure(self, run: CheckRun) -> None:
        self._clues += f"\n{run.output}"
        tests = [path for path in self._project.paths if is_test(path)]
        for path in self._project.ranked(tests, self._clues)[: not run.passed]:
            text = await self._project.read(path) or ""
            self._clues += f"\n{text}"
            if self._settings.shows_check and len(text) <= TEST_CHARACTERS:
                await self._show(path)
        if self._settings.shows_check:
            self._dialogue.show(
                f"`{run.label}` {'passes.' if run.passed else 'fails:'}\n{run.output}"
            )

    async def _show_likeliest(self, paths: list[str]) -> None:
        room = UP_FRONT_CHARACTERS * self._settings.shows_files
        for _ in range(4 if room else 0):
            unread = [path for path in paths if path not in self._shown]
            for path in self._project.ranked(unread, self._clues)[:1]:
                text = await self._project.read(path) or ""
                if (room := room - len(text)) < 0:
                    return
                # What a file imports is the next likeliest.
                self._clues += "\n" + "\n".join(
                    re.findall(r"(?m)^.*(?:import|require|use).*", text)
                )
                await self._show(path)

    async def _show(self, path: str) -> None:
        if path in self._shown:
            return
        text = await self._project.read(path) or ""
        if len(text) > FILE_CHARACTERS:
            parts = _functions(path, text) or passages(text)
            names = sorted(parts, key=lambda name: name not in self._clues)[:LISTED_FILES]
            question = f"{path} is long. Which of these do you need? {', '.join(names)}."
            text = parts[await self._dialogue.pick(question, "name", names) or names[0]]
        self._shown[path] = text
        language, body = PurePath(path).suffix[1:], head_and_tail(text.strip("\n"), FILE_CHARACTERS)
        self._dialogue.show(f"{path}:\n```{language}\n{body}\n```")

    def _unread(self) -> list[str]:
        unread = [path for path in self._project.paths if path not in self._shown]
        return self._project.ranked(unread, self._clues)[:LISTED_FILES]

    def _changeable(self) -> list[str]:
        paths = [path for path in self._project.paths if self._may_touch(path)]
        return self._project.ranked(paths, self._clues)[:LISTED_FILES]

    def _may_touch(self, path: str) -> bool:
        """What judges the work is not the model's to change."""
        name = PurePath(path).name
        if re.search(CHECKER, name) and any(path in check.label for check in self._checks):
            return self._goal.may_change_tests
        if re.fullmatch(RUNS_CHECKS, name) and self._goal.is_passing_checks:
            return name.lower() in self._request.task.lower()
        return self._goal.may_change_tests or not is_test(path)

    def _may_write(self, path: str) -> bool:
        is_plain = re.fullmatch(r"\.?\w[\w./-]*", path) and ".." not in path
        return bool(is_plain) and self._may_touch(path)

    def _report(self, run: CheckRun, before: CheckRun, *, is_required: bool = True) -> GuidedAnswer:
        changed = sorted(self._project.changes())
        said = [one_line(self._remark, 400)] if run.passed and self._remark else []
        said.append(f"I changed {', '.join(changed)}." if changed else "I changed nothing.")
        if not self._checks:
            said.append("The project has no check that I could run, so this is untested.")
        elif run.passed:
            said.append(f"`{run.label}` passes.")
        else:
            said.append(f"`{run.label}` {'now' if before.passed else 'still'} fails:\n{run.output}")
        return GuidedAnswer(" ".join(said), has_failed=is_required and not run.passed)


def _functions(path: str, text: str) -> dict[str, str]:
    return {} if is_prose(path) else definitions(text)
