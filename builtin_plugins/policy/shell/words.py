"""Turns words of the syntax tree into the arguments that bash would make of them.

While a word is built, the special characters of its quoted parts are swapped for private ones, so
that braces, splitting and wildcards act only on what was left bare.
"""

import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from tree_sitter import Node

UNKNOWN = "\ue0ff"
"""Stands in a word for whatever only running the command would tell."""
MAX_FIELDS = 64

_SPECIAL = "{},*?[]~ \t\n"
_MASKED = "".join(chr(0xE000 + index) for index in range(len(_SPECIAL)))
_MASK, _UNMASK = str.maketrans(_SPECIAL, _MASKED), str.maketrans(_MASKED, _SPECIAL)
_UNMASK_AS_PATTERN = str.maketrans(dict(zip(_MASKED, map(glob.escape, _SPECIAL), strict=True)))
# A loop's variable stands for each match of a pattern, so its wildcards outlast any quotes.
_LIVE = "\ue0f0\ue0f1\ue0f2\ue0f3"
_KEEP_LIVE, _REVIVE = str.maketrans("*?[]", _LIVE), str.maketrans(_LIVE, "*?[]")
_NEEDS_WORK = re.compile(r"[\\{*?\[~\s]")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-?].*)?\}")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPE_IN_QUOTES = re.compile(r'\\\n|\\([$`"\\])')
_COMPUTED = frozenset(
    {"command_substitution", "process_substitution", "arithmetic_expansion", "brace_expression"}
)
MAX_BYTES = 256 * 1024
_SHEBANG = re.compile(rb"#![^\n]*\b(?:ba|z|da|k|a)?sh\b")


class Glob(str):
    """A word that bash will match against file names."""


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def fields(parts: list[Node], variables: Mapping[str, str]) -> list[str]:
    """Return the arguments that come of one word, which the grammar may have cut into parts."""
    first = parts[0]
    if len(parts) == 1 and first.type == "word" and not _NEEDS_WORK.search(word := text_of(first)):
        return [word]
    masked = "".join(_masked(part, variables) for part in parts)
    choices = _expand_braces(masked)
    return [_finish(field, variables) for choice in choices for field in choice.split() or [""]]


def value(node: Node, variables: Mapping[str, str]) -> str:
    """Return a word as an assignment takes it: whole, and with no wildcards."""
    return _expand_tilde(_masked(node, variables), variables).translate(_UNMASK)


def loop_value(item: str) -> str:
    """Return what a loop's variable holds for one word of its list."""
    return item.translate(_KEEP_LIVE).translate(_MASK) if isinstance(item, Glob) else item


def _masked(node: Node, variables: Mapping[str, str]) -> str:
    kind = node.type
    if kind in ("concatenation", "command_name", "translated_string"):
        return "".join(_masked(child, variables) for child in node.children)
    if kind == "string":
        return _double_quoted(node, variables).translate(_MASK)
    if kind == "raw_string":
        return text_of(node)[1:-1].translate(_MASK)
    if kind == "ansi_c_string":
        return _ansi_c(node).translate(_MASK)
    if kind in ("simple_expansion", "expansion"):
        found = _VARIABLE.fullmatch(text_of(node).strip())
        return variables.get(found[1] or found[2], UNKNOWN) if found else UNKNOWN
    if kind in _COMPUTED:
        return variables.get("PWD", UNKNOWN) if text_of(node) in ("$(pwd)", "`pwd`") else UNKNOWN
    return _ESCAPE.sub(lambda found: found[1].strip("\n").translate(_MASK), text_of(node))


def _double_quoted(node: Node, variables: Mapping[str, str]) -> str:
    # The grammar leaves line breaks out of a string's children, so the gaps are read too.
    source, start, pieces = node.text or b"", 1, []
    for child in node.named_children:
        if child.type != "string_content":
            spelling = child.text or b""
            indent = len(spelling) - len(spelling.lstrip())
            pieces.append(_unescaped(source[start : child.start_byte - node.start_byte + indent]))
            pieces.append(_masked(child, variables))
            start = child.end_byte - node.start_byte
    return "".join(pieces) + _unescaped(source[start:-1])


def _unescaped(quoted: bytes) -> str:
    return _ESCAPE_IN_QUOTES.sub(r"\1", quoted.decode(errors="replace"))


def _ansi_c(node: Node) -> str:
    body = (node.text or b"")[2:-1]
    if re.search(rb"\\[^abfnrtvx0-7\\'\"]|\\x(?![0-9a-fA-F]{2})|\\[4-7][0-7]{2}", body):
        return UNKNOWN
    text = body.decode("unicode_escape").encode("latin-1").decode(errors="replace")
    return text.partition("\0")[0]


def _expand_braces(masked: str) -> list[str]:
    done: list[str] = []
    waiting = [masked]
    while waiting:
        if len(done) + len(waiting) > MAX_FIELDS:
            return [*done, UNKNOWN]
        word = waiting.pop()
        if "," in word and (found := _BRACES.search(word)):
            head, tail = word[: found.start()], word[found.end() :]
            waiting += [head + choice + tail for choice in reversed(found[1].split(","))]
        else:
            done.append(word)
    return done


def _expand_tilde(masked: str, variables: Mapping[str, str]) -> str:
    if not masked.startswith("~"):
        return masked
    user, slash, rest = masked.partition("/")
    known = {"~": "HOME", "~+": "PWD", "~-": "OLDPWD"}
    folder = variables.get(known[user], UNKNOWN) if user in known else os.path.expanduser(user)
    return folder.translate(_MASK) + slash + rest


def _finish(masked: str, variables: Mapping[str, str]) -> str:
    masked = _expand_tilde(masked, variables).translate(_REVIVE)
    has_class = 0 <= masked.find("[") < masked.rfind("]") - 1
    if has_class or "*" in masked or "?" in masked:
        return Glob(masked.translate(_UNMASK_AS_PATTERN))
    return masked.translate(_UNMASK)


def add_word(words: list[list[Node]], part: Node, parent: Node) -> None:
    """Start a word, or go on with one that the grammar cut, as it does at an escaped line break."""
    if part.type in ("comment", "command", "list", "pipeline", "redirected_statement"):
        return
    if words and (end := words[-1][-1].end_byte - parent.start_byte) >= 0:
        size = part.start_byte - parent.start_byte - end
        if size == 0 or (size == 2 and (parent.text or b"")[end : end + 2] == b"\\\n"):
            words[-1].append(part)
            return
    words.append([part])


def spawns_itself(function: Node) -> bool:
    name, body = (text_of(function.named_children[index]) for index in (0, -1))
    call = rf"(?<![^\s{{(;|&]){re.escape(name)}\s*"
    return re.search(rf"{call}(?:\|\s*|&\s*){re.escape(name)}(?![\w-])", body) is not None


def read_script(path: str, *, needs_shebang: bool) -> str:
    # Opening anything but a regular file, such as a named pipe, could wait for ever.
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                head = file.read(256)
                is_other = b"\0" in head or (head.startswith(b"#!") and not _SHEBANG.match(head))
                if not (needs_shebang and is_other):
                    return (head + file.read(MAX_BYTES - 256)).decode(errors="ignore")
    return ""
