"""What a command line comes down to: the programs that it runs, one step each."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from clio_coder.builtin_plugins.policy.options import VALUED, after_options, values_of
from clio_coder.builtin_plugins.policy.words import UNKNOWN

SPACE = "␣"
"""Stands for white space inside an argument, so that a rule can tell where arguments end."""

# As in python3.12 and mkfs.ext4.
_FAMILY = re.compile(r"(python|pip)(?=[\d.]+$)|(mkfs|newfs)(?=[._]\w+$)")


class Redirect(NamedTuple):
    operator: str
    target: str


@dataclass(eq=False)
class Step:
    """One program with its arguments. A wrapper is a step, and so is the command inside it."""

    words: list[str]
    source: str
    cwd: str | None
    """None after a `cd` that we can't follow."""
    redirects: list[Redirect] = field(default_factory=list)
    assigned: list[str] = field(default_factory=list)
    """Its own `NAME=value` words."""
    input: str = ""
    """The text of its here-document or here-string."""
    upstream: Sequence["Step"] = ()
    """The steps whose output it gets, by a pipe or a substitution."""
    wrapper: "Step | None" = None
    wrapped: Sequence[Sequence[str]] = ()
    """The words of each command that it runs. Shell text is one word."""
    script: str = ""
    """The file that it stands in, if not in the command line itself."""

    @cached_property
    def program(self) -> str:
        name = os.path.basename(self.words[0]) if self.words else ""
        found = _FAMILY.match(name)
        return found[0] if found else name

    @cached_property
    def arguments(self) -> list[str]:
        """The words after the program and any options that stand before its subcommand."""
        valued = VALUED.get(self.program)
        return self.words[1:] if valued is None else after_options(self.words[1:], valued)

    @cached_property
    def line(self) -> str:
        """The arguments as rules see them, each followed by one space."""
        return "".join(f"{SPACE.join(word.split())} " for word in self.arguments)

    @cached_property
    def folder(self) -> str | None:
        """Where its relative paths start."""
        folder = self.cwd
        if self.program == "git":
            for name in values_of(self.words[: len(self.words) - len(self.arguments)], ("-C",)):
                folder = join(folder, name)
        return folder

    @property
    def words_before_wrapped(self) -> list[str]:
        """A wrapper's own words, as opposed to those of the command that ends its line."""
        inner = len(self.wrapped[0]) if self.wrapped else 0
        return self.words[: len(self.words) - inner]

    @property
    def texts(self) -> list[str]:
        """All the text that it is given, as far as the command line spells it out."""
        givers = (self, *self.upstream)
        return [text for step in givers for text in (*step.words[1:], step.input) if text]


@dataclass
class Parsed:
    steps: list[Step] = field(default_factory=list)
    is_understood: bool = True
    """False if the grammar failed on some part, so that steps may be missing."""
    is_plain: bool = True
    """Whether it is only lists and pipes of spelled-out words: nothing computed, no loop."""
    is_single: bool = False
    """Whether it is one command, with no operator or redirection."""
    fork_bomb: str = ""


def join(folder: str | None, name: str) -> str | None:
    """Return the absolute path that a word stands for, if that can be known."""
    if UNKNOWN in name or not name:
        return None
    if name.startswith("/"):
        return "/" + name.lstrip("/")
    return None if folder is None else os.path.join(folder, name)
