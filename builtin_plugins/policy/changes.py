"""Which files a step changes, and how much damage that could do."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import Literal, NamedTuple

from clio_coder.builtin_plugins.common.fs import git_root
from clio_coder.builtin_plugins.policy import paths
from clio_coder.builtin_plugins.policy.context import CallContext, Concern, Findings, prefix, within
from clio_coder.builtin_plugins.policy.shell.steps import Step, join, operands, values_of
from clio_coder.builtin_plugins.policy.shell.words import UNKNOWN, Glob

Kind = Literal["write", "overwrite", "move", "delete", "sweep", "clean", "discard", "reset"]
# For each program that changes all its operands: how, and which of its options take a value.
_EVERY_OPERAND: dict[str, tuple[Kind, str]] = {
    "rm": ("delete", ""),
    "unlink": ("delete", ""),
    "rimraf": ("delete", ""),
    "trash": ("delete", ""),
    "shred": ("delete", "-n --iterations -s --size --random-source"),
    "truncate": ("overwrite", "-s --size -r --reference"),
    "rmdir": ("write", ""),
    "mkdir": ("write", "-m --mode"),
    "touch": ("write", "-d --date -r --reference -t"),
}
_OUTPUT_OPTIONS = {
    "curl": ("-o", "--output", "--output-dir"),
    "wget": ("-O", "--output-document", "-P", "--directory-prefix"),
    "sort": ("-o", "--output"),
    "unzip": ("-d",),
}
_INTO = ("-t", "--target-directory")
_COPIERS = {
    **dict.fromkeys(("cp", "mv", "ln"), "-t --target-directory -S --suffix"),
    "install": "-t --target-directory -S --suffix -m --mode -o --owner -g --group",
    "rsync": "-e -f --exclude --include --filter --exclude-from --files-from",
}
_CLONE_OPTIONS = (
    *("-b", "--branch", "-o", "--origin", "-c", "--config", "-j", "--jobs", "--depth", "--filter"),
    *("--template", "--reference", "--separate-git-dir", "--shallow-since", "--shallow-exclude"),
)
_FIND_SETTINGS = frozenset({"-depth", "-delete", "-xdev", "-print", "-print0", "-mindepth"})
_DISCARDS_ALL = re.compile(r"(reset|checkout|switch) (.* )?(--hard|-f|--force|--discard-changes) ")
_DISCARDS_NAMED = re.compile(
    r"checkout (?!(.* )?-[bB] )|restore ((.* )?(-W|--worktree) |(?!(.* )?(-S|--staged) ))"
)
_RECURSIVE = re.compile(r"(?<!\S)(--r|-(?!-)\S*[rR])")


class Change(NamedTuple):
    """What a step does to the path that one of its words names."""

    kind: Kind
    """A `sweep` deletes some of what lies below the word. A `clean` deletes the untracked files
    there, and a `discard` overwrites those with changes. A `reset` does that everywhere."""
    word: str
    names: tuple[str, ...] = ()
    """For a sweep: patterns that whatever it deletes will match."""
    is_redirection: bool = False
    """The shell opens such a file, so `git -C` has no bearing on where it is."""


def changes_of(step: Step) -> Iterator[Change]:
    for operator, target in step.redirects:
        if ">" in operator and not (operator == ">&" and (target.isdigit() or target == "-")):
            yield Change("write" if ">>" in operator else "overwrite", target, is_redirection=True)
    program, words = step.program, step.arguments
    if program in _EVERY_OPERAND:
        kind, valued = _EVERY_OPERAND[program]
        for word in operands(words, valued.split()):
            if kind == "delete" and word == UNKNOWN:
                yield from _deletes_of_listed(step)
            else:
                yield Change(kind, word)
    elif program in _COPIERS:
        yield from _copies(step)
    elif program in _OUTPUT_OPTIONS:
        outputs = values_of(words, _OUTPUT_OPTIONS[program])
        yield from (Change("overwrite", word) for word in outputs if word != "-")
    elif program == "find" and "-delete" in words:
        yield from _sweeps(step)
    elif program == "git":
        yield from _git_changes(step)
    else:
        yield from _edits(step)


def _edits(step: Step) -> Iterator[Change]:
    program, words = step.program, step.arguments
    if program == "tee":
        kind: Kind = "write" if {"-a", "--append"} & set(words) else "overwrite"
        yield from (Change(kind, word) for word in operands(words))
    elif program == "dd":
        yield from (Change("overwrite", word[3:]) for word in words if word.startswith("of="))
    elif program in ("chmod", "chown", "chgrp"):
        is_mode_dashed = any(re.fullmatch(r"-[rwx]+", word) for word in words)
        files = operands(words) if is_mode_dashed else operands(words)[1:]
        yield from (Change("write", word) for word in files)
    elif program in ("sed", "perl") and re.search(r"(?<!\S)(-[Enprs0l]*i|--in-place)", step.line):
        scripts = ("-e", "-f", "--expression", "--file")
        given = [word for word in operands(words, scripts) if word]
        files = given if values_of(words, scripts) else given[1:]
        yield from (Change("write", word) for word in files)
    elif program == "tar" and re.match(r"-?[a-zA-Z]*x|--extract", step.line):
        yield from (Change("write", word) for word in values_of(words, ("-C", "--directory")))


def _copies(step: Step) -> Iterator[Change]:
    sources = operands(step.arguments, _COPIERS[step.program].split())
    # To rsync, -t means to keep the times.
    folders = [] if step.program == "rsync" else values_of(step.arguments, _INTO)
    if not folders and len(sources) < 2:
        return
    target = folders[0] if folders else sources.pop()
    if step.program == "mv":
        yield from (Change("move", source) for source in sources)
    if step.program == "rsync" and "--delete" in step.line:
        yield Change("sweep", target, ("*",))
    if not os.path.isdir(join(step.cwd, target) or ""):
        yield Change("overwrite", target)
        return
    for source in sources:
        name = os.path.basename(source.rstrip("/"))
        yield Change("overwrite", type(source)(os.path.join(target, name)))


def _git_changes(step: Step) -> Iterator[Change]:
    verb, *words = step.arguments or [""]
    if verb == "rm" and "--cached" not in words:
        yield from (Change("delete", word) for word in operands(words) if word != ".")
    elif verb == "mv":
        yield from (Change("move", word) for word in operands(words)[:-1])
    elif verb == "clean" and not re.search(r" (-[a-zA-Z]*n|--dry)", step.line):
        kind: Kind = "sweep" if re.search(r" -[a-zA-Z]*[xX]", step.line) else "clean"
        yield from (Change(kind, word) for word in operands(words, ("-e", "--exclude")) or ["."])
    elif _DISCARDS_ALL.match(step.line):
        yield Change("reset", ".")
    elif _DISCARDS_NAMED.match(step.line):
        yield from (Change("discard", word) for word in operands(words, ("-s", "--source")))
    elif verb == "clone":
        yield from (Change("write", word) for word in operands(words, _CLONE_OPTIONS)[1:2])


def _deletes_of_listed(step: Step) -> Iterator[Change]:
    """For a delete that gets its paths from `find` or `ls`, by -exec, a pipe or a substitution."""
    if step.wrapper and step.wrapper.program == "find":
        yield from _sweeps(step.wrapper)
    elif finds := [producer for producer in step.upstream if producer.program == "find"]:
        yield from _sweeps(finds[-1], is_filtered=finds[-1] is not step.upstream[-1])
    elif lists := [producer for producer in step.upstream if producer.program == "ls"]:
        yield from (Change("sweep", word) for word in operands(lists[-1].arguments) or ["."])
    else:
        yield Change("delete", UNKNOWN)


def _sweeps(find: Step, *, is_filtered: bool = False) -> Iterator[Change]:
    words = list(dropwhile(lambda word: word in ("-H", "-L", "-P"), find.arguments))
    start = next((i for i, w in enumerate(words) if w.startswith(("-", "(", "!"))), len(words))
    tests = words[start : words.index("-exec") if "-exec" in words else None]
    names = tuple(values_of(tests, ("-name", "-iname")))
    alternatives = tests.count("-o") + tests.count("-or")
    if alternatives >= len(names) or re.search(r"(?<!\S)(!|-not) (\(|-i?name) |-prune ", find.line):
        names = ()
    narrowing = tests[2:] if tests[:2] == ["-type", "f"] else tests
    is_filtered |= any(word.startswith("-") and word not in _FIND_SETTINGS for word in narrowing)
    for root in words[:start] or ["."]:
        if "-empty" in tests and not alternatives and not {"!", "-not"} & set(tests):
            yield Change("write", root)
        else:
            yield Change("sweep", root, names) if is_filtered else Change("delete", root)


def uncommitted_below(path: str, *, untracked: bool) -> list[str]:
    """Return the untracked files at or below a resolved path, or else the modified ones."""
    top = git_root(Path(path if os.path.isdir(path) else os.path.dirname(path)))
    if top is None or not os.path.lexists(path):
        return []
    import pygit2
    from pygit2.enums import FileStatus

    try:
        statuses = pygit2.Repository(str(top)).status("all" if untracked else "no")
    except (pygit2.GitError, KeyError, OSError, ValueError):
        return []
    modified = FileStatus.INDEX_NEW | FileStatus.INDEX_MODIFIED | FileStatus.WT_MODIFIED
    wanted = FileStatus.WT_NEW if untracked else modified
    # A name that ends in a slash is a nested repository, which git leaves alone.
    names = (name for name, status in statuses.items() if status & wanted and name[-1] != "/")
    return [file for name in names if within(file := os.path.join(top, name), prefix(path))]


def check_changes(step: Step, context: CallContext, found: Findings) -> None:
    """Record what a step changes and removes, and block or flag what it may not."""
    for change in changes_of(step):
        folder = step.cwd if change.is_redirection else step.folder
        known = change.word.partition(UNKNOWN)[0]
        if known != change.word:
            # The folder in which the unknown name lies is still known.
            found.destructive |= change.kind != "write"
            change = Change("write", f"{known}_" if known.rpartition("/")[0] else "")
        if change.kind != "write" and not os.path.isdir(folder or ""):
            found.destructive = True
            found.deletes += _possible_workspace_deletes(change, context)
        path = join(folder, change.word)
        if path is None:
            found.destructive |= change.kind != "write"
        elif path.startswith(("/dev/tcp/", "/dev/udp/")):
            reason = f"{step.label} sends data to a server."
            found.concerns.append(Concern("network-write", reason, step))
        else:
            _check_change(change, path, step, context, found)


def _possible_workspace_deletes(change: Change, context: CallContext) -> list[str]:
    """After a `cd` that fails or that we can't follow, a delete may well hit the workspace."""
    if change.kind != "delete" or not (path := join(context.workspace, change.word)):
        return []
    path = context.entry(path)
    is_part = context.in_workspace(path) and path != context.workspace
    return [path] if is_part and os.path.lexists(path) else []


