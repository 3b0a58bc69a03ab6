"""What may be done to a path, and which secret or closed paths a step names.

`who` is how a message names the tool or step.
"""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase, translate
from glob import has_magic, iglob
from itertools import chain, islice
from pathlib import Path

from clio_coder.builtin_plugins.common.fs import with_all_below
from clio_coder.builtin_plugins.common.secrets import FOLDER_NAMES, is_secret_file, is_secret_name
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER, matches_path_list
from clio_coder.builtin_plugins.policy.context import (
    Blocked,
    CallContext,
    Concern,
    depth,
    prefix,
    within,
)
from clio_coder.builtin_plugins.policy.shell.steps import Step, join, operands, values_of
from clio_coder.builtin_plugins.policy.shell.words import UNKNOWN, Glob

MAX_MATCHES = 5000
SYSTEM_TREES = (
    *("/bin/", "/boot/", "/dev/", "/etc/", "/lib/", "/lib32/", "/lib64/", "/libx32/", "/proc/"),
    *("/sbin/", "/sys/", "/usr/", "/var/", "/System/", "/Library/", "/private/etc/"),
)
_STREAM = re.compile(r"/dev/(null|zero|full|u?random|tty|std(in|out|err)|fd/.*|shm/.*)")
_DISK = re.compile(
    r"/dev/((sd|hd|vd|xvd)[a-z]|nvme\d|mmcblk\d|loop\d|md\d|dm-\d|r?disk|mapper/|k?mem$)"
)
_GIT_CONTROL = re.compile(r"/\.git(/(modules|worktrees)/.+)?(/(hooks(/.*)?|config(\.worktree)?))?$")
SECRET_IN_COMMAND = "secret_path_bash"
_LONGEST_PATH = 4096
_ONLY_TEXT = frozenset({"echo", "printf", "expr", "tr", "export", "pydoc"})
_SEARCH = (
    "-A --after-context -B --before-context -C --context -m --max-count -g --glob --iglob -t "
    "--type -T --type-not --include --exclude --exclude-dir --max-depth --sort"
)
# Programs whose first operand is a pattern or a script, with their other options that take a value.
_PATTERN_FIRST = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg", "ag", "git grep"), _SEARCH),
    **dict.fromkeys(("awk", "gawk"), "-F -v"),
    "sed": "",
}
_EXCLUDING = ("--exclude", "--exclude-dir", "--ignore")
_TEXT_OPTIONS = {
    "git": ("-m", "--message", "--grep", "-S", "-G", "-e"),
    "gh": ("-t", "--title", "-b", "--body", "-q", "--jq"),
    "find": ("-name", "-iname", "-path", "-ipath", "-regex", "-printf"),
    "pytest": ("-k", "--cov"),
    **dict.fromkeys(("perl", "ruby"), ("-e",)),
}
_FILE_NAME = re.compile(r"[\w.~+@/-]+")
_GLUED = re.compile(r"(?:^-[a-zA-Z]|[=:@])(?=[^=:@]+$)@?(.+)")
_QUOTED = re.compile(r"""(?<=['"])[\w.~/-]{3,200}(?=['"])""")
_INTERPRETERS = frozenset({"python", "node", "ruby", "perl", "php", "deno", "bun", "Rscript"})


def matches(pattern: str) -> list[str]:
    return list(islice(iglob(pattern), MAX_MATCHES))


def is_stream(path: str) -> bool:
    """Whether a path is such as /dev/null. The links of some lead to our own open files."""
    return _STREAM.fullmatch(path) is not None and ".." not in path


def _is_disk(path: str) -> bool:
    return path.startswith("/dev/") and bool(_DISK.match(path) or Path(path).is_block_device())


def is_secret(path: str, context: CallContext) -> bool:
    """Whether a tidy absolute path is a secret or lies in one."""
    parts = path.split("/")
    is_named = is_secret_file(path) or not FOLDER_NAMES.isdisjoint(parts)
    return is_named or within(path, context.user_folders.secrets)


def check_access(
    path: str, context: CallContext, rule: str, who: str, *, by_name: bool = True
) -> None:
    """Block any use of a secret, or of a path that the project has closed."""
    if within(path, context.user_folders.own_secrets):
        reason = f"{who} names {path}, which is private to clio-coder."
        raise Blocked("yolo-floor-clio-credentials", reason)
    if by_name and is_secret(path, context):
        reason = f"{who} names {context.shown(path)}, which holds secrets."
        raise Blocked(rule, f"{reason} Go on without it, or ask the user.")
    _check_lists([path], context, who, ("zeroAccessPaths",))


