"""What a shell remembers from one step to the next, as far as its text tells."""

import os
import re
from dataclasses import dataclass

from tree_sitter import Node

from clio_coder.builtin_plugins.policy.options import operands
from clio_coder.builtin_plugins.policy.steps import Step, join
from clio_coder.builtin_plugins.policy.words import UNKNOWN, Glob, text_of, value

LONGEST_VALUE = 4096


@dataclass
class ShellState:
    cwd: str | None
    """None after a `cd` that we can't follow."""
    variables: dict[str, str]

    def copy(self) -> "ShellState":
        return ShellState(self.cwd, dict(self.variables))

    def assign(self, assignment: Node) -> None:
        name, operator = assignment.children[:2]
        given = assignment.child_by_field_name("value")
        text = value(given, self.variables) if given else ""
        is_scalar = operator.type == "=" and not text.startswith("(")
        is_known = is_scalar and len(text) < LONGEST_VALUE
        self.variables[text_of(name)] = text if is_known else UNKNOWN

    def unset(self, command: Node) -> None:
        # With no HOME, bash still finds the home for `~`. Options other than -v spare variables.
        names = set(map(text_of, command.named_children)) - {"HOME", "-v"}
        has_options = any(name.startswith("-") for name in names)
        if _surely_runs(command) and not has_options and not _may_be_read_only(command):
            self.variables |= dict.fromkeys(names, "")

    def follow(self, step: Step) -> None:
        """Take in what a step does to the shell that runs it."""
        if step.program in ("cd", "pushd", "popd"):
            self._change_folder(step)
        elif step.program in ("read", "unset"):
            self.variables |= dict.fromkeys(operands(step.arguments), UNKNOWN)

    def _change_folder(self, step: Step) -> None:
        default = self.variables.get("HOME", UNKNOWN) if step.program == "cd" else "-"
        name = next(iter(operands(step.arguments)), default)
        if name == "-":
            name = self.variables.get("OLDPWD", UNKNOWN)
        folder = None if isinstance(name, Glob) else join(self.cwd, name)
        self.variables["OLDPWD"] = self.cwd or UNKNOWN
        self.cwd = folder and os.path.normpath(folder)
        self.variables["PWD"] = self.cwd or UNKNOWN


def _surely_runs(command: Node) -> bool:
    """Whether it runs in this very shell, under no condition and in no function."""
    is_in_background = command.next_sibling is not None and command.next_sibling.type == "&"
    return command.parent is not None and command.parent.type == "program" and not is_in_background


def _may_be_read_only(command: Node) -> bool:
    """Whether the script around it may make a variable one that `unset` leaves as it is."""
    return bool(re.search(r"\b(readonly|declare|typeset)\b", text_of(command.parent or command)))
