"""Reads a dataset from CSV or TSV, and keeps the totals in any table from becoming datapoints."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from pytest_agentopt.core.datasets.base import Lines, bad_line
from pytest_agentopt.core.readers.delimited import parse_sheet
from pytest_agentopt.core.readers.files import text_of
from pytest_agentopt.core.readers.sheet import Line, Sheet

_TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|somme|suma|average|mean)"
    r"( \w+)?:?",
    re.IGNORECASE,
)


def read(path: Path, data: bytes) -> Lines:
    return records_of(parse_sheet(text_of(data, path), path), path)


def records_of(sheet: Sheet, path: Path) -> Lines:
    """Yield each row as a dict.

    A last row that is labelled as a total and adds up is dropped. Any other row that looks like a
    total, or that repeats the header, is an error.
    """
    rows = sheet.rows
    if len(rows) > 1 and _is_labelled_total(rows[-1][1]) and _sums_up(rows):
        rows = rows[:-1]
    for line, cells in rows:
        if len(cells) > 1 and cells == sheet.columns:
            raise bad_line(path, line, "this row repeats the header. Remove it")
        if _may_be_a_total(line, cells, rows):
            raise bad_line(path, line, "this row looks like a total. Remove it")
        # A column with no name is a row number, which would tie ids to the order of the rows.
        yield line, {name: cell for name, cell in zip(sheet.columns, cells, strict=True) if name}


def _may_be_a_total(line: int, cells: Sequence[str], rows: Sequence[Line]) -> bool:
    """Return whether a row has gaps, and is labelled as a total or is a last row of bare sums."""
    leaves_gaps = any(
        not cell.strip() and usual.strip() for cell, usual in zip(cells, rows[0][1], strict=True)
    )
    if not leaves_gaps:
        return False
    is_bare = not _words(cells) and line == rows[-1][0] and len(rows) > 2
    return _is_labelled_total(cells) or (is_bare and _sums_up(rows))


def _is_labelled_total(cells: Sequence[str]) -> bool:
    words = _words(cells)
    return len(words) == 1 and bool(_TOTAL.fullmatch(words[0]))


def _sums_up(rows: Sequence[Line]) -> bool:
    """Return whether some number in the last row is the sum of the column above it."""
    for *above, last in zip(*(cells for _, cells in rows), strict=True):
        total = _number(last)
        if total and math.isclose(sum(_number(x) or 0.0 for x in above), total, rel_tol=1e-6):
            return True
    return False


def _words(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip() and _number(cell) is None]


def _number(cell: str) -> float | None:
    """Return a cell as a number, allowing for currency signs and either use of commas, or None."""
    text = re.sub(r",(?=\d{3}\b)", "", cell.strip(" $€£%\xa0")).replace(",", ".")
    return float(text) if re.fullmatch(r"[-+]?\d+(\.\d+)?", text) else None
