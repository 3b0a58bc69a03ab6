"""What the user and the model are told, the same in the terminal and on the command line."""

import stat
import time
from collections.abc import Mapping, Sequence

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.rewind.compare import Change, worth_listing
from clio_coder.builtin_plugins.rewind.history import Taken
from clio_coder.builtin_plugins.rewind.records import Snapshot, shown
from clio_coder.builtin_plugins.rewind.restore import Plan, Restored
from clio_coder.schemas.errors import UsageError

NO_DIFFERENCE = "The workspace already matches this snapshot. Nothing would change."
UNTOUCHED = "Ignored files, the index, HEAD and branches are never touched."
NONE_YET = "There are no snapshots yet. One is taken before each turn's first change."
MOST_LISTED = 200
MOST_NAMED = 10
BACKWARD = ("bring back", "revert", "delete")
FORWARD = ("added", "changed", "deleted")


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


def difference(snapshot: Snapshot, files: int) -> str:
    differ = f"{counted(files, 'file')} {'differs' if files == 1 else 'differ'}"
    rescued = f", {snapshot.rescued:,} rescued" if snapshot.rescued else ""
    return (differ if files else "no difference") + rescued


def _named(items: Sequence[str], total: int | None = None, most: int = MOST_NAMED) -> str:
    more = (total or len(items)) - len(items[:most])
    return ", ".join(items[:most]) + (f" and {more:,} more" if more else "")


def with_reasons(paths: Mapping[bytes, str]) -> str:
    return _named([f"{shown(path)} ({why})" for path, why in sorted(paths.items())])


def gaps(snapshot: Snapshot) -> str:
    named = _named([f"{gap.path} ({gap.why})" for gap in snapshot.gaps], snapshot.gap_count)
    return f"Snapshot #{snapshot.number} leaves out {named}. A rewind leaves those as they are."


def danger(taken: Taken, knows_targets: bool) -> str | None:
    """Say what a destructive step would lose in spite of its snapshot."""
    if taken.lost:
        return f"No snapshot can undo this for {with_reasons(taken.lost)}."
    if taken.is_partial and not knows_targets:
        return f"This may destroy files that have no copy. {gaps(taken.snapshot)}"
    return None


def rows(changes: Sequence[Change], verbs: tuple[str, str, str]) -> list[tuple[str, str]]:
    """Return (verb, path) for each change, with `verbs` for what comes, alters and goes."""
    listed = worth_listing(changes)
    table = []
    for change in listed[:MOST_LISTED]:
        path, old, new = change
        name = shown(path) + "/" * change.is_folder
        if old and new and old.mode != new.mode:
            name += f" ({stat.filemode(old.mode)} to {stat.filemode(new.mode)})"
        table.append((verbs[1] if old and new else verbs[0] if new else verbs[2], name))
    if len(listed) > MOST_LISTED:
        table.append(("", f"and {len(listed) - MOST_LISTED:,} more"))
    return table


def rescued(paths: Sequence[bytes]) -> str:
    return f"{counted(len(paths), 'rescued file')}: {_named([shown(path) for path in paths])}"


def cautions(plan: Plan) -> list[str]:
    """Say what a restore does not put back."""
    lines = [gaps(plan.snapshot)] if plan.snapshot.gaps else []
    if plan.spared:
        lines.append(f"Left as is, for lack of a copy: {with_reasons(plan.spared)}.")
    return lines + plan.moved


def outcome(restored: Restored, undo_with: str) -> str:
    plan, undo = restored.plan, restored.undo
    if undo is None:
        return "\n".join([nothing_to_do(plan), *cautions(plan)])
    files = counted(len(worth_listing(plan.changes)) + len(plan.rescued), "file")
    done = f"Rewound {files} to #{plan.snapshot.number}. To undo that: {undo_with} {undo.number}"
    return "\n".join([done, *cautions(plan)])


def nothing_to_do(plan: Plan) -> str:
    return "Nothing that can be put back differs." if plan.spared else NO_DIFFERENCE


def for_the_model(plan: Plan) -> str:
    listed = worth_listing(plan.changes)
    groups = {
        "Put back": [change.path for change in listed if change.new] + plan.rescued,
        "Removed": [change.path for change in listed if not change.new],
    }
    lists = [
        f"{verb}: {_named([shown(path) for path in paths], most=50)}."
        for verb, paths in groups.items()
        if paths
    ]
    return (
        f"The user rewound the workspace to snapshot #{plan.snapshot.number}, taken "
        f"{occasion(plan.snapshot)}. {' '.join(lists)} Git's index, HEAD and branches did not "
        "move. Read files again before relying on what you saw of them."
    )
