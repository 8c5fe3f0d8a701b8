"""Words how the choice compares with the combos that a team would otherwise use."""

from dataclasses import dataclass

from pytest_agentopt.core.text import cost_change, count, described, points
from pytest_agentopt.report.analysis.brute_force import predicted_cost_usd
from pytest_agentopt.report.analysis.comparison import (
    ComboComparison,
    best_scorer,
    compare,
    working,
)
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.search.result import SearchResult

_FEWEST_FOR_SCORES = 10  # On fewer shared datapoints, only costs are compared. It is a judgement.
_OTHERS = {"locked": "the locked combo", "dearest": "the dearest model in every role"}


@dataclass(frozen=True)
class Contrast:
    """A comparison in words: as a sentence, and in parts for a view with less room."""

    kind: str  # "tie", "locked" or "dearest".
    title: str
    sentence: str  # The page shows this. The terminal and Markdown show the next three instead.
    combo: str  # The name of the combo that it is about, or empty.
    figure: str  # The main result, such as "2.0x cheaper".
    detail: str = ""
    # This is set only if both combos ran half of the dataset or more, because the page shows it
    # without its interval.
    score_change: float | None = None


def contrasts(digest: Digest, search: SearchResult) -> list[Contrast]:
    """Compare the cheapest tie with the best, and the choice with the locked and dearest combos."""
    if search.chosen is None:
        return []
    # Beside advice, these two would read as other advice on weaker evidence.
    found = [] if digest.advice else [_tie_contrast(digest, search), _lock_contrast(digest)]
    found.append(_dearest_contrast(digest, search))
    return [each for each in found if each]


def _tie_contrast(digest: Digest, search: SearchResult) -> Contrast | None:
    title, tie = "Cheapest that cannot be told from the best", digest.tie
    if tie is None:
        best = digest.summary(best_scorer(search, digest.rows))
        if len(digest.rows) < 2 or best is None or not best.cost_usd:
            return None
        others = (compare(digest.rows, combo, best.combo) for combo in digest.rows)
        unsure = sum(each.cheaper and each.score_interval[1] >= 0 for each in others if each)
        detail = f"though {unsure:,} had too few trials to tell" if unsure else ""
        said = ", ".join(filter(None, ["No cheaper combo was found to match the best", detail]))
        title = "Cheaper combos that match the best"
        return Contrast("tie", title, f"{said}.", "", "none found", detail)
    name = "the chosen combo" if tie.combo == search.chosen else digest.describe(tie.combo)
    detail = tie.score_text
    subject = "The chosen combo" if tie.combo == search.chosen else "This combo"
    other = "the chosen combo" if tie.other == search.chosen else "the best scorer"
    said = f"{subject} {_costs(tie.cost_text, other)}. {_scores(tie)}"
    if tie.other != search.chosen:
        detail += f"; the best is {digest.describe(tie.other)}"
        said += f" The best scorer is {digest.describe(tie.other)}."
    summary = digest.summary(tie.combo)
    if summary and (breaches := digest.broken_constraints(summary)):
        detail += f"; it misses {' and '.join(breaches)}"
        said += f" {subject} misses {' and '.join(breaches)}."
    return Contrast("tie", title, said, name, tie.cost_text, detail)


def _lock_contrast(digest: Digest) -> Contrast | None:
    title, before = "Against the locked combo", digest.report.locked_before
    if not before:
        return None
    if digest.locked == digest.chosen:
        return Contrast("locked", title, "The chosen combo is the locked one.", "", "no change")
    if digest.locked and digest.locked == digest.dearest:
        title += ", the dearest model in every role"
    if found := digest.chosen_against(digest.locked):
        return _contrast(digest, "locked", title, found)
    why = "not measured" if digest.locked else "no longer a candidate"
    said = f"The locked combo {'was' if digest.locked else 'is'} {why}."
    return Contrast("locked", title, said, described(before), why)


def _dearest_contrast(digest: Digest, search: SearchResult) -> Contrast | None:
    """Compare the choice with the dearest combo, whose cost is predicted if it was not run."""
    title, dearest = "Against the dearest model in every role", digest.dearest
    if dearest is None or dearest in (digest.chosen, digest.locked, digest.current):
        return None
    name = digest.describe(dearest)
    if found := digest.chosen_against(dearest):
        return _contrast(digest, "dearest", title, found)
    ours, theirs = digest.summary(digest.chosen), predicted_cost_usd(search, dearest)
    if ours is None or ours.cost_usd is None or not theirs or not working(search, dearest):
        return None
    saving = f"about {cost_change(ours.cost_usd, theirs)}"
    detail = "an estimate, as that combo was not run"
    said = f"The chosen combo {_costs(saving, _OTHERS['dearest'])}. This is {detail}."
    return Contrast("dearest", title, said, name, saving, detail)


def _contrast(digest: Digest, kind: str, title: str, found: ComboComparison) -> Contrast:
    name = digest.describe(found.other)
    size = len(digest.report.problem.datapoints)
    if found.datapoints >= min(_FEWEST_FOR_SCORES, size):
        sure = found.score_change if 2 * found.datapoints >= size else None
        said = f"The chosen combo {_costs(found.cost_text, _OTHERS[kind])}. {_scores(found)}"
        return Contrast(kind, title, said, name, found.cost_text, found.score_text, sure)
    figure = f"about {found.cost_text}" if found.cost_ratio else found.cost_text
    detail = f"on {count(found.datapoints, 'shared datapoint')}, too few to compare scores"
    said = f"The chosen combo {_costs(figure, _OTHERS[kind])}, {detail}."
    return Contrast(kind, title, said, name, figure, detail)


def _costs(change: str, other: str) -> str:
    """Turn any form of `ComboComparison.cost_text` into the rest of a sentence."""
    if change.endswith(("cheaper", "dearer")):
        return f"is {change} than {other}"
    if change.endswith("the same cost"):
        return f"has {change} as {other}"
    if change == "cost unknown":
        return f"cannot be compared in cost with {other}, as a cost is unknown"
    return f"costs {change} for {other}"


def _scores(found: ComboComparison) -> str:
    gap = round(found.score_change * 100, 1)
    by = f"{abs(gap):.1f} points {'higher' if gap > 0 else 'lower'}" if gap else "the same"
    low, high = map(points, found.score_interval)
    return (
        f"It scores {by} on the {count(found.datapoints, 'datapoint')} that both ran "
        f"(95% interval: {low} to {high})."
    )
