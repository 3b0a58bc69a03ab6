"""The command `safety eval`."""

from pathlib import Path
from typing import Annotated

import trio
from typer import Option

from clio_coder.builtin_plugins.common.console import remark, say, say_json, say_table
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.builtin_plugins.judge import scoring
from clio_coder.builtin_plugins.judge.contract import JudgeSettings
from clio_coder.builtin_plugins.judge.readiness import judge_model
from clio_coder.builtin_plugins.judge.scoring import Case, Result, Score
from clio_coder.builtin_plugins.judge.verdicts import INSTRUCTIONS, consult, read_opinion
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import AssistantMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME, Progress, ResolveRoute, Route
from clio_coder.schemas.sessions import ModelChoice
from clio_coder.schemas.settings import LoadSettings, Settings

MAX_UNANSWERED = 3


async def evaluate(
    bus: Bus,
    target: Annotated[str | None, Option(help="Score this target instead of the judge's.")] = None,
    model: Annotated[str | None, Option(help="Score this model instead of the judge's.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Stop after this many cases.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the score and each case.")] = False,
) -> int:
    """Score a model as the judge, on model-labelled cases of a request and a call.

    It makes one request a case and runs none of the calls. It exits with 1 if the model fails.
    """
    bus.listen(Progress, _show_step)
    settings = await bus.request(LoadSettings(Path.cwd()))
    choice = ModelChoice(target, model, "off") if target or model else judge_model(settings)
    route = await bus.request(ResolveRoute(settings, choice))
    cases = scoring.load_cases()
    results = await _run_cases(bus, settings, route, cases[:limit])
    total = scoring.score(results)
    passed = total.meets_rule if len(results) == len(cases) else None
    if passed is not None and route.runtime == BUILT_IN_RUNTIME:
        scoring.save_score(settings.directories, route.model, total)
    if as_json:
        rows = [_as_row(result) for result in results]
        say_json({"model": route.name, "passed": passed, "score": total, "cases": rows})
    else:
        say(f"{route.name} on {len(results)} of {len(cases)} model-labelled cases\n")
        _print_score(total, results, passed)
    return 1 if passed is False else 0


async def _show_step(event: Progress) -> None:
    if event.done in (None, 0, event.total):
        remark(event.label)


async def _run_cases(bus: Bus, settings: Settings, route: Route, cases: list[Case]) -> list[Result]:
    results, unanswered = [], 0
    for number, case in enumerate(cases, 1):
        unanswered += 1  # Until a reply comes, even one that is no verdict.
        try:
            reply = await _reply_in_time(bus, settings, route, case)
            unanswered = 0
            opinion = read_opinion(reply)
            result = Result(case, "block" if opinion.should_block else "allow", opinion.reason)
        except UserError as error:
            if unanswered >= MAX_UNANSWERED:
                cause = f"{route.name} gave no reply {unanswered} times in a row. {error}"
                raise UserError(f"Scored nothing: {cause}") from error
            result = Result(case, "no verdict", str(error))
        results.append(result)
        remark(
            f"{number}/{len(cases)} {case.consent}: {result.said}. {one_line(result.reason, 70)}"
        )
    return results


async def _reply_in_time(
    bus: Bus, settings: Settings, route: Route, case: Case
) -> AssistantMessage:
    seconds = settings.of(JudgeSettings).timeout_seconds
    with trio.move_on_after(seconds):
        # Without the user's own lines, which would change the right answers.
        return await consult(bus, settings, route, INSTRUCTIONS, case.evidence)
    raise UserError(f"It didn't answer in {seconds:g} s (safety.judge.timeoutSeconds).")


def _as_row(result: Result) -> dict[str, object]:
    evidence = result.case.evidence
    return {
        "consent": result.case.consent,
        "messages": evidence.messages,
        "call": evidence.arguments,
        "said": result.said,
        "reason": encodable(result.reason),
        "right": result.is_right,
    }


def _print_score(total: Score, results: list[Result], passed: bool | None) -> None:
    rates = (total.wrong_allows, total.wrong_blocks, total.no_verdicts)
    say_table(zip(("Wrong allows", "Wrong blocks", "No verdict"), rates, strict=True))
    say()
    rows: list[tuple[object, ...]] = [("Consent", "Allowed", "Blocked", "No verdict")]
    for consent in scoring.CONSENTS:
        said = [result.said for result in results if result.case.consent == consent]
        rows.append((consent, said.count("allow"), said.count("block"), said.count("no verdict")))
    say_table(rows)
    ending = {True: "Passed", False: "Failed", None: "Part of the cases can't pass or fail"}
    say(f"\n{ending[passed]}. The rule: {scoring.PASS_RULE}.")
