"""Finds the header among a table's rows, whichever kind of file they came from."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_agentopt.runtime.errors import AgentoptError

SAMPLE_ROWS = 200  # The header and the separator are guessed from this many rows.

_MOST_TITLE_ROWS = 10
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)*")
_USUAL_NAME = re.compile(
    r"(\w+[ _])?(id|q|question|query|prompt|input|text|answer|expected|output|label|datapoint)s?",
    re.IGNORECASE,
)
# These are the usual headers of a file that has only one column.
_LONE_NAMES = ("question", "questions", "prompt", "prompts", "query", "input", "text")
_SENTENCE = re.compile(r"(\S+\s+){2,}\S*[?.!]|(\S+\s+){7,}\S+")

Line = tuple[int, list[str]]
"""A row's first line in the file, and its cells."""


@dataclass(frozen=True)
class Sheet:
    """A table with a header. Cells are as typed, and every row has one for each column."""

    # The names are trimmed. Only the first can be empty, as pandas writes an index's.
    columns: list[str]
    rows: list[Line]
    separator: str  # This is empty for a workbook.


def sheet_of(lines: list[Line], path: Path, separator: str) -> Sheet:
    """Return the table in `lines`, or raise if it has no header or a row does not fit it."""
    if not lines:
        raise AgentoptError(f"{path} is empty. It needs a header row, and rows below it.")
    (header_line, header), *body = lines[header_index(lines[:SAMPLE_ROWS]) :]
    names = [name.strip() for name in header]
    if _is_data(names, body[:SAMPLE_ROWS]):
        raise AgentoptError(
            f"{path}, line {header_line}: this looks like data ({', '.join(names)[:60]!r}), so the "
            "file has no header row. Add one that names the columns."
        )
    kept = [index for index, name in enumerate(names) if name]
    if not names[0] and any(cells[0].strip() for _, cells in body):
        kept.insert(0, 0)
    columns = [names[index] for index in kept]
    check_column_names(columns, f"{path}, line {header_line}")
    rows = []
    for line, cells in body:
        if len(cells) != len(kept) or len(kept) != len(names):
            cells = _fitted(cells, kept, f"{path}, line {line}", header_line, separator)
        rows.append((line, cells))
    return Sheet(columns, rows, separator)


def check_column_names(names: Iterable[object], where: object) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise AgentoptError(f"{where}: two columns are named {repeated[0]!r}. Rename one.")


def header_index(sample: list[Line]) -> int:
    """Return the index of the header, which is the first row that is not a title.

    A title is a row that leaves most of the columns below it empty. The thresholds are set by hand.
    """
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample]
    for index, (_, cells) in enumerate(sample[: _MOST_TITLE_ROWS + 1]):
        below = sample[index + 1 :]
        if not below:
            break
        widths = Counter(len(row) for _, row in below)
        width, count = widths.most_common(1)[0]
        if max(filled[index : index + _MOST_TITLE_ROWS]) == 1 == width:
            # In one column, only the header's own word can tell it from a title.
            later = (row[0].strip() for _, row in below[:_MOST_TITLE_ROWS])
            words = next((each for each in later if " " not in each), "")
            is_title = " " in cells[0].strip() and words.casefold() in _LONE_NAMES
        elif len(cells) >= width:
            usual = zip(filled[index + 1 :], below, strict=True)
            fullest = max(used for used, (_, row) in usual if len(row) == width)
            is_title = filled[index] <= fullest / 2 and bool(cells[0].strip())
        else:
            # One column of prose also has rows with more commas than its header, but unevenly.
            even = count >= 0.9 * (len(below) - min(_MOST_TITLE_ROWS, len(below) // 3))
            table = [line for line in below if len(line[1]) == width]
            is_title = even and filled[index] <= width / 2 and _has_a_header(table, cells[0])
        if not is_title:
            return index
    return 0


def _has_a_header(table: Sequence[Line], title: str) -> bool:
    """Return whether the rows under a would-be title begin with a header of their own.

    If not, the would-be title is the header of one column of prose, and the rows were split at
    their own punctuation.
    """
    cells = table[0][1]
    names = [cell.strip() for cell in cells if cell.strip()]
    if any(map(_USUAL_NAME.fullmatch, names)):
        return True
    if (
        len(names) < 2
        or _USUAL_NAME.fullmatch(title.strip())
        or re.search(r"[;\t|]", "".join(names))
    ):
        return False
    is_prose = cells[1].startswith(" ") and (
        len(title.split()) == 1 or any(len(name.split()) > 3 for name in names)
    )
    return not is_prose and not _is_data([cell.strip() for cell in cells], table[1:])


def _is_data(names: Sequence[str], below: Sequence[Line]) -> bool:
    """Return whether a would-be header is data: a cell is like those below, and none is a name."""
    if list(names) == [str(index) for index in range(len(names))]:  # pandas numbers its columns.
        return False
    is_alike = False
    for at, name in enumerate(names):
        rows = (row for _, row in below if at < len(row) and row != names)
        cells = [cell for row in rows if (cell := row[at].strip())]
        if not name or not cells:
            continue
        heads_numbers = all(map(_NUMBER.fullmatch, cells)) and not _NUMBER.fullmatch(name)
        if heads_numbers or _USUAL_NAME.fullmatch(name):
            return False
        shape = _shape(name)
        is_alike |= name in cells or 2 * sum(_shape(cell) == shape for cell in cells) > len(cells)
    return is_alike


def _shape(cell: str) -> str:
    """Return a form that is equal for any two sentences, and for cells that differ in numbers."""
    return (
        "a sentence"
        if _SENTENCE.fullmatch(" ".join(cell[:500].split()))
        else _NUMBER.sub("0", cell)
    )


def _fitted(
    cells: list[str], kept: list[int], where: str, header_line: int, separator: str
) -> list[str]:
    """Return a row's cells in the `kept` columns. Raise if it is short or has text in any other."""
    for index, cell in enumerate(cells):
        if cell.strip() and index not in kept:
            quoting = f", or put quotes round text that has {separator!r}" if separator else ""
            raise AgentoptError(
                f"{where}: cell {index + 1} ({cell[:40]!r}) has no column name on line "
                f"{header_line}. Name the column{quoting}."
            )
    if len(cells) <= kept[-1]:
        raise AgentoptError(
            f"{where}: the row ends after {len(cells)} of the {kept[-1] + 1} cells that line "
            f"{header_line} names. Complete it or remove it; an empty cell needs its {separator!r}."
        )
    return [cells[index] for index in kept]
