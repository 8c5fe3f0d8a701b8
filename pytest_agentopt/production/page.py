"""Writes a status as one HTML file with no script, whose charts are inline SVG."""

from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any

import jinja2

from pytest_agentopt.core import text
from pytest_agentopt.production import views
from pytest_agentopt.production.combos import Totals
from pytest_agentopt.production.status import EvalStatus, ProductionStatus

_MOST_LINES = 6  # Only the busiest combos are drawn, each in a colour of its own.
_Figure = Callable[[Totals], float | None]
_CHARTS: Mapping[str, tuple[_Figure, Callable[[float], str]]] = {
    "Score": (lambda each: each.score, text.percent),
    "Cost": (lambda each: each.cost_usd, text.usd),
    "Latency": (lambda each: each.latency_s, text.seconds),
    "Errors": (lambda each: each.errors / each.tasks, text.percent),
    "Tasks": (lambda each: each.tasks, "{:,.0f}".format),
    "Unmatched calls": (lambda each: each.unmatched_calls, "{:,.0f}".format),
}


def render(status: ProductionStatus) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.plain(value) if type(value) is str else value,
    )
    source = files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(source).render(
        status=status, views=views, charts_of=_charts, most_lines=_MOST_LINES
    )


def _charts(status: EvalStatus) -> list[dict[str, Any]]:
    """Return each chart's labels and lines. A point's place is a percentage from the top left."""
    combos = status.combos[:_MOST_LINES]
    times = [time for each in combos for time, _ in each.trend]
    first, span = min(times), max(times) - min(times)
    charts = []
    for title, (figure, shown) in _CHARTS.items():
        series = [
            [(t, y) for t, x in each.trend if (y := figure(x)) is not None] for each in combos
        ]
        highest = max((y for line in series for _, y in line), default=0.0)
        top = 1.0 if title == "Score" else highest or 1.0
        lines = [
            [
                {
                    "x": round(100 * ((time - first) / span if span else 0.5), 2),
                    "y": round(100 * (1 - value / top), 2),
                    "label": f"{time:%Y-%m-%d %H:%M}: {shown(value)}",
                }
                for time, value in line
            ]
            for line in series
        ]
        ends = [f"{time:%b %d %H:%M}" for time in (first, first + span)]
        ticks = [shown(top), shown(0.0)] if any(series) else ["unknown", ""]
        charts.append({"title": title, "lines": lines, "ticks": ticks, "ends": ends})
    return charts
