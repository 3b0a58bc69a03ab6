"""What the user and the model are told, the same in the terminal and on the command line."""

import stat
import time
from collections import Counter
from collections.abc import Sequence

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.rewind.plan import Plan, Step, worth_listing
from clio_coder.builtin_plugins.rewind.records import Snapshot, shown
from clio_coder.builtin_plugins.rewind.restore import Restored
from clio_coder.builtin_plugins.rewind.undo.coverage import split_git_path
from clio_coder.schemas.errors import UsageError

NO_DIFFERENCE = "The workspace already matches this snapshot. Nothing would change."
UNTOUCHED = "Other people's changes stay, and the index, HEAD and branches don't move."
NONE_YET = "There are no snapshots yet. One is taken before each turn's first change."
MAX_LISTED = 200
MAX_NAMED = 10
BACKWARD = ("bring back", "revert", "delete")
FORWARD = ("deleted", "changed", "added")


def read_number(text: str) -> int:
    digits = text.strip().removeprefix("#")
    if not digits.isdecimal() or len(digits) > 9:
        raise UsageError(f"{text[:40]!r} is not a snapshot's number, such as 3.")
    return int(digits)


def when(snapshot: Snapshot) -> str:
    moment = time.localtime(snapshot.time)
    is_today = moment[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if is_today else "%b %d %H:%M", moment)


def occasion(snapshot: Snapshot) -> str:
    return ": ".join(filter(None, (snapshot.occasion.reason, snapshot.occasion.call)))


def title(snapshot: Snapshot) -> str:
    """The call comes before the reason, which a narrow screen can better do without."""
    call, reason = snapshot.occasion.call, snapshot.occasion.reason
    return f"#{snapshot.number}  {when(snapshot)}  " + (f"{call} ({reason})" if call else reason)


def difference(files: int) -> str:
    differ = f"{counted(files, 'file')} {'differs' if files == 1 else 'differ'}"
    return differ if files else "no difference"


def named(items: Sequence[str], total: int | None = None, limit: int = MAX_NAMED) -> str:
    more = (total or len(items)) - len(items[:limit])
    return ", ".join(items[:limit]) + (f" and {more:,} more" if more else "")


def gaps(snapshot: Snapshot) -> str:
    paths = named([f"{gap.path} ({gap.why})" for gap in snapshot.gaps], snapshot.gap_count)
    return f"Snapshot #{snapshot.number} leaves out {paths}."


def _name(plan: Plan, path: bytes) -> str:
    return shown(path).removeprefix(f"{plan.snapshot.workspace}/")


def _names(plan: Plan, steps: list[Step], limit: int = MAX_NAMED) -> str:
    return named([_name(plan, step.path) for step in worth_listing(steps)], limit=limit)


def rows(plan: Plan, verbs: tuple[str, str, str]) -> list[tuple[str, str]]:
    """Return (verb, path) for each step, with `verbs` for what comes, alters and goes."""
    listed = worth_listing(plan.steps)
    in_git = Counter(git[0] for step in listed if (git := split_git_path(step.path)))
    table = [("repair", f"{_name(plan, git)}/ ({counted(n, 'file')})") for git, n in in_git.items()]
    listed = [step for step in listed if not split_git_path(step.path)]
    for step in listed[:MAX_LISTED]:
        now, wanted = step.now, step.wanted
        name = _name(plan, step.path) + ("/" if step.is_folder else "")
        if now and wanted and now.mode != wanted.mode:
            modes = [stat.filemode(now.mode), stat.filemode(wanted.mode)]
            name += f" ({' to '.join(reversed(modes) if verbs == FORWARD else modes)})"
        table.append((verbs[1] if now and wanted else verbs[0] if wanted else verbs[2], name))
    if len(listed) > MAX_LISTED:
        table.append(("", f"and {len(listed) - MAX_LISTED:,} more"))
    return table


def cautions(plan: Plan, unkept: list[Step], hints: tuple[str, str]) -> list[str]:
    """Say what a restore does not put back, with `hints` for how to ask for more."""
    overwritten = [step for step in plan.ignored if step.wanted]
    new = [step for step in plan.ignored if not step.wanted]
    spared = named([f"{_name(plan, path)} ({why})" for path, why in sorted(plan.spared.items())])
    lines = (
        (
            overwritten,
            f"Ignored and overwritten: {_names(plan, overwritten)}. {hints[0]} puts them back.",
        ),
        (new, f"Ignored and new: {_names(plan, new)}. {hints[0]} deletes them."),
        (
            plan.conflicts,
            f"Conflict, since someone else changed them too: {_names(plan, plan.conflicts)}. "
            f"They stay. {hints[1]} puts them back.",
        ),
        (spared, f"Left as is: {spared}."),
        (unkept, f"Deleted for good, since the disk is nearly full: {_names(plan, unkept)}."),
    )
    in_git = (git[1] for step in plan.steps if (git := split_git_path(step.path)))
    is_repaired = any(name.startswith((b"HEAD", b"refs/", b"packed-refs")) for name in in_git)
    return [line for applies, line in lines if applies] + ([] if is_repaired else plan.moved)


def outcome(restored: Restored, undo_with: str, hints: tuple[str, str]) -> str:
    plan, undo, unkept = restored
    done = nothing_to_do(plan)
    if undo:
        files = counted(len(worth_listing(plan.steps)), "file")
        done = (
            f"Rewound {files} to #{plan.snapshot.number}. To undo that: {undo_with} {undo.number}"
        )
    return "\n".join([done, *cautions(plan, unkept, hints)])


def nothing_to_do(plan: Plan) -> str:
    differs = plan.spared or plan.conflicts or any(step.wanted for step in plan.ignored)
    return "Nothing would change unless you ask for more." if differs else NO_DIFFERENCE


def for_the_model(plan: Plan) -> str:
    files = [step for step in plan.steps if b"/.git/" not in step.path + b"/"]
    groups = {
        "Put back": [step for step in files if step.wanted],
        "Removed": [step for step in files if not step.wanted],
    }
    lists = [f"{verb}: {_names(plan, steps, limit=50)}." for verb, steps in groups.items() if steps]
    return (
        f"The user rewound the workspace to snapshot #{plan.snapshot.number}, taken "
        f"{occasion(plan.snapshot)}. {' '.join(lists)} Git's index, HEAD and branches did not "
        "move. Read files again before relying on what you saw of them."
    )