def _check_change(
    change: Change, path: str, step: Step, context: CallContext, found: Findings
) -> None:
    who, removes = step.label, change.kind in ("delete", "move")
    is_tree = removes and (step.program != "rm" or _RECURSIVE.search(step.line) is not None)
    targets = [path]
    if isinstance(change.word, Glob):
        folder, name = os.path.split(path.rstrip("/"))
        if removes and not name.strip("*") and not context.is_writable(context.real(folder)):
            paths.check_delete(context.real(folder), context, who, is_tree=is_tree)
        targets = paths.matches(path) or targets
    for target in targets:
        if step.program == "mkdir" and os.path.isdir(target):
            continue
        real = _changed_path(target, context, removes=removes)
        found.changes.append(real)
        if removes:
            is_folder = is_tree and not os.path.isfile(real)
            paths.check_delete(real, context, who, is_tree=is_folder)
        if concern := paths.check_write(real, context, who, step):
            found.concerns.append(concern)
        if context.in_workspace(real):
            _record_loss(change, real, context, who, found)


def _changed_path(path: str, context: CallContext, *, removes: bool) -> str:
    if paths.is_stream(path):
        return path
    return context.entry(path) if removes else context.real(path)


def _record_loss(
    change: Change, path: str, context: CallContext, who: str, found: Findings
) -> None:
    if change.kind == "sweep":
        matched = paths.named_below(path, change.names) if change.names else [path]
        for each in matched:
            if each == path:
                paths.check_project_delete(each, context, who)
            else:
                paths.check_delete(each, context, who, is_tree=True)
        found.deletes += matched
    elif change.kind == "clean":
        for each in uncommitted_below(path, untracked=True):
            paths.check_project_delete(each, context, who)
            found.deletes.append(each)
    elif change.kind in ("discard", "reset"):
        below = context.workspace if change.kind == "reset" else path
        found.deletes += uncommitted_below(below, untracked=False)
    elif change.kind == "delete" or (change.kind == "overwrite" and _has_content(path)):
        found.deletes.append(path)
    elif change.kind != "move":
        return
    found.destructive = True


def _has_content(path: str) -> bool:
    with suppress(OSError):
        return os.path.isfile(path) and os.path.getsize(path) > 0
    return False
