"""Commands that may run unasked where there is no sandbox.

Where a program has an option that writes or runs something, its safe options are listed.
"""

from clio_coder.builtin_plugins.policy.catalog.rule import Rule, Rules, flag, lacks

_OPERAND = r"(?:[^-\s]\S*|--?)"


def _only(options: str) -> str:
    return rf"(?:(?:{options}|{_OPERAND}) )*$"


INSPECTS = Rules(
    Rule(
        "inspection", "only looks",
        "cat head tail wc ls stat du df pwd echo true false basename dirname realpath readlink "
        "cut tr nl tac rev comm cmp diff od seq sleep which uname whoami id nproc md5sum "
        "sha1sum sha256sum cd grep egrep fgrep",
        lacks(r"--files0\S*|--(from|to)-file\S*"),
        ("ls -la src", "grep -rn a ."), ("awk 1 a", "wc --files0-from=a"),
    ),
    Rule(
        "inspection", "only looks",
        "rg",
        _only(
            r"-[nilcwvFSuNoHe]+|-[ABCmtTg]\S*|--(files\S*|hidden|count|json|no-\S+|line-number"
            r"|(glob|type|color|max-count|context)(=\S+)?|ignore-case|fixed-strings)"
        ),
        ("rg -n -g '*.py' a",), ("rg --pre sh a", "rg -z a"),
    ),
    Rule(
        "inspection", "only looks",
        "find", lacks(r"-(exec\S*|ok\S*|delete|fprint\S*|fls|files0-from)"),
        ("find . -name a",), ("find . -delete", "find . -fprint a"),
    ),
    Rule(
        "inspection", "only looks",
        "sort", _only(r"-[nrufhVb]+|-[kt]\S*"),
        ("sort -rn a",), ("sort -o a b", "sort --comp=sh"),
    ),
    Rule(
        "inspection", "only looks",
        "uniq date", r"(-[cdui]+ |\+\S+ )*$",
        ("uniq -c", "date +%F"), ("uniq a b", "date -s x"),
    ),
    Rule(
        "inspection", "only looks",
        "sed", rf"-n (\d+|\$)(,(\d+|\$))?p ({_OPERAND} )*$",
        ("sed -n 1,5p a",), ("sed -n '1e id' a", "sed -n 1p -i a"),
    ),
    Rule(
        "inspection", "only looks",
        "printf test", r"(?!-v )(?:[^-]|-[defs] \S+ $)" + lacks("-v"),
        ("printf '%s' a", "test -f a"), ("printf -v PATH x", "test ! -v a"),
    ),
    Rule(
        "inspection", "only looks",
        "git",
        r"(status|diff|log|show|blame|grep|ls-files|ls-tree|rev-parse|rev-list|describe|shortlog"
        r"|merge-base|stash list) "
        + lacks(r"--(ou|op|ext|textc|show-sig|no-index|help)\S*|" + flag("O") + r"\S*")
        + r"|(branch|remote|tag) ((-[avr]+|--list|--show-current) )*$",
        ("git log --oneline -5", "git branch -a"),
        ("git diff --output=a", "git grep -Osh a", "git branch x", "git commit"),
    ),
)  # fmt: skip

EDITS = Rules(
    Rule(
        "workspace-edit", "changes only the files that it names",
        "rm rmdir mkdir touch mv cp tee", _only("-[rRfpva]+"),
        ("rm -rf build", "mkdir -p a/b"), ("cp -s a b", "ln -s a b"),
    ),
)  # fmt: skip

TESTS = Rules(
    Rule(
        "test-runner", "runs the project's tests",
        "pytest unittest", _only(r"-[qvxslkm]+|-r\w+|--(lf|ff|co|no-header|(tb|maxfail)=\w+)"),
        ("pytest -q tests", "python -m unittest"), ("pytest -p evil", "pytest --basetemp=a"),
    ),
    Rule(
        "test-runner", "runs the project's tests",
        "npm pnpm yarn cargo go make", "(run )?(test|check) " + _only("-[vq]"),
        ("npm test", "go test -v ./..."), ("go test -exec sh", "make install"),
        lambda step, _: step.program != "make" or len(step.arguments) == 1,
    ),
)  # fmt: skip

PASSES_THROUGH = Rules(
    Rule(
        "wrapper", "only runs the command inside it",
        "timeout time nice env command", "[^-]",
        ("timeout 5 ls",), ("time -o a ls", "env -C / ls"),
    ),
    Rule(
        "wrapper", "only runs the command inside it",
        "python sh bash", r"-m (pytest|unittest) |-c \S+ $",
        ("python3 -m pytest", "bash -c 'ls -l'"), ("python -m ls", "bash -lc ls"),
    ),
)  # fmt: skip
