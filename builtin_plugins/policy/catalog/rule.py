"""A rule about commands, and the facts that rules need beyond a step's words."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from glob import escape, glob
from pathlib import Path
from typing import NamedTuple

from clio_coder.builtin_plugins.common.fs import git_root
from clio_coder.builtin_plugins.policy.context import CallContext
from clio_coder.builtin_plugins.policy.shell.steps import VALUED, Step, join, operands, values_of
from clio_coder.builtin_plugins.policy.shell.words import UNKNOWN

MAIN = ("main", "master")
DOWNLOADERS = frozenset({"curl", "wget", "fetch", "http", "https", "nc", "ncat"})
MAX_BYTES = 4 << 20
_MANIFESTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "*requirements*.txt"),
    *("requirements/*.txt", "environment.y*ml", "package.json", "Cargo.toml", "go.mod", "Gemfile"),
    *("uv.lock", "poetry.lock", "package-lock.json", "pnpm-lock.yaml", "yarn.lock"),
)
# A repository that keeps its refs in a reftable has this in place of its branch.
_REFTABLE_BRANCH = ".invalid"
_PACKAGE_OF = {"tsc": "typescript", "playwright": "@playwright/test", "ng": "@angular/cli"}
_PACKAGE = re.compile(r"@?[\w./-]+")
_STATEMENT = re.compile(r"[^;]+")
_DESTRUCTIVE_SQL = re.compile(
    r"\bdrop\s+(table|database|schema|column|view|index|user|role|keyspace)\b|\btruncate\s+[\w\"`]"
    r"|\.drop(Database)?\(|\.(deleteMany|remove)\(\s*\{\s*\}|^flush(all|db)$",
    re.IGNORECASE,
)


class Rule(NamedTuple):
    """A pattern of commands, with examples that a test holds it to."""

    id: str
    effect: str
    """Completes a sentence whose subject is the command."""
    programs: str
    """Their names, separated by spaces."""
    pattern: str
    """Matched at the start of `Step.line`, where a space follows each argument."""
    matches: tuple[str, ...]
    misses: tuple[str, ...]
    """Both are tested in a project on `main` that declares `requests` and `eslint`."""
    when: Callable[[Step, CallContext], bool] | None = None

    def fits(self, step: Step, context: CallContext) -> bool:
        found = re.match(self.pattern, step.line)
        return found is not None and (self.when is None or self.when(step, context))


class Rules:
    """A group of rules, of which the first that fits a step counts."""

    def __init__(self, *rules: Rule) -> None:
        self.all = rules
        self._by_program: dict[str, list[Rule]] = {}
        for rule in rules:
            for program in rule.programs.split():
                self._by_program.setdefault(program, []).append(rule)

    def first(self, step: Step, context: CallContext) -> Rule | None:
        candidates = self._by_program.get(step.program, ())
        return next((rule for rule in candidates if rule.fits(step, context)), None)


def has(words: str) -> str:
    """Return a pattern for: some later argument is one of these."""
    return rf"(?=(?:.* )?(?:{words}) )"


def lacks(words: str) -> str:
    return rf"(?!(?:.* )?(?:{words}) )"


def flag(letters: str) -> str:
    """Return a pattern for a short option, alone or in a bundle such as -rf."""
    return rf"-(?=[a-zA-Z]*[{letters}])[a-zA-Z]+"


def is_on_main(step: Step, context: CallContext) -> bool:
    if context.branch is not None or step.folder is None:
        return context.branch in (None, *MAIN)
    if (root := git_root(Path(step.folder))) is None:
        return False
    git = f"{root}/.git"
    if link := _read(git).removeprefix("gitdir:").strip():
        git = os.path.join(root, link)
    return _read(f"{git}/HEAD").strip().removeprefix("ref: refs/heads/") in (
        *MAIN,
        _REFTABLE_BRANCH,
    )


def branch_after(step: Step, context: CallContext) -> str | None:
    """Return the branch that a step switches to, or else the one that was switched to before."""
    verb, *words = step.arguments or [""]
    if step.program != "git" or verb not in ("checkout", "switch") or "--" in words:
        return context.branch
    if created := values_of(words, ("-b", "-B", "-c", "-C", "--create", "--orphan")):
        return created[0]
    names = operands(words)
    is_file = bool(names) and os.path.lexists(join(step.folder, names[0]) or "")
    return names[0] if len(names) == 1 and not is_file else context.branch


def is_in_project(step: Step, context: CallContext) -> bool:
    return step.folder is None or context.in_workspace(context.real(step.folder))


def is_uncontained(_: Step, context: CallContext) -> bool:
    """Whether a command can see the user's other processes."""
    return context.sandbox.backend != "bwrap"


