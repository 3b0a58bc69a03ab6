"""A rule about commands: a pattern, with examples that say what it means."""

import re
from collections.abc import Callable
from typing import NamedTuple

from clio_coder.builtin_plugins.policy.scene import Scene
from clio_coder.builtin_plugins.policy.steps import Step


class Rule(NamedTuple):
    id: str
    does: str
    """Completes a sentence whose subject is the command."""
    programs: str
    """Their names, apart by spaces."""
    pattern: str
    """Matched at the start of `Step.line`, where a space follows each argument."""
    matches: tuple[str, ...]
    misses: tuple[str, ...]
    """Both are tested in a project on `main` that declares `requests` and `eslint`."""
    when: Callable[[Step, Scene], bool] | None = None

    def fits(self, step: Step, scene: Scene) -> bool:
        found = re.match(self.pattern, step.line)
        return found is not None and (self.when is None or self.when(step, scene))


class Rules:
    def __init__(self, *rules: Rule) -> None:
        self.all = rules
        self._by_program: dict[str, list[Rule]] = {}
        for rule in rules:
            for program in rule.programs.split():
                self._by_program.setdefault(program, []).append(rule)

    def first(self, step: Step, scene: Scene) -> Rule | None:
        candidates = self._by_program.get(step.program, ())
        return next((rule for rule in candidates if rule.fits(step, scene)), None)


def has(words: str) -> str:
    """Return a pattern for: some later argument is one of these."""
    return rf"(?=(?:.* )?(?:{words}) )"


def lacks(words: str) -> str:
    return rf"(?!(?:.* )?(?:{words}) )"


def flag(letters: str) -> str:
    """Return a pattern for a short option, alone or in a bundle such as -rf."""
    return rf"-(?=[a-zA-Z]*[{letters}])[a-zA-Z]+"
