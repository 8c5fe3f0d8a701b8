"""Words what one search found for a group of evals, and what that means for each of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_agentopt.core.text import count, described, percent, points, usd, usd_within
from pytest_agentopt.report.analysis.advice import AdviceText
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.analysis.spend import price_of_finding_out
from pytest_agentopt.search.result import SearchResult


@dataclass(frozen=True)
class GroupDigest:
    """A group's joint search, with the digest of each of its evals."""

    search: SearchResult
    sides: Sequence[Digest]  # There is one for each eval of the group.

    @property
    def title(self) -> str:
        problem = self.search.problem
        return f"Group {problem.name}: one search for {count(len(self.sides), 'eval')}"

    @property
    def chosen(self) -> Mapping[str, str] | None:
        chosen = self.search.chosen
        return None if chosen is None else self.search.problem.space.by_role(chosen)

    @property
    def spent_usd(self) -> float:
        return sum(each.spend.spent_usd for each in self.sides)

    @cached_property
    def advice(self) -> AdviceText | None:
        reports = [each.report for each in self.sides]
        decision = reports[0].group_decision
        return AdviceText(decision, price_of_finding_out(reports)) if decision else None

    @property
    def headline(self) -> str:
        if self.advice:
            return self.advice.headline
        title = self.sides[0].headline(self.search)
        return f"{title}." if self.chosen is None else f"{title}: {described(self.chosen)}."

    @property
    def sentences(self) -> list[str]:
        return self.advice.sentences if self.advice else self.sides[0].reasons(self.search)

    @property
    def rows(self) -> list[list[str]]:
        """Return a row of titles and a row for each eval, or nothing if there are no figures."""
        rows = [dict(_side(each)) for each in self.sides]
        titles = list(dict.fromkeys(title for row in rows for title in row))
        return [titles, *([row.get(x, "") for x in titles] for row in rows)] if titles[1:] else []


def groups_among(digests: Sequence[Digest]) -> list[GroupDigest]:
    """Gather the evals that shared a search into their groups."""
    sides: dict[str, tuple[SearchResult, list[Digest]]] = {}
    for each in digests:
        if joint := each.report.search and each.report.search.group:
            sides.setdefault(joint.problem.name, (joint, []))[1].append(each)
    return [GroupDigest(*each) for each in sides.values()]


def _side(digest: Digest) -> Iterator[tuple[str, str]]:
    """Yield the title and text of each cell in an eval's row of its group's table."""
    yield "eval", digest.report.problem.name
    change = digest.report.decision.subject if digest.report.decision else None
    if summary := digest.summary(change.option.combo if change else digest.chosen):
        yield "score", percent(summary.score)
        yield "cost", usd_within(summary.cost_usd, summary.cost_bounds)
    if change and not change.is_same:
        yield "points against today", points(change.score_change)
        yield "could lose", f"{100 * change.worst_loss:.1f}"
        yield "tolerance", f"{100 * digest.report.problem.objective.tolerance:g}"
        if change.monthly_volume:
            yield "saved a month", usd(change.monthly_saving_usd)
