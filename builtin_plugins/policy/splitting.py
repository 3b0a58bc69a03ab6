"""Splits a plain list of commands, so that only its outward steps leave the sandbox."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from tree_sitter import Node

from clio_coder.builtin_plugins.policy.shell import parse, syntax_tree
from clio_coder.builtin_plugins.policy.steps import Parsed, Step
from clio_coder.schemas.tools import Push, Segment

SETS_STATE = frozenset(
    [
        "export",
        "set",
        "unset",
        "source",
        ".",
        "eval",
        "exec",
        "exit",
        "return",
        "pushd",
        "popd",
        "alias",
        "trap",
        "umask",
        "ulimit",
        "shopt",
        "declare",
        "typeset",
        "readonly",
        "read",
        "conda",
        "mamba",
        "micromamba",
        "nvm",
        "spack",
    ]
)
"""What these do would be lost between one segment's shell and the next."""
MOVES_HEAD = frozenset(
    {
        "commit",
        "merge",
        "rebase",
        "cherry-pick",
        "am",
        "revert",
        "pull",
        "switch",
        "checkout",
        "reset",
    }
)
SET_UP = ("module", "ml")
"""These run only the site's own code, so they may go along with the step that needs them."""


def segments_of(
    text: str, cwd: str, variables: dict[str, str], leaves: Callable[[Step], bool]
) -> tuple[Segment, ...] | None:
    """Return None if the line is no plain list, or if one of its members is mixed itself."""
    root, segments, set_up = syntax_tree(text), list[Segment](), ""
    joined_by = ";"
    members = list(_members(root, ";"))
    if root.has_error or any(child.type == "&" for child in root.children):
        return None
    for operator, member in members:
        parsed = parse(member, cwd, variables)
        steps = [step for step in parsed.steps if not step.script]
        programs = {step.program for step in steps}
        is_first = not set_up
        if programs <= set(SET_UP) and parsed.is_plain and steps and (is_first or operator == "&&"):
            set_up, joined_by = f"{set_up}{member} && ", operator if is_first else joined_by
            continue
        is_outside = any(map(leaves, steps))
        assigns = (
            not all(step.words for step in steps) or not steps or re.match(r"\w+=\S*$", member)
        )
        if (
            (is_outside and strangers(parsed, leaves))
            or programs & SETS_STATE
            or assigns
            or commits_and_pushes(parsed)
            or "$?" in member
        ):
            return None
        operator, member, set_up = operator if is_first else joined_by, set_up + member, ""
        segments.append(Segment(member, operator, Path(cwd), is_outside, pushes_in(parsed)))
        if "cd" in programs:
            after = parse(f"{member}\n:", cwd, variables).steps[-1].cwd
            if after is None or any(joint == "||" for joint, _ in members):
                return None
            cwd = after
    return None if set_up else tuple(segments)


def strangers(parsed: Parsed, leaves: Callable[[Step], bool]) -> list[Step]:
    """Return the steps that have no reason to be outside, if the whole text ran there."""

    def lineage(step: Step | None) -> Iterator[Step]:
        while step:
            yield step
            step = step.wrapper

    own = [step for step in parsed.steps if not step.script]
    wrappers = {wrapper for step in own if leaves(step) for wrapper in lineage(step)}
    return [
        step
        for step in own
        if not (step in wrappers or any(map(leaves, lineage(step))))
        # As in --body "$(cat <<EOF … EOF)".
        and not (step.words == ["cat"] and step.input)
    ]


def pushes_in(parsed: Parsed) -> tuple[Push, ...]:
    steps = (s for s in parsed.steps if s.program == "git" and s.arguments[:1] == ["push"])
    pushes = [Push(Path(s.folder), tuple(s.arguments[1:])) for s in steps if s.folder]
    for step in parsed.steps:
        words = step.arguments
        if step.program == "git" and words[:1] == ["subtree"] and "push" in words and step.folder:
            pushes.append(Push(Path(step.folder), (words[-2], "HEAD")))
    return tuple(pushes)


def commits_and_pushes(parsed: Parsed) -> bool:
    """Whether a push may publish commits that don't exist until the text runs."""
    verbs = [step.arguments[0] for step in parsed.steps if step.program == "git" and step.arguments]
    last = max((n for n, verb in enumerate(verbs) if verb in ("push", "subtree")), default=0)
    return bool(pushes_in(parsed)) and not MOVES_HEAD.isdisjoint(verbs[:last])


def _members(node: Node, operator: str, tail: str = "") -> Iterator[tuple[str, str]]:
    """Yield each member's text, with the operator before it."""
    text = (node.text or b"").decode()
    body = node.child_by_field_name("body") if node.type == "redirected_statement" else None
    if body and body.type == "list":
        # The grammar hangs a list's last redirection on the whole list.
        yield from _members(body, operator, text.removeprefix((body.text or b"").decode()) + tail)
    elif node.type in ("program", "list"):
        children = [child for child in node.children if child.type != "comment"]
        for child in children:
            if child.is_named:
                yield from _members(child, operator, tail if child == children[-1] else "")
            operator = child.type if child.type in ("&&", "||") else ";"
    else:
        yield operator, text + tail
