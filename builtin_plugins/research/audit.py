"""Checks a campaign's journal against its samples and its branch."""

from clio_coder.builtin_plugins.research import grading, wording
from clio_coder.builtin_plugins.research.journal import Calibrated, Measured
from clio_coder.builtin_plugins.research.store import Store
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.research import Grade, Iteration, Report


def audit(store: Store, branch_tip: str | None) -> Report:
    campaign, ledger = store.campaign, store.ledger
    problems, notes = [], []
    if aa := ledger.calibration:
        found = _regrade(store, aa, 0, (campaign.base, campaign.base), (aa.grade, None))
        problems += [f"A/A: {problem}" for problem in found]
    for one in ledger.iterations.values():
        problems += [f"Attempt {one.iteration}: {problem}" for problem in _examine(store, one)]
    if not _leads_to_best(store):
        problems.append("The kept changes don't lead from the base to the best commit.")
    if branch_tip is None:
        notes.append(f"The branch {wording.branch(campaign)} is gone.")
    elif branch_tip not in (ledger.best, *(one.commit for one in ledger.unfinished)):
        problems.append(
            f"{wording.branch(campaign)} is at {branch_tip[:12]}, but the evidence is for "
            f"{ledger.best[:12]}."
        )
    if lines := store.damaged_lines:
        notes.append(f"The journal is damaged at line {', '.join(map(str, lines[:10]))}.")
    return Report(store.status(), tuple(problems), tuple(notes))


def _leads_to_best(store: Store) -> bool:
    tip = store.campaign.base
    successors = {one.parent: one.commit for one in store.ledger.having("kept")}
    while following := successors.pop(tip, None):
        tip = following
    return not successors and tip == store.ledger.best


def _examine(store: Store, one: Iteration) -> list[str]:
    entry, problems = store.ledger.measured.get(one.iteration), []
    if entry and one.grade:
        commits, grades = (one.parent, one.commit), (one.grade, one.confirmation)
        problems += _regrade(store, entry, one.iteration, commits, grades)
    if one.state == "kept" and not (entry and grading.is_win(one.grade, one.confirmation)):
        problems.append("it was kept without a confirmed gain.")
    return problems


def _regrade(
    store: Store,
    entry: Measured | Calibrated,
    number: int,
    commits: tuple[str, str | None],
    recorded: tuple[Grade, Grade | None],
) -> list[str]:
    problems = []
    try:
        store.samples(entry)
    except UserError as error:
        problems.append(str(error))
    try:
        samples = store.samples(entry, checked=False)
    except UserError:
        return problems
    if (samples.base_commit, samples.candidate_commit) != commits or not samples.pairs:
        return [*problems, "it has no samples of its own commits."]
    recomputed = grading.grades_of(samples, store.campaign, number)
    for then, now in zip(recorded, recomputed, strict=True):
        if then != now:
            problems.append(f"the journal has {_told(then)}, and the samples give {_told(now)}.")
    return problems


def _told(grade: Grade | None) -> str:
    return f"{grade.verdict}, {wording.change(grade)}" if grade else "no confirmation"
