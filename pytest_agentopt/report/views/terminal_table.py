"""Lays out the terminal's tables, with rich to measure and pad the cells.

rich's `Table` is not used. It makes a wide table fit by wrapping or cutting cells, but a model's
name must stay whole, so here the labels move to lines of their own. Notes also go between rows,
across all columns, and a verdict is plain text that no console prints.
"""

from collections.abc import Container, Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.core.text import AS_IT_STANDS, count, listed, plain, score_range
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.views.columns import Column, columns_for

_MOST_THIN_ROWS = 6
_STACKED_LINES_A_ROW = 2.4  # A stacked table may be about this many times as tall as a flat one.
_MOST_METRICS = 3
_GAP = "  "
_MARKS = {">": "chosen", "=": "current", "?": "challenger"}


def frontier_table(digest: Digest, width: int, most_rows: int) -> Iterator[tuple[str, str]]:
    """Yield each line of the table of combos, with its style.

    Each combo gets one line if that fits `width`. Otherwise its labels are stacked above its
    figures, and fewer combos are shown.
    """
    roles = digest.report.table.roles
    varied = [i for i in range(len(roles)) if len({_label(s, i) for s in digest.combos}) > 1]
    varied = varied or list(range(len(roles)))
    shown = _combos_to_show(digest, most_rows)
    if not shown:
        return
    names = aligned([[roles[i] for i in varied], *([_label(s, i) for i in varied] for s in shown)])
    numbers = _numbers(shown)
    if 2 + cell_len(names[0] + _GAP + numbers[0]) <= width:
        header, *lines = (name + _GAP + number for name, number in zip(names, numbers, strict=True))
        blocks = [[line] for line in lines]
    else:

        def stacked(summary: ComboSummary) -> list[str]:
            if not summary.combo:
                return [AS_IT_STANDS]
            chosen = digest.chosen or summary.combo
            differing = [i for i in varied if summary.combo[i] != chosen[i]]
            brief = bool(differing) and len(varied) - len(differing) > 1
            parts = [
                plain(f"{roles[i]}={summary.combo[i]}") for i in (differing if brief else varied)
            ]
            return _packed(["as chosen, but", *parts] if brief else parts, width - 2)

        height = 1 + max(len(stacked(summary)) for summary in shown)
        rows_that_fit = int(_STACKED_LINES_A_ROW * most_rows / height)
        shown = _combos_to_show(digest, min(most_rows, rows_that_fit))
        numbers = _numbers(shown)
        indent = " " * min(6, width - 2 - cell_len(numbers[0]))
        header, *lines = (indent + number for number in numbers)
        blocks = [[*stacked(each), line] for each, line in zip(shown, lines, strict=True)]
    yield f"  {header}", "dim"
    first_thin = next((each for each in shown if _is_set_apart(digest, each)), None)
    for summary, block in zip(shown, blocks, strict=True):
        if summary is first_thin:
            yield "  Thinly measured, so their means do not compare with those above:", "dim"
        for row, line in enumerate(block):
            yield f"{' ' if row else _mark(digest, summary)} {line}", _style(digest, summary)
        if broken := digest.broken_constraints(summary):
            yield f"    That one breaks {' and '.join(broken)}.", "yellow"
    for line in _legend(digest, shown):
        yield f"  {line}", "dim"


def _label(summary: ComboSummary, role: int) -> str:
    return summary.combo[role] if summary.combo else "(as it stands)"


