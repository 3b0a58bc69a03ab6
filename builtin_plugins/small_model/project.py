"""The project as the guided loop reaches it: through ordinary tool calls, which pass admission."""

import ast
import json
import math
import os
import re
import shlex
import warnings
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import PurePath
from typing import Any, NamedTuple

import trio

from clio_coder.schemas.agent import GuideModel
from clio_coder.schemas.checks import CheckCall
from clio_coder.schemas.conversation import ToolMessage
from clio_coder.schemas.errors import UserError

MAX_FILES, MAX_PAGES = 2000, 5
OUTPUT_CHARACTERS = 900
TEST = (
    r"(?i:(^|/)(tests?|specs?|__tests__|__snapshots__|testdata|t)/|(^|/)(check|expected)[_.-]"
    r"|(^|[/_.-])(run_?)?(tests?|spec|conftest)[_.-])|[a-z]Tests?\.\w+$"
)
NOT_SOURCE = r"(?i)\.(png|jpe?g|gif|pdf|zip|gz|h5|nc|npy|pt|s?o|pyc|lock)$|(^|/)(\.git|LICENSE)"
NOISE = (
    r"[\W_]*$|platform |rootdir|plugins:|cachedir|collected |configfile|TAP version"
    r"|[-=_ ]{8,}.*[-=_]$"
    r"|.*(site-packages|node:internal|node:async|/usr/lib|duration_ms|\[ *\d+%\])"
)
FAULT = r"(?i)^E |error|fail|not ok|panic|expected|assert"
PASSES = r"(\d+) (?:passed|passing)|^\W*pass (\d+)|PASS (\d+)"


class CheckRun(NamedTuple):
    label: str
    passed: bool
    output: str
    passes: int
    """How many single tests passed, if the runner says."""
    seconds: float


class Project:
    def __init__(self, request: GuideModel) -> None:
        self._call_tool, self._folder = request.call_tool, request.session.workspace
        self.paths: list[str] = []
        self.texts: dict[str, str] = {}
        """The files read so far, as they now are."""
        self.originals: dict[str, str | None] = {}
        """What the changed files held before. None stands for one that we created."""

    async def list_files(self) -> None:
        found = await self.call("find", pattern="*", limit=MAX_FILES)
        rows = [] if found.result.is_error else found.result.text.split("\n")
        paths = (
            r for r in rows if os.path.isfile(self._folder / r) and not re.search(NOT_SOURCE, r)
        )
        self.paths = sorted(paths, key=lambda path: (path.count("/"), path))

    async def call(self, name: str, **arguments: Any) -> ToolMessage:
        return await self._call_tool(name, arguments, False)

    def has(self, path: str) -> bool:
        """A file that git ignores is there, though not listed."""
        return os.path.lexists(self._folder / path)

    async def read(self, path: str) -> str | None:
        lines: list[str] = []
        for _ in range(0 if path in self.texts else MAX_PAGES):
            place = {"offset": len(lines) + 1} if lines else {}
            result = (await self.call("read", path=path, **place)).result
            if "lines_read" not in result.details:
                break
            lines += result.text.split("\n")[: result.details["lines_read"]]
            if not result.details["is_cut"]:
                self.texts[path] = "".join(f"{line}\n" for line in lines)
                break
        return self.texts.get(path)

    async def save(self, path: str, text: str | None) -> bool:
        """Change only the lines that differ, since what we read had its secrets redacted."""
        old = self.texts.get(path)
        if text is None:
            message = await self.call("bash", command=f"rm -- {shlex.quote(path)}")
        elif old and old.strip():
            message = await self.call("edit", path=path, edits=list(_edits(old, text)))
        else:
            message = await self.call("write", path=path, content=text)
        if message.status == "blocked":
            raise UserError(message.result.text.partition("\n")[0])
        if message.result.is_error:
            self.texts.pop(path, None)
            return False
        self.originals.setdefault(path, old)
        if text is None:
            self.paths.remove(path)
            del self.texts[path]
        else:
            self.paths += [path] * (path not in self.paths)
            self.texts[path] = text
        return True

    def changes(self) -> dict[str, str | None]:
        """Return what each file that differs from its original now holds."""
        now = {path: self.texts.get(path) for path in self.originals}
        return {path: text for path, text in now.items() if text != self.originals[path]}

    async def restore(self, kept: dict[str, str | None]) -> None:
        """Take back all changes but these."""
        for path, text in (self.originals | kept).items():
            if self.texts.get(path) != text and not await self.save(path, text):
                raise UserError(f"Could not take back a change to {path}. See: /rewind")

    async def check(self, checks: tuple[CheckCall, ...], seconds: float = math.inf) -> CheckRun:
        """Run the checks up to the first that fails. A changed loop may never end."""
        began, label, passes = trio.current_time(), "", 0
        passed, output = False, "It did not end. Some loop may be endless."
        with trio.move_on_after(seconds):
            for check in checks:
                label = check.label
                message = await self._call_tool(check.tool, check.arguments, False)
                if message.status != "done":
                    raise UserError(f"Could not run {label}. {message.result.text}")
                passes += _count_passes(message.result.text)
                if message.result.is_error:
                    output = condensed(message.result.text)
                    break
            else:
                passed, output = True, ""
        return CheckRun(label, passed, output, passes, trio.current_time() - began)

    def ranked(self, paths: list[str], clues: str) -> list[str]:
        """Put first what the clues name, by path or else by stem."""
        words = set(re.findall(r"\w+", clues.lower()))

        def rank(path: str) -> tuple[bool, ...]:
            is_text = is_prose(path) or path.lower().endswith((".csv", ".json", ".toml"))
            stem = PurePath(path).stem.lower()
            return path not in clues, is_text, not words & {stem, f"test_{stem}"}, stem[0] in "._"

        return sorted(paths, key=rank)


