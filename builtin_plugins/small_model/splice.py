"""Puts rewritten definitions into a file of any language, going by indentation and names."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher, get_close_matches
from typing import NamedTuple

MODIFIERS = (
    r"(?:(?:export|default|async|pub(?:\([\w ]+\))?|public|private|protected|static|final|abstract"
    r"|local|const|unsafe|pure|elemental|recursive|mutable|real|integer|logical)\s+)*"
)
CONTAINERS = "class|impl|module|trait|interface|namespace|object|program"
KEYWORDS = rf"{CONTAINERS}|def|function|fn|func|fun|sub|subroutine|struct|enum|macro"
NAMED = (
    rf"(?i){MODIFIERS}(?:{KEYWORDS})\*?(?:<[^>]*>)?\s+(?:\([^)]*\)\s*)?([\w.:!?]*[\w!?])",
    rf"{MODIFIERS}(?:let |var )?([\w.]+)\s*(?:<-|=)\s*"
    r"(?:async\s*)?(?:function\b|(?:\w+|\([^)]*\)[^=]*)\s*=>)",
    r"(?!(?:if|else|for|while|switch|return|catch|with|assert|elif|print|do|until|test|it)\b)"
    r"(?:[\w:<>\[\],*&]+[\s*&]+)*([\w:~]+)\s*\([^;\"']*\)[\w\s:<>\[\],|]*\{",
    r"(?:[\w:<>*&]+[\s*&]+)+(?<!return )(?<!assert )(?<!await )([\w:~]+)\([\w\s,*&\[\]]*[,)]?$",
)
"""A definition's first line, with its name: by keyword, by assignment, and as in C."""
ASSIGNED = rf"{MODIFIERS}(?:let |var |my |#define )?(\$?[\w.]+)\s*(?::[^=]+)?(?:=(?!=)|<-)"
IMPORT = (
    r"(?:import|from \S+ import|use|using|require|#include|library\(|(?:const|let) .*require\()"
)
PREAMBLE = r"(?:#(?!include|define)|//|/\*|\*|@|--|!|%|template\b)"
"""Comments and decorators, which belong to what follows them."""
CONTINUES = (
    r"[)\]}{]|(?i:end(?:if|do)?|fi|done|esac|else|elif|except|finally|contains)\b(?! *[=(])"
    r"|(?!try)\w+:$"
)
EXPORTS = r"module\.exports|exports\.|export |__all__"
ELISION = (
    r"(?im)^\s*(?:(?:#|//|/\*|--)\W*(?:\.\.\.|.*\b(?:rest of|unchanged|existing code))|\.\.\.$)"
)
SIMILAR = 0.6
PASSAGE_CHARACTERS = 1500


class Item(NamedTuple):
    """A statement with all that is indented under it."""

    start: int
    header: int
    end: int
    name: str
    is_definition: bool


def definitions(text: str) -> dict[str, str]:
    """Return each function's text by name. A class gives its methods."""
    lines = text.split("\n")
    found = (item for item in _all_items(lines, 0, len(lines)) if item.is_definition)
    leaves = (item for item in found if not _members(lines, item))
    return {item.name: "\n".join(lines[item.start : item.end]) for item in leaves}


def passages(text: str) -> dict[str, str]:
    """Cut a text that has no functions into runs of lines, each named by its first."""
    found: dict[str, str] = {}
    for part in re.findall(rf"(?s).{{1,{PASSAGE_CHARACTERS}}}(?:\n|\Z)|[^\n]+", text):
        found[f"{len(found) + 1}: {part.strip().partition(chr(10))[0][:60]}"] = part
    return found


def leaves_out(text: str, code: str) -> bool:
    return bool(set(re.findall(ELISION, code)) - set(re.findall(ELISION, text)))


def without(text: str, names: set[str], code: str) -> str:
    """Return the file less those of the named functions that the new code no longer has."""
    functions = definitions(text)
    for name in names & functions.keys() - definitions(code).keys():
        text = re.sub(rf"\n*{re.escape(functions[name])}", "", text, count=1).lstrip("\n")
    return text


def spliced(text: str, code: str, *, keeps_docs: bool = True) -> str | None:
    """Return the file with the code in its place, or None if the code leaves parts out."""
    if leaves_out(text, code):
        return None
    lines, new = text.split("\n"), code.rstrip().split("\n")
    whole = Item(0, -1, len(text.rstrip().split("\n")), "", is_definition=False)
    items = list(_items(new, 0, len(new)))
    own, trailing = list(_items(lines, 0, whole.end)), _trailing(new, items)
    if trailing and not _changes_the_end(lines, own, new, items):
        items = [item for item in items if item not in trailing]
    classes = [item for item in own if _members(lines, item)]
    is_method = [re.search(r"\((?:self|cls|&self|&mut self)\b", new[i.header]) for i in items]
    if len(classes) == 1 and all(is_method):
        whole = classes[0]
    return "\n".join(_merged(lines, whole, new, items, keeps_docs))