def _combos_to_show(digest: Digest, most: int) -> list[ComboSummary]:
    """Return all scored combos if they fit, or else the named ones and part of the frontier."""
    search, tie = digest.report.search, None if digest.advice else digest.tie
    named = {digest.chosen, digest.challenger, digest.current, digest.locked}
    named |= {search.nearest if search else None}
    named |= {tie.combo, tie.other} if tie else set()
    scored = [each for each in digest.combos if each.score is not None]
    scored.sort(key=lambda each: _is_set_apart(digest, each))
    if len(scored) <= most:
        return scored
    kept = {each.combo for each in scored if each.combo in named}
    for thin, limit in ((False, most), (True, _MOST_THIN_ROWS)):
        others = [
            each.combo
            for each in scored
            if each.pareto and each.combo not in named and (each.combo in digest.thin) == thin
        ]
        room = min(most - len(kept), len(others), limit)
        # They are evenly spaced, so that the cheap end of a long frontier is seen too.
        kept |= {others[i * (len(others) - 1) // max(room - 1, 1)] for i in range(room)}
    return [each for each in scored if each.combo in kept]


def _is_set_apart(digest: Digest, summary: ComboSummary) -> bool:
    """Return whether a combo goes below the line that marks the thinly measured ones."""
    return summary.combo in digest.thin and summary.combo != digest.chosen


def _numbers(shown: Sequence[ComboSummary]) -> list[str]:
    """Return a line of titles, and a line of figures for each combo."""
    cells = []
    for column in columns_for(shown, _MOST_METRICS):
        title = column.short_title or column.title.lower()
        if column.unit == "whole":
            cells.append([title, *(column.text_of(each).rjust(len(title)) for each in shown)])
        # A column of unknowns is dropped, unless it is the cost, which the user can make known.
        elif column.bounds or any(column.value_of(each) is not None for each in shown):
            pairs = [(column.text_of(each), _spread(column, each)) for each in shown]
            cells.append([title, *_beside_intervals(pairs)])
    return aligned(list(zip(*cells, strict=True)))


def _spread(column: Column, summary: ComboSummary) -> str:
    """Word a figure's interval: as a range for a score, or else as its wider side in percent."""
    mean, interval = column.value_of(summary), column.interval_of(summary)
    if column.unit == "percent" and column.interval:
        return score_range(interval)
    if not mean or not interval:
        return ""
    spread = max(mean - interval[0], interval[1] - mean) / mean
    return f"±{spread:.0%}" if spread < 0.995 else "(wide)"


def _beside_intervals(cells: Sequence[tuple[str, str]]) -> list[str]:
    """Join each value to its interval, with the values padded so that the intervals line up."""
    size = max(len(value) for value, _ in cells)
    fit = str.ljust if any("$" in value for value, _ in cells) else str.rjust
    return [f"{fit(value, size)} {interval}".rstrip() for value, interval in cells]


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Return a line for each row, with its cells padded into columns and never read as markup.

    The columns whose indexes are in `right` are aligned to the right.
    """
    cells = [[Text(plain(cell)) for cell in row] for row in rows]
    for index, column in enumerate(zip(*cells, strict=True)):
        size = max(cell.cell_len for cell in column)
        for cell in column:
            cell.align("right" if index in right else "left", size)
    return [_GAP.join(cell.plain for cell in row) for row in cells]


def _packed(parts: Sequence[str], width: int) -> list[str]:
    """Fill lines of `width` with the parts, never splitting one."""
    lines = [parts[0]]
    for part in parts[1:]:
        if cell_len(f"{lines[-1]}{_GAP}{part}") <= width:
            lines[-1] += _GAP + part
        else:
            lines.append(part)
    return lines


def _mark(digest: Digest, summary: ComboSummary) -> str:
    marks = {digest.chosen: ">", digest.challenger: "?", digest.current: "="}
    return marks.get(summary.combo, "*" if summary.pareto else " ")


def _style(digest: Digest, summary: ComboSummary) -> str:
    if summary.combo == digest.chosen:
        return "bold green"
    return "dim" if summary.combo in digest.thin else ""


def _legend(digest: Digest, shown: Sequence[ComboSummary]) -> Iterator[str]:
    """Yield the lines that explain the table's marks, and say what it leaves out."""
    used = {_mark(digest, each) for each in shown}
    marks = "".join(f"{mark} {name}, " for mark, name in _MARKS.items() if mark in used)
    failures = " Provider: its failures." if any(each.provider_errors for each in shown) else ""
    yield f"{marks}* Pareto frontier. Means per trial, with 95% intervals.{failures}"
    if len(names := sorted({name for each in shown for name in each.metrics})) > _MOST_METRICS:
        yield f"More metrics, in --agentopt-html: {listed(names[_MOST_METRICS:], 10)}."
    if len(shown) < len(digest.combos):
        left_out = sum(each.pareto for each in digest.combos) - sum(each.pareto for each in shown)
        of_them = f", {left_out:,} of them on the frontier" if left_out else ""
        more = count(len(digest.combos) - len(shown), "more combo")
        yield f"{more}{of_them}: see --agentopt-html."