def check_write(
    path: str, context: CallContext, who: str, step: Step | None = None
) -> Concern | None:
    """Block a change of this resolved path, or say why it needs approval."""
    if is_stream(path):
        return None
    if _is_disk(path):
        raise Blocked("yolo-floor-block-device", f"{who} writes to the device {path}.")
    # Our worktrees and the tool cache are writable roots within our own folders.
    own = context.user_folders.own
    if within(path, own) and depth(path, own) >= depth(path, context.writable):
        reason = f"{who} changes {path}. Only the user changes clio-coder's settings and state."
        raise Blocked("clio-owned-state", reason)
    _check_lists([path], context, who, ("zeroAccessPaths", "readOnlyPaths", "noWritePaths"))
    is_inside = context.in_workspace(path)
    if is_inside and context.session.authority.read_only:
        reason = f"{who} changes {context.shown(path)}, but this run is read-only."
        raise Blocked("read-only-run", reason)
    if is_inside and PROJECT_FOLDER in path.removeprefix(context.workspace).split("/"):
        reason = (
            f"{who} changes {context.shown(path)}, which configures clio-coder for this project."
        )
        return Concern(
            "project-settings-confirm", reason, step, leaves_sandbox=True, decider="user"
        )
    if is_inside and _GIT_CONTROL.search(path):
        reason = f"{who} changes {context.shown(path)}, which decides what git runs."
        return Concern("git-control-file", reason, step, leaves_sandbox=True)
    if not context.is_writable(path):
        reason = f"{who} changes {path}, which is outside the writable roots."
        return Concern("outside-write", reason, step, leaves_sandbox=True)
    return None


def check_delete(path: str, context: CallContext, who: str, *, is_tree: bool) -> None:
    """Block the removal of an entry with all that it holds."""
    below = prefix(path)
    users_own = (*context.writable, prefix(context.home), "/var/tmp/", "/dev/shm/")
    is_system = within(path, SYSTEM_TREES) and not within(path, users_own)
    is_home = any(within(home, below) for home in context.spellings(context.home))
    if is_home or below in SYSTEM_TREES or (is_system and is_tree):
        raise Blocked("rm-home-or-root", f"{who} removes {path}, a home or system folder.")
    if any(own.startswith(below) for own in context.user_folders.own):
        reason = f"{who} removes {path}, which holds clio-coder's settings or state."
        raise Blocked("clio-owned-state", reason)
    if _removes_git_history(path, context):
        reason = f"{who} removes git's own data, which no snapshot holds."
        raise Blocked("delete-git-directory", reason)
    check_project_delete(path, context, who)


def check_project_delete(path: str, context: CallContext, who: str) -> None:
    """Block a delete that may reach anything that the project protects."""
    _check_lists(with_all_below(path), context, who, context.rules.paths)


def _removes_git_history(path: str, context: CallContext) -> bool:
    parts = path.split("/")
    roots = {context.workspace, context.real(str(context.session.project_root))}
    if ".git" in parts and (
        within(path, tuple(map(prefix, roots))) or not context.is_writable(path)
    ):
        inner = parts[parts.index(".git") + 1 :]
        is_history = not inner or inner[0] in ("objects", "refs", "HEAD", "packed-refs", "modules")
        return is_history and not path.endswith(".lock")
    return any(within(root, prefix(path)) and os.path.lexists(f"{root}/.git") for root in roots)


def named_below(root: str, names: tuple[str, ...]) -> list[str]:
    """Return what `find root -name …` can reach, or the root itself if that is very much."""
    found: list[str] = []
    fits = re.compile("|".join(translate(name) for name in names), re.IGNORECASE).match
    for folder, folders, files in os.walk(root):
        hits = set(filter(fits, folders + files))
        found += (os.path.join(folder, name) for name in sorted(hits))
        folders[:] = [name for name in folders if name not in hits and name != ".git"]
        if len(found) > MAX_MATCHES:
            return [root]
    return found


def fixed_part(pattern: str) -> str:
    """Return the folder above a pattern's first wildcard."""
    while has_magic(pattern):
        pattern = os.path.dirname(pattern)
    return pattern


def _check_lists(
    found: Iterable[str], context: CallContext, who: str, names: Iterable[str]
) -> None:
    rules = context.rules
    lists = {name: rules.listed(name, context.session) for name in names if name in rules.paths}
    if not lists:
        return
    for path in found:
        for name, listed in lists.items():
            # What doesn't exist yet may become a folder.
            if matches_path_list(path, listed, is_folder=not os.path.isfile(path)):
                reason = (
                    f"{who} touches {context.shown(path)}, which {rules.file} lists under {name}."
                )
                raise Blocked(f"path-policy:{name}", reason)


def check_mentions(step: Step, context: CallContext, *, is_masked: bool) -> Iterator[Concern]:
    """Block a step that names a secret or closed path. `is_masked`: the sandbox hides them too."""
    for word in _possible_paths(step):
        path = join(step.folder or "/", word.replace(UNKNOWN, "_")) or "/"
        if isinstance(word, Glob):
            yield from _check_pattern(step, path, context, is_masked=is_masked)
        elif len(path) < _LONGEST_PATH:
            _check_name(step, word, path, context, is_masked=is_masked)
    if not is_masked and step.program in _INTERPRETERS:
        _check_quoted_names(step, context)


