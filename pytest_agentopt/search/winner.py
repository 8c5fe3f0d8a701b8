"""Turns a selector's leader into a winner whose row is complete."""

from collections.abc import Container
from dataclasses import dataclass

from pytest_agentopt.core.objective import ROUNDING, Standing
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.search import reasons
from pytest_agentopt.search.driver import Driver
from pytest_agentopt.search.evidence import HOPEFUL, paired_standings

_MOST_LONG_SHOTS = 3  # At most this many further rows are completed in case one of them wins.


@dataclass(frozen=True)
class Winner:
    """The chosen combo, or None, with the reason. The fields are those of `SearchResult`."""

    chosen: Combo | None
    why: str
    nearest: Combo | None = None
    is_inconclusive: bool = False


def settle(driver: Driver) -> Winner:
    """Complete rows until the best combo is one that has a whole row. May raise `Halt`."""
    selector = driver.selector
    leader = selector.leader()
    winner = _confirmed(driver, _after_completing(driver, leader.combo)) if leader else None
    for _ in range(_MOST_LONG_SHOTS):
        long_shot = selector.overlooked() if winner else _long_shot(driver)
        if long_shot is None or selector.evidence.complete(long_shot.combo):
            break
        winner = _confirmed(driver, long_shot)
    return _across_bounds(driver, explain(driver, winner))


def explain(driver: Driver, winner: Standing | None) -> Winner:
    """Return the winner with the reason for it, or the reason why there is none."""
    standings, objective = driver.selector.standings(), driver.selector.objective
    if winner:
        why = reasons.why_chosen(winner, standings, objective)
        means = [row.standing() for row in driver.selector.evidence.measured()]
        if (at_face_value := objective.choose(means)) and at_face_value.combo != winner.combo:
            why = f"{why.removesuffix('.')}, allowing for luck in combos with fewer trials."
        return Winner(winner.combo, why)
    why, nearest = reasons.why_none(standings, driver.selector.evidence, objective, driver.rounds)
    has_answers = any(trial.ran_to_its_end for trial in driver.rounds.table)
    all_lost = has_answers and not any(each.score for each in standings)
    return Winner(None, why, nearest.combo if nearest else None, not (nearest or all_lost))


def _across_bounds(driver: Driver, choice: Winner) -> Winner:
    """Check that the choice holds where costs are known only within bounds.

    Selectors see each cost's lower bound. The choice must be the same with all costs at their upper
    bounds, and with only its own there. If it is not, there is no winner, unless cost only broke a
    tie: then the combo that is cheapest at its upper bound wins.
    """
    selector = driver.selector
    objective = selector.objective
    rows = selector.evidence.measured()
    slack = {row.combo: usd for row in rows if (usd := row.cost_slack_usd)}
    if choice.chosen is None or not slack:
        return choice

    def choose(at_the_most: Container[Combo]) -> Combo | None:
        pick = objective.choose(
            each._replace(cost_usd=each.cost_usd + slack.get(each.combo, 0.0))
            if each.cost_usd is not None and each.combo in at_the_most
            else each
            for each in selector.standings()
        )
        return pick.combo if pick else None

    at_least, at_most = choose(()), choose(slack)
    row = selector.evidence.row(choice.chosen)
    over = objective.max_cost is not None and (
        (row.cost_usd or 0.0) + row.cost_slack_usd > objective.max_cost * (1 + ROUNDING)
    )
    if at_least == at_most == choose([choice.chosen]) and not over:
        return choice
    open_combo = choice.chosen if choice.chosen in slack else max(slack, key=slack.__getitem__)
    why = reasons.why_cost_is_open(open_combo, driver.rounds)
    if objective.needs_cost or at_most is None:
        why = f"The choice depends on a cost that is not known closely enough. {why}"
        return Winner(None, why, is_inconclusive=True)
    if choice.chosen != at_least:  # Cost only broke a tie between other combos.
        return choice
    driver.complete(at_most)
    if choose(slack) != at_most:
        return _across_bounds(driver, explain(driver, _confirmed(driver, selector.reconsidered())))
    return Winner(at_most, f"Of those tied for the best score, it is the cheapest at worst. {why}")


def _confirmed(driver: Driver, pick: Standing | None) -> Standing | None:
    """Extend the pick's row and choose again, until the pick is a combo with a complete row."""
    selector = driver.selector
    while pick and not selector.evidence.complete(pick.combo):
        pick = _after_completing(driver, pick.combo)
    return pick


def _after_completing(driver: Driver, combo: Combo) -> Standing | None:
    """Extend the combo's row, let the selector follow up, and return its new pick."""
    driver.complete(combo, driver.selector.completing(combo))
    driver.search(driver.selector.follow_up)
    return driver.selector.reconsidered()


def _long_shot(driver: Driver) -> Standing | None:
    """Before saying that nothing will do, return a row that may yet meet the constraints."""
    hopes = paired_standings(driver.selector.evidence.measured(), HOPEFUL)
    return driver.selector.objective.choose(hopes)
