"""Reads shell text with the bash grammar, and lists the steps that it would run."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from clio_coder.builtin_plugins.policy.shell import steps
from clio_coder.builtin_plugins.policy.shell.steps import Parsed, Redirect, Step, join, operands
from clio_coder.builtin_plugins.policy.shell.words import (
    MAX_BYTES,
    UNKNOWN,
    Glob,
    add_word,
    fields,
    loop_value,
    read_script,
    spawns_itself,
    text_of,
    value,
)

LONGEST_VALUE = 4096
MAX_STEPS = 2000
MAX_WORDS = 2000
MAX_DEPTH = 120
MAX_SCRIPT_LEVELS = 3
MAX_ROUNDS = 8
_BASH = Language(tree_sitter_bash.language())
# Bash takes these for parts of a word, where the grammar sees white space or the end of the text.
_MISREAD = re.compile(r"[\0\v\f\r\ufeff]|(?:^|\s)\\[ \t]|\\\n#|\\`")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_SUBSHELLS = ("subshell", "command_substitution", "process_substitution")
_LEAVES = frozenset({"word", "raw_string", "number", "comment", "string_content"})
_PLAIN = _LEAVES | {"program", "list", "command_name", "string", "concatenation", "heredoc_body"}


@dataclass
class ShellState:
    """The folder and variables of the shell, as far as the text tells them."""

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


class TooComplex(Exception):
    """The text is past a limit of size, steps, words or nesting."""


def parse(text: str, cwd: str, variables: Mapping[str, str]) -> Parsed:
    reader = _Reader(ShellState(cwd, {**variables, "PWD": cwd}))
    root = reader.read(text)
    only = root.children[0] if root.child_count == 1 else root
    reader.parsed.is_single = only.type == "command" and not only.child_by_field_name("redirect")
    return reader.parsed


def syntax_tree(text: str) -> Node:
    return Parser(_BASH).parse(text.encode(errors="replace")).root_node


def _check_count(words: Sized) -> None:
    if len(words) > MAX_WORDS:
        raise TooComplex(f"it has a step of more than {MAX_WORDS:,} words")


class _Reader:
    """Walks a syntax tree in the order in which bash would run it."""

    def __init__(self, shell: ShellState) -> None:
        self.parsed = Parsed()
        self._steps = self.parsed.steps
        self._shell = shell
        self._upstream: Sequence[Step] = ()
        self._wrapper: Step | None = None
        self._scripts: list[str] = []
        self._depth = 0

    def read(self, text: str) -> Node:
        data = text.replace("\0", "").encode(errors="replace")
        if len(data) > MAX_BYTES:
            raise TooComplex(f"it is longer than {MAX_BYTES // 1024} KiB")
        root = Parser(_BASH).parse(data).root_node
        if not self._scripts and (root.has_error or _MISREAD.search(text)):
            self.parsed.is_understood = self.parsed.is_plain = False
        self._visit(root)
        return root

    def _visit(self, node: Node, redirects: Sequence[Node] = ()) -> None:
        kind = node.type
        if kind in _LEAVES:
            return
        with self._deeper():
            if kind == "command":
                self._command(node, [*node.children, *redirects])
            elif kind == "redirected_statement":
                body = node.child_by_field_name("body")
                own = [child for child in node.named_children if child != body]
                if body:
                    self._visit(body, [*own, *redirects])
                else:
                    self._command(node, own)
            elif kind == "list":
                self._list(node, redirects)
            elif kind == "pipeline":
                self._pipeline(node.named_children, redirects)
            else:
                if redirects:
                    self._command(node, redirects)
                self._compound(node)

    def _list(self, node: Node, redirects: Sequence[Node]) -> None:
        # A long chain is a deep tree. Its redirections belong to its last command.
        later: list[Node] = []
        while node.type == "list":
            node, *rest = node.named_children
            later += reversed(rest)
        *earlier, last = node, *reversed(later)
        for member in earlier:
            self._visit(member)
        self._visit(last, redirects)

    def _pipeline(self, members: list[Node], redirects: Sequence[Node]) -> None:
        if len(members) > MAX_DEPTH:
            raise TooComplex(f"it has a pipeline of more than {MAX_DEPTH} commands")
        start, outer = len(self._steps), self._upstream
        for member in members:
            # The grammar hangs all of `a && b > f` before a pipe, but only b is in the pipeline.
            is_chain = member.type == "redirected_statement" and member.children[0].type == "list"
            with nullcontext() if is_chain else self._subshell():
                self._visit(member, redirects if member == members[-1] else ())
            self._upstream = [*outer, *self._steps[start:]]
        self._upstream = outer

    def _compound(self, node: Node) -> None:
        kind = node.type
        if kind not in _PLAIN and not self._scripts and text_of(node) not in ("$HOME", "${HOME}"):
            self.parsed.is_plain = False
        if kind == "variable_assignment":
            if given := node.child_by_field_name("value"):
                self._visit(given)
            self._shell.assign(node)
        elif kind == "unset_command":
            self._children(node)
            self._shell.unset(node)
        elif kind == "for_statement":
            self._loop(node)
        elif kind == "ERROR":
            self._command(node, [c for c in node.children if c.is_named])
        elif kind in _REDIRECTS:
            self._command(node, [node])
        elif kind == "test_command":
            self._children(node)
            self._run(Step(["test", *text_of(node).split()[1:-1]], text_of(node), self._shell.cwd))
        elif kind in _SUBSHELLS:
            with self._subshell():
                self._children(node)
        else:
            if kind == "function_definition" and spawns_itself(node):
                self.parsed.fork_bomb = text_of(node)
            self._children(node)

    def _children(self, node: Node) -> None:
        for child in node.named_children:
            self._visit(child)

    def _loop(self, node: Node) -> None:
        given = node.children_by_field_name("value")
        for word in given:
            self._visit(word)
        items = [item for word in given for item in fields([word], self._shell.variables)]
        # A body is read once for each item, unless loops within it could multiply that.
        body = node.named_children[-1]
        is_few = 0 < len(items) <= MAX_ROUNDS and b"for " not in (body.text or b"")
        for item in items if is_few else [UNKNOWN]:
            self._shell.variables[text_of(node.named_children[0])] = loop_value(item)
            self._visit(body)

    def _command(self, node: Node, parts: Sequence[Node]) -> None:
        _check_count(parts)
        start = len(self._steps)
        step = Step([], text_of(node), self._shell.cwd)
        words: list[list[Node]] = []
        sequels: list[Node] = []
        for part in parts:
            if part.type in _REDIRECTS:
                self._redirect(part, step, words, sequels)
            elif part.type == "variable_assignment":
                with self._subshell():
                    self._visit(part)
                step.assigned.append(text_of(part))
            else:
                self._visit(part)
                add_word(words, part, node)
        step.words = [word for pieces in words for word in fields(pieces, self._shell.variables)]
        _check_count(step.words)
        step.upstream = [*self._upstream, *self._steps[start:]]
        if parts and parts[-1].end_byte > node.end_byte and node.type == "command":
            outside = [text_of(part) for part in parts if part.start_byte >= node.end_byte]
            step.source = " ".join([step.source, *outside])
        self._run(step)
        for sequel in sequels:
            outer, self._upstream = self._upstream, [step] if sequel.type == "pipeline" else ()
            self._visit(sequel)
            self._upstream = outer

    def _redirect(self, node: Node, step: Step, words: list[list[Node]], after: list[Node]) -> None:
        """Note a redirection. The grammar puts whatever follows on its line inside it."""
        operator, has_target = "", node.type == "heredoc_redirect"
        for index, child in enumerate(node.children):
            if child.type in _REDIRECTS:
                self._redirect(child, step, words, after)
            elif child.type == "pipeline" or node.field_name_for_child(index) == "right":
                after.append(child)
            elif child.type == "heredoc_body":
                step.input = self._here_document(node, child)
            elif not child.is_named:
                operator = child.type
                has_target = has_target or operator.endswith("-")
            elif child.type not in ("file_descriptor", "heredoc_start", "heredoc_end"):
                self._visit(child)
                if has_target:
                    add_word(words, child, node)
                elif operator == "<<<":
                    step.input = value(child, self._shell.variables)
                else:
                    targets = fields([child], self._shell.variables)
                    step.redirects += [Redirect(operator, target) for target in targets]
                has_target = True

    def _here_document(self, redirect: Node, body: Node) -> str:
        text = text_of(body)
        marker = next(text_of(c) for c in redirect.children if c.type == "heredoc_start")
        if not re.search(r"""['"\\]""", marker) and re.search("[$`]", text):
            self.parsed.is_plain = False
            self._children(body)
            # The grammar doesn't look for backquotes in a here-document.
            for quoted in re.findall(r"(?<!\\)`([^`]*)`", text):
                with self._subshell():
                    self.read(quoted)
        return text

    def _run(self, step: Step) -> None:
        if len(self._steps) >= MAX_STEPS:
            raise TooComplex(f"it has more than {MAX_STEPS:,} steps")
        while step.words and steps.ASSIGNMENT.match(step.words[0]):
            step.assigned.append(step.words.pop(0))
        step.wrapper = self._wrapper
        step.script = self._scripts[-1] if self._scripts else ""
        self._steps.append(step)
        self._shell.follow(step)
        if (text := steps.shell_text(step)) is not None:
            step.wrapped = [[text, *step.arguments] if step.program == "eval" else [text]]
            with self._inside(step):
                self.read(text)
        elif commands := steps.wrapped_commands(step):
            step.wrapped = commands
            with self._inside(step):
                for words in commands:
                    inner = Step([*words], step.source, self._shell.cwd)
                    inner.input, inner.upstream = step.input, step.upstream
                    self._run(inner)
        elif name := steps.script_file(step):
            self._script(step, name)

    def _script(self, step: Step, name: str) -> None:
        path = join(self._shell.cwd, name)
        if path is None or len(self._scripts) >= MAX_SCRIPT_LEVELS or name in self._scripts:
            return
        if text := read_script(path, needs_shebang=name == step.words[0]):
            self._scripts.append(name)
            try:
                with self._subshell():
                    self.read(text)
            except TooComplex:
                # A long script is ordinary. What was read of it counts, and leaves room for more.
                kept = MAX_STEPS // 2
                self._steps[kept:] = [step for step in self._steps[kept:] if not step.script]
            finally:
                self._scripts.pop()

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        if self._depth >= MAX_DEPTH:
            raise TooComplex(f"it is nested more than {MAX_DEPTH} levels deep")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        saved = self._shell.copy(), self._wrapper, self._upstream
        try:
            yield
        finally:
            self._shell, self._wrapper, self._upstream = saved

    @contextmanager
    def _inside(self, wrapper: Step) -> Iterator[None]:
        is_same_shell = wrapper.program in ("eval", "builtin", "command", "time")
        outer = self._wrapper
        with self._deeper(), nullcontext() if is_same_shell else self._subshell():
            self._wrapper, self._upstream = wrapper, wrapper.upstream
            self._shell.cwd = steps.folder_inside(wrapper)
            yield
        self._wrapper = outer