def _trailing(lines: list[str], items: list[Item]) -> list[Item]:
    """Return the statements after the last definition, but for exports."""
    last = max((n for n, item in enumerate(items) if item.is_definition), default=len(items))
    return [item for item in items[last + 1 :] if not re.match(EXPORTS, lines[item.header])]


def _changes_the_end(lines: list[str], own: list[Item], new: list[str], items: list[Item]) -> bool:
    """Whether the trailing statements are the file's own, changed. Most only show a use.

    They must follow the file's one by one, and be all that changed or follow new parameters.
    """
    old, defined = "\n".join(lines), [item for item in items if item.is_definition]
    is_same = all("\n".join(new[item.header : item.end]) in old for item in defined)
    commas = {item.name: lines[item.header].count(",") for item in own}
    has_new_parameters = any(
        new[item.header].count(",") != commas[item.name] for item in defined if item.name in commas
    )
    is_example = re.search(r"(?i)(#|//).*\b(example|usage|test)", "\n".join(new[defined[-1].end :]))
    ours, theirs = _trailing(lines, own), _trailing(new, items)
    if is_example or len(ours) != len(theirs) or not (is_same or has_new_parameters):
        return False
    return all(_counterpart(lines, [a], new, b) for a, b in zip(ours, theirs, strict=True))


def _merged(
    lines: list[str], scope: Item, new: list[str], items: list[Item], keeps_docs: bool
) -> list[str]:
    """Return `lines` with each of the items in place of its namesake in the scope."""
    own = list(_items(lines, scope.header + 1, scope.end))
    nested = list(_all_items(lines, scope.header + 1, scope.end))
    changes: list[tuple[int, int, list[str]]] = []
    waiting: list[Item] = []
    for item in items:
        free = [
            o for o in own + nested if not any(s < o.end and o.start < e for s, e, _ in changes)
        ]
        free = [old for old in free if item.is_definition or old in own]
        if old := _counterpart(lines, free, new, item):
            changes += _additions(lines, own, new, waiting, old)
            changes.append((old.start, old.end, _replacement(lines, old, new, item, keeps_docs)))
            waiting = []
        else:
            waiting.append(item)
    changes += _additions(lines, own, new, waiting, None)
    merged = list(lines)
    for start, end, replacement in sorted(changes, key=lambda change: change[:2])[::-1]:
        merged[start:end] = replacement
    return merged


def _counterpart(lines: list[str], free: list[Item], new: list[str], item: Item) -> Item | None:
    def likeness(old: Item) -> float:
        texts = (" ".join(lines[old.header : old.end]), " ".join(new[item.header : item.end]))
        ours, theirs = (re.findall(r"\w+|\S", text) for text in texts)
        return SequenceMatcher(None, ours, theirs).ratio()

    def opening(text: list[str], one: Item) -> list[str]:
        return re.findall(r"\w+", text[one.header])[:1]

    if item.name:
        namesakes = (old for old in free if old.name == item.name)
        same = (old for old in namesakes if _receiver(lines, old) == _receiver(new, item))
        return max(same, key=likeness, default=None)
    least = 1.0 if re.match(IMPORT, new[item.header].strip()) else SIMILAR
    alike = (old for old in free if not old.name and opening(lines, old) == opening(new, item))
    best = max(alike, key=likeness, default=None)
    is_like = best and (likeness(best) >= least or _extends_import(lines, best, new, item))
    return best if is_like else None


def _receiver(lines: list[str], item: Item) -> str:
    """Return what sets a method apart from its namesakes: Go's type, or Python's `self`."""
    text = " ".join(lines[item.header : item.end])
    found = re.match(r"func \((?:\w+ )?\*?(\w+)|\s*(?:async )?def \w+\(\s*(?:self|cls)\b", text)
    return (found[1] or "self") if found else ""


def _extends_import(lines: list[str], old: Item, new: list[str], item: Item) -> bool:
    """Whether a list of imports keeps all of an old one, but for a misspelt name."""
    before, after = " ".join(lines[old.header : old.end]), " ".join(new[item.header : item.end])
    if not (re.match(IMPORT, after.strip()) and re.search(r"\bfrom\b|\{|import \(", after)):
        return False
    had, has = set(re.findall(r"\w+", before)), set(re.findall(r"\w+", after))
    used = re.findall(r"\w+", " ".join(lines[: old.header] + lines[old.end :]))
    is_kept = all(w not in used and get_close_matches(w, has - had, 1, 0.75) for w in had - has)
    return is_kept and "as" not in has - had


