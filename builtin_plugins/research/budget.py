"""When a campaign is over, and what is left to spend until then."""

import math

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.research import wording
from clio_coder.builtin_plugins.research.journal import Ledger
from clio_coder.schemas.research import Budget, Campaign, Spend, Stop


def reason_to_stop(campaign: Campaign, ledger: Ledger) -> Stop | None:
    budget, spend, aa = campaign.budget, ledger.spend, ledger.aa
    if aa and aa.noisy and not aa.allowed:
        return Stop(
            "noisy",
            f"The base differs from itself by {wording.change(aa.grade)}. Use a quieter machine, a "
            "longer benchmark or a larger minimum improvement, or allow a noisy measurement.",
        )
    if budget.max_cost_usd is not None:
        if spend.unpriced_runs and not budget.allow_unpriced:
            return Stop(
                "budget-unenforceable",
                "An attempt had no price, so the cost limit can't be kept. Give the target a "
                "`pricing` in settings.yaml, or allow an unpriced model.",
            )
        if spend.known_cost_usd >= budget.max_cost_usd:
            spent = f"Spent ${spend.known_cost_usd:.2f} of ${budget.max_cost_usd:.2f}."
            return Stop("max-cost-usd", spent)
    if seconds_left(budget, spend) <= 0:
        return out_of_time(budget)
    if spend.iterations >= budget.max_iterations:
        return Stop("max-iterations", f"Made {counted(spend.iterations, 'attempt')}.")
    return None


def out_of_time(budget: Budget) -> Stop:
    return Stop("max-wall-minutes", f"Its {budget.max_wall_minutes:g} minutes are up.")


def seconds_left(budget: Budget, spend: Spend) -> float:
    return max((budget.max_wall_minutes or math.inf) - spend.wall_minutes, 0) * 60


def share_of_money(budget: Budget, spend: Spend, attempts: int) -> float | None:
    if budget.max_cost_usd is None:
        return None
    return max(budget.max_cost_usd - spend.known_cost_usd, 0) / attempts