def is_test(path: str) -> bool:
    return bool(re.search(TEST, path))


def inline_tests(text: str) -> str:
    """Return the tests that Rust keeps in the file that they test."""
    found = re.search(r"(?ms)^#\[cfg\(test\)\].*?^\}", text)
    return found[0] if found else ""


def is_prose(path: str) -> bool:
    return path.lower().endswith((".md", ".txt", ".rst", ".tex"))


def is_sound(path: str, old: str, new: str) -> bool:
    """Whether the text is worth saving: it changes something, and parses if the old one did."""
    if old.split() == new.split() or new.count("[redacted") != old.count("[redacted"):
        return False
    return _parses(path, new) or bool(old.strip() and not _parses(path, old))


def condensed(output: str) -> str:
    """Keep the start of the first failure, since every token is slow to read."""
    lines = [line[:200] for line in output.splitlines() if not re.match(NOISE, line)]
    first = next((n for n, line in enumerate(lines) if re.search(FAULT, line)), 0)
    marked = next((n for n, line in enumerate(lines) if line.startswith("E ")), first)
    text = "\n".join(lines)
    if len(text) > OUTPUT_CHARACTERS:
        text = "\n".join(lines[max(marked - 3, 0) :])[:OUTPUT_CHARACTERS]
    return re.sub(r"(\d\.\d+ ?m?s)\b|0x[0-9a-f]{6,}", "", text)


def _parses(path: str, text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            if path.endswith(".py"):
                ast.parse(text)
            elif path.endswith(".json"):
                json.loads(text)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def _count_passes(output: str) -> int:
    if ran := re.search(r"(?m)^Ran (\d+) test", output):
        return int(ran[1]) - sum(map(int, re.findall(r"(?:failures|errors)=(\d+)", output)))
    counts = [int("".join(found)) for found in re.findall(PASSES, output, re.MULTILINE)]
    return sum(counts) or len(re.findall(r"(?m)^(?:ok\b|--- PASS|PASS\b)", output))


def _edits(old: str, new: str) -> Iterator[dict[str, str]]:
    """Yield replacements with just enough lines around them to occur once."""
    before, after = old.rstrip("\n").split("\n"), new.rstrip("\n").split("\n")
    matcher, text = SequenceMatcher(None, before, after, autojunk=False), "\n".join(before)
    context = 1
    while True:
        pairs = [
            ("\n".join(before[run[0][1] : run[-1][2]]), "\n".join(after[run[0][3] : run[-1][4]]))
            for run in matcher.get_grouped_opcodes(context)
        ]
        if all(part.strip() and text.find(part) == text.rfind(part) for part, _ in pairs):
            return ({"oldText": part, "newText": replacement} for part, replacement in pairs)
        matcher, context = SequenceMatcher(None, before, after, autojunk=False), context * 2