def installs_undeclared(step: Step, context: CallContext) -> bool:
    names = operands(step.arguments, VALUED.get(step.program, ()))
    start = 2 if step.program == "uv" else 1
    if _names_an_address(step.arguments, ("-e", "--editable")):
        return True
    wanted = {name for name in names[start:] if not _is_local(name)}
    return not all(_is_declared(name, step, context) for name in wanted)


def runs_undeclared(step: Step, context: CallContext) -> bool:
    """Whether `npx` or one of its kind would have to fetch the package that it runs."""
    names = values_of(step.words_before_wrapped, ("-p", "--package")) or _commands_of(step)
    return not all(_is_node_tool(name, step, context) for name in names)


def uv_fetches_undeclared(step: Step, context: CallContext) -> bool:
    own = step.words_before_wrapped
    if _names_an_address(own, ("--with-editable", "--with-requirements")):
        return True
    lists = values_of(own, ("-w", "--with"))
    names = [name for listed in lists for name in re.split(r",\s*(?=[A-Za-z])", listed)]
    if step.program == "uvx":
        names += values_of(own, ("--from",)) or _commands_of(step)
    return not all("@" not in name and _is_declared(name, step, context) for name in names)


def _names_an_address(words: list[str], options: tuple[str, ...]) -> bool:
    """For options that take either a local path or something like `git@host:name`."""
    return any(":" in value for value in values_of(words, options))


def _commands_of(step: Step) -> list[str]:
    return [command[0] for command in step.wrapped] or step.arguments[1:2]


def _is_node_tool(name: str, step: Step, context: CallContext) -> bool:
    if any(os.path.isfile(f"{top}/node_modules/.bin/{name}") for top in _folders(step, context)):
        return True
    # With a version after its name, it is fetched whatever the project declares.
    if "@" in name[1:]:
        return False
    return any(_is_declared(each, step, context) for each in {name, _PACKAGE_OF.get(name, name)})


def runs_a_download(step: Step, _: CallContext) -> bool:
    if not any(producer.program in DOWNLOADERS for producer in step.upstream):
        return False
    first = next(iter(operands(step.arguments)), "-")
    return first == "-" or UNKNOWN in first or "-s" in step.arguments


def destroys_data(step: Step, _: CallContext) -> bool:
    return any(_DESTRUCTIVE_SQL.search(text) for text in _queries(step))


def deletes_every_row(step: Step, _: CallContext) -> bool:
    statements = (s.lower() for text in _queries(step) for s in _STATEMENT.findall(text))
    return any(
        re.search(r"\bdelete\s+from\b", s) and not re.search(r"\bwhere\b", s) for s in statements
    )


def _queries(step: Step) -> list[str]:
    files = [redirect.target for redirect in step.redirects if redirect.operator == "<"]
    files += [text for text in step.texts if text.endswith(".sql")]
    return [*step.texts, *(_read(join(step.cwd, name) or "") for name in files)]


def _is_local(name: str) -> bool:
    is_archive = name.endswith((".whl", ".tar.gz", ".tgz")) and ":" not in name
    return is_archive or name.startswith((".", "/")) or name in ("pip", "setuptools", "wheel")


def _is_declared(requirement: str, step: Step, context: CallContext) -> bool:
    if not (package := _PACKAGE.match(requirement)):
        return False
    name = "[-_.]".join(map(re.escape, re.split(r"[-_.]", package[0])))
    listed = re.compile(
        rf"""(^[ \t-]*|["'/]){name}(?=[ \t]*(["'\[<>=~!;@#]|v\d|\r?$))""", re.I | re.M
    )
    patterns = (
        f"{escape(folder)}/{each}" for folder in _folders(step, context) for each in _MANIFESTS
    )
    return any(listed.search(_read(file)) for pattern in patterns for file in glob(pattern))


def _folders(step: Step, context: CallContext) -> set[str]:
    return {step.cwd or context.workspace, context.workspace, str(context.session.project_root)}


def _read(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                return file.read(MAX_BYTES)
    return ""
