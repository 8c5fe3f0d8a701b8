"""Lists the figures that each combo has in the terminal, the JSON, Markdown and the page."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pytest_agentopt.core.statistics import Interval
from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.core.text import figure, percent, seconds, usd, usd_within

# These format each unit. The page's widgets.js must have a function of each of these names too.
_UNITS: dict[str, Callable[[Any], str]] = {
    "percent": percent,
    "usd": usd,
    "seconds": seconds,
    "whole": "{:,}".format,
    "figure": figure,
}


class Column(NamedTuple):
    """One figure of a combo.

    `field`, `interval` and `bounds` name attributes of `ComboSummary`, which are also keys of the
    JSON.
    """

    field: str
    title: str
    unit: str = "whole"
    interval: str = ""
    bounds: str = ""  # This is set for a figure that may be known only within bounds.
    is_rare: bool = False  # A table leaves it out if it is all 0. Markdown has no rare counts.
    short_title: str = ""  # The terminal uses this in place of `title`.
    metric: str = ""  # If `field` is a mapping, this is the figure's key in it.

    def value_of(self, summary: ComboSummary) -> Any:
        value = getattr(summary, self.field)
        return value.get(self.metric) if self.metric else value

    def interval_of(self, summary: ComboSummary) -> Interval | None:
        return getattr(summary, self.interval, None)

    def text_of(self, summary: ComboSummary) -> str:
        if self.bounds:
            return usd_within(self.value_of(summary), getattr(summary, self.bounds))
        return _UNITS[self.unit](self.value_of(summary))


COLUMNS = (
    Column("score", "Score", "percent", "score_interval"),
    Column("cost_usd", "Cost", "usd", "cost_interval", "cost_bounds"),
    Column("monthly_usd", "A month", "usd", is_rare=True),
    Column("latency_s", "Latency", "seconds", "latency_interval"),
    Column("pass_all", "Pass every try", "percent", is_rare=True, short_title="pass^k"),
    Column("trials", "Trials"),
    Column("errors", "Errors", is_rare=True),
    Column("provider_errors", "Provider failures", is_rare=True, short_title="provider"),
    Column("ungraded", "Ungraded", is_rare=True),
    Column("skipped", "Skipped", is_rare=True),
)


def columns_for(summaries: Sequence[ComboSummary], most_metrics: int) -> list[Column]:
    """Return the columns that a table of these combos needs: measures, metrics and then counts."""
    names = sorted({name for each in summaries for name in each.metrics})[:most_metrics]
    metrics = [Column("metrics", name, "figure", short_title=name, metric=name) for name in names]
    used = [each for each in COLUMNS if not each.is_rare or any(map(each.value_of, summaries))]
    counts = [each for each in used if each.unit == "whole"]
    return [*(each for each in used if each not in counts), *metrics, *counts]
