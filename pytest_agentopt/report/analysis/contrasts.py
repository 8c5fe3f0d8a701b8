"""The choice in words, against the combos that a team would otherwise use."""

from dataclasses import dataclass

from pytest_agentopt.core.text import cost_change, count, described
from pytest_agentopt.report.analysis.brute_force import predicted_cost_usd
from pytest_agentopt.report.analysis.comparison import Comparison, best_scorer, compare, working
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.search.result import SearchResult

_FEWEST_FOR_SCORES = 10


@dataclass(frozen=True)
class Contrast:
    """A comparison in words."""

    kind: str  # "tie", "locked" or "dearest".
    title: str
    combo: str
    figure: str
    detail: str = ""
    score_change: float | None = None  # Only if it is sure enough to stand without its interval.


def contrasts(digest: Digest, search: SearchResult) -> list[Contrast]:
    """The cheapest tie against the best; the choice against the locked and the dearest."""
    if search.chosen is None:
        return []
    found = [
        _tie_contrast(digest, search),
        _lock_contrast(digest),
        _dearest_contrast(digest, search),
    ]
    return [each for each in found if each]


def _tie_contrast(digest: Digest, search: SearchResult) -> Contrast | None:
    title, tie = "Cheapest that cannot be told from the best", digest.tie
    if tie is None:
        best = digest.summary(best_scorer(search, digest.rows))
        if len(digest.rows) < 2 or best is None or not best.cost_usd:
            return None
        others = (compare(digest.rows, combo, best.combo) for combo in digest.rows)
        unsure = sum(each.cheaper and each.score_interval[1] >= 0 for each in others if each)
        detail = f"though {unsure:,} had too few trials to tell"
        return Contrast(
            "tie", "Cheaper combos that match the best", "", "none found", detail if unsure else ""
        )
    name = "the chosen combo" if tie.combo == search.chosen else digest.describe(tie.combo)
    detail = tie.score_text
    if tie.other != search.chosen:
        detail += f"; the best is {digest.describe(tie.other)}"
    summary = digest.summary(tie.combo)
    scored = summary and summary.score is not None and summary.standing
    if scored and (breaches := search.problem.objective.breaches(scored)):
        detail += f"; it misses {' and '.join(breaches)}"
    return Contrast("tie", title, name, tie.cost_text, detail)


def _lock_contrast(digest: Digest) -> Contrast | None:
    title, before = "Against the locked combo", digest.report.locked_before
    if not before:
        return None
    if digest.locked == digest.chosen:
        return Contrast("locked", title, "", "no change")
    if digest.locked and digest.locked == digest.dearest:
        title += ", the dearest model in every role"
    if found := digest.chosen_against(digest.locked):
        return _contrast(digest, "locked", title, found)
    why = "not measured" if digest.locked else "no longer a candidate"
    return Contrast("locked", title, described(before), why)


def _dearest_contrast(digest: Digest, search: SearchResult) -> Contrast | None:
    title, dearest = "Against the dearest model in every role", digest.dearest
    if dearest is None or dearest in (digest.chosen, digest.locked):
        return None
    name = digest.describe(dearest)
    if found := digest.chosen_against(dearest):
        return _contrast(digest, "dearest", title, found)
    ours, theirs = digest.summary(digest.chosen), predicted_cost_usd(search, dearest)
    if ours is None or ours.cost_usd is None or not theirs or not working(search, dearest):
        return None
    saving = f"about {cost_change(ours.cost_usd, theirs)}"
    return Contrast("dearest", title, name, saving, "an estimate, as that combo was not run")


def _contrast(digest: Digest, kind: str, title: str, found: Comparison) -> Contrast:
    name = digest.describe(found.other)
    size = len(digest.report.problem.datapoints)
    if found.datapoints >= min(_FEWEST_FOR_SCORES, size):
        sure = found.score_change if 2 * found.datapoints >= size else None
        return Contrast(kind, title, name, found.cost_text, found.score_text, sure)
    figure = f"about {found.cost_text}" if found.cost_ratio else found.cost_text
    detail = f"on {count(found.datapoints, 'shared datapoint')}, too few to compare scores"
    return Contrast(kind, title, name, figure, detail)