def _replacement(
    lines: list[str], old: Item, new: list[str], item: Item, keeps_docs: bool
) -> list[str]:
    if (members := _members(new, item)) and _members(lines, old):
        return _merged(lines[: old.end], old, new, members, keeps_docs)[old.start :]
    body = _indented(new[item.header : item.end], _indent(lines[old.header]))
    # Documentation says what the code should do, so it is not the model's to drop or bend.
    kept = _docstring(lines[old.header : old.end])
    if kept and (keeps_docs or not _docstring(body)):
        colons = (n for n, line in enumerate(body, 1) if line.rstrip().endswith(":"))
        at = next(colons, None)
        if place := _docstring(body) or (at and slice(at, at)):
            body[place] = lines[old.header : old.end][kept]
    decorators = [line for line in new[item.start : item.header] if line.strip()[0] == "@"]
    above = lines[old.start : old.header]
    if decorators and not (keeps_docs and above):
        above = [line for line in above if line.strip()[0] != "@"]
        above += _indented(decorators, _indent(body[0]))
    return above + body


def _additions(
    lines: list[str], own: list[Item], new: list[str], items: list[Item], before: Item | None
) -> Iterator[tuple[int, int, list[str]]]:
    imports = [old for old in own if re.match(IMPORT, lines[old.header].strip())]
    closing = [old for old in own if re.match(r"if __name__|module\.exports", lines[old.header])]
    before = before or next(iter(closing), None)
    indent = _indent(lines[(before or own[-1]).header]) if own else ""
    for item in items:
        text = _indented(new[item.start : item.end], indent)
        gap = [""] * item.is_definition
        if re.match(IMPORT, new[item.header].strip()) and own:
            first = next((old for old in own if lines[old.header].strip()[0] not in "\"'"), own[0])
            at = imports[-1].end if imports else first.start + lines[first.start].startswith("#!")
            yield at, at, _indented(text, _indent(lines[first.header]))
        elif before:
            yield before.start, before.start, text + gap
        else:
            at = own[-1].end if own else 0
            yield at, at, gap + text


def _items(lines: list[str], start: int, end: int) -> Iterator[Item]:
    code = [n for n in _outside_strings(lines, start, end) if lines[n].strip()]
    statements = [n for n in code if not re.match(f"{PREAMBLE}|{CONTINUES}", lines[n].strip())]
    if not statements:
        return
    depth = min(len(_indent(lines[n])) for n in statements)
    headers = [n for n in statements if len(_indent(lines[n])) == depth]
    outer = [n for n in code if len(_indent(lines[n])) < depth and n > headers[-1]]
    starts = []
    for first in headers:
        while first > start and re.match(rf"\s{{0,{depth + 1}}}{PREAMBLE}", lines[first - 1]):
            first -= 1
        starts.append(first)
    for first, header, last in zip(starts, headers, [*starts[1:], min([*outer, end])], strict=True):
        while not lines[last - 1].strip() or re.match(rf"\s{{0,{depth}}}(#|//)", lines[last - 1]):
            if last - 1 == header:
                break
            last -= 1
        words = lines[header].strip()
        named = next(filter(None, (re.match(pattern, words) for pattern in NAMED)), None)
        assigned = named or re.match(ASSIGNED, words)
        yield Item(first, header, last, assigned[1] if assigned else "", bool(named))


def _all_items(lines: list[str], start: int, end: int) -> Iterator[Item]:
    for item in _items(lines, start, end):
        yield item
        if _members(lines, item):
            yield from _all_items(lines, item.header + 1, item.end)


def _members(lines: list[str], item: Item) -> list[Item]:
    if not re.match(rf"(?i)\s*{MODIFIERS}(?:{CONTAINERS})\b|.*= \{{$", lines[item.header]):
        return []
    members = list(_items(lines, item.header + 1, item.end))
    return members if any(member.is_definition for member in members) else []


def _outside_strings(lines: list[str], start: int, end: int) -> Iterator[int]:
    """Yield the lines that don't begin inside a string of several lines."""
    quote = ""
    for number in range(start, end):
        if not quote:
            yield number
        for mark in re.findall("\"\"\"|'''", lines[number]):
            quote = mark if not quote else "" if mark == quote else quote


def _docstring(lines: list[str]) -> slice | None:
    text = "\n".join(lines)
    found = re.match(r"(?s)(.*?:[ \t]*\n\s*)r?(\"\"\"|''').*?\2", text)
    if not found or re.search(r":[ \t]*\n\s*\S", found[1]):
        return None
    return slice(found[1].count("\n"), found[0].count("\n") + 1)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _indented(lines: list[str], indent: str) -> list[str]:
    own = _indent(lines[0]) if lines else ""
    if own == indent:
        return list(lines)
    return [indent + line.removeprefix(own) if line.strip() else "" for line in lines]