def _check_name(step: Step, word: str, path: str, context: CallContext, *, is_masked: bool) -> None:
    exists = os.path.lexists(path)
    is_name = exists or _FILE_NAME.fullmatch(word.replace(UNKNOWN, "_")) is not None
    for spelling in context.spellings(path) if exists else [os.path.normpath(path)]:
        check_access(spelling, context, SECRET_IN_COMMAND, step.label, by_name=is_name)
        if not is_masked and step.program not in ("ls", "cd"):
            _check_store_folder(spelling, context, step.label)


def _check_quoted_names(step: Step, context: CallContext) -> None:
    """Inline code names a file in quotes."""
    for name in set(_QUOTED.findall(" ".join(step.texts))):
        path = join(step.cwd, os.path.expanduser(name))
        if path and os.path.lexists(path):
            for spelling in context.spellings(path):
                check_access(spelling, context, SECRET_IN_COMMAND, step.label)


def _check_store_folder(path: str, context: CallContext, who: str) -> None:
    """Reading the folder of our credential store reads the store."""
    for secret in context.user_folders.own_secrets:
        if prefix(os.path.dirname(secret[:-1])) == prefix(path):
            check_access(secret[:-1], context, SECRET_IN_COMMAND, who)


def _check_pattern(
    step: Step, pattern: str, context: CallContext, *, is_masked: bool
) -> Iterator[Concern]:
    folder, name = os.path.split(os.path.normpath(pattern))
    # A pattern that is aimed at secrets names them. One that may happen upon them does not.
    is_aimed = re.match(r"\.\w", name) and fnmatchcase(".env", name)
    bare = ".env" if is_aimed else re.sub(r"[*?]", "", name) or "_"
    check_access(os.path.join(folder, bare), context, SECRET_IN_COMMAND, step.label)
    for match in matches(pattern) if is_secret_name(bare) else ():
        check_access(match, context, SECRET_IN_COMMAND, step.label)
    if is_masked and not context.rules.paths:
        return
    for spelling in chain.from_iterable(map(context.spellings, matches(pattern))):
        check_access(spelling, context, SECRET_IN_COMMAND, step.label, by_name=False)
        if not is_masked and is_secret(spelling, context):
            secret = f"{spelling}, a secret that nothing hides here"
            reason = f"A wildcard in {step.label} takes in {secret}."
            yield Concern("secret-in-reach", reason, step)
            return


def _possible_paths(step: Step) -> Iterator[str]:
    yield from (redirect.target for redirect in step.redirects if not redirect.target.isdigit())
    if step.program in _ONLY_TEXT or step.words[:2] == ["go", "doc"]:
        return
    words = _own_words(step)
    for text in _texts(step):
        if text in words:
            words.remove(text)
        elif glued_on := next((word for word in words if word.endswith(text)), None):
            words.remove(glued_on)
    for word in (*words, *step.assigned):
        if "://" in word and not word.startswith("file://"):
            continue
        if not word.startswith("-") and word not in step.assigned:
            yield word
        # As in --env-file=.env, -d@.env, HEAD:.env and KEY=~/.ssh/id_rsa.
        if glued := _GLUED.search(word):
            yield os.path.expanduser(glued[1])


def _own_words(step: Step) -> list[str]:
    """Leave out the program's bare name, and what belongs to the command that it wraps."""
    words = step.words if step.words and "/" in step.words[0] else step.words[1:]
    inner = {word for command in step.wrapped for word in command}
    return [word for word in words if word not in inner]


def _texts(step: Step) -> list[str]:
    program, words = step.program, step.arguments
    texts = values_of(words, (*_EXCLUDING, *_TEXT_OPTIONS.get(program, ())))
    if program == "git" and words[:1] == ["grep"]:
        program, words = "git grep", words[1:]
    if program in ("jq", "yq") and not values_of(words, ("-f", "--from-file")):
        texts += _filter_of(words)
    if program in _PATTERN_FIRST:
        valued = _PATTERN_FIRST[program].split()
        given = values_of(words, ("-e", "--regexp"))
        is_from_file = values_of(words, ("-f", "--file")) or "--files" in words
        texts += given or ([] if is_from_file else operands(words, valued)[:1])
        texts += [glob for glob in values_of(words, ("-g", "--glob")) if glob.startswith("!")]
    return list(dict.fromkeys(texts))


def _filter_of(words: list[str]) -> list[str]:
    """Return the filter among the arguments of `jq` or `yq`, such as `.spec.env`."""
    named = [i for i, word in enumerate(words) if word in ("--arg", "--argjson")]
    rest = [word for i, word in enumerate(words) if i - 1 not in named and i - 2 not in named]
    return [word for word in operands(rest, ("-o", "--indent")) if word not in ("e", "eval")][:1]
