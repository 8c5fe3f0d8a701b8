"""Reads a dataset from an Excel workbook."""

import io
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_agentopt.core.datasets import base
from pytest_agentopt.core.datasets.csv_file import records_of
from pytest_agentopt.core.fingerprint import as_text
from pytest_agentopt.core.readers.sheet import SAMPLE_ROWS, Line, header_index, sheet_of
from pytest_agentopt.runtime.errors import AgentoptError

_MOST_CELLS = 10_000_000
# This matches the titles of sheets that hold notes, and not data.
_NOTES = re.compile(r"read ?me|notes?|instructions|about|cover|legend", re.IGNORECASE)
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read(path: Path, data: bytes) -> base.Lines:
    """Yield the rows of the workbook's only visible sheet of data."""
    with (
        base.optional_library("openpyxl", "xlsx", path) as openpyxl,
        warnings.catch_warnings(action="ignore"),
    ):
        archive = zipfile.ZipFile(io.BytesIO(data))
        base.check_unpacked(sum(part.file_size for part in archive.infolist()), path)
        results, formulas = (
            openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=only)
            for only in (True, False)
        )
        shown = [each for each in results.worksheets if each.sheet_state == "visible"]
        filled = [each.title for each in shown if next(_filled_rows(each, path), None)]
        filled = [title for title in filled if not _NOTES.fullmatch(title)] or filled
        if len(filled) > 1:
            raise AgentoptError(
                f"{path} has several sheets ({', '.join(filled)}). Hide the others, or pass "
                f"pandas.read_excel(path, sheet_name={filled[0]!r})."
            )
        lines = list(_cells(results[filled[0]], formulas[filled[0]], path)) if filled else []
        # In its read-only mode, openpyxl does not say which cells are merged.
        source = archive.read(results[filled[0]]._worksheet_path) if filled else b""
        merged = {
            x: openpyxl.utils.range_boundaries(x)
            for x in map(bytes.decode, _MERGED.findall(source))
        }
    width = max((len(cells) for _, cells in lines), default=0)
    padded = [(line, cells + [""] * (width - len(cells))) for line, cells in lines]
    unclear = _fill_merged(padded, merged) if padded else {}
    for line, row in records_of(sheet_of(padded, path, separator=""), path):
        if line in unclear:
            cause = f"the merged cells {unclear[line]} span columns or include the header"
            raise base.bad_line(path, line, f"{cause}. Unmerge them")
        yield line, row


def _fill_merged(lines: list[Line], merged: dict[str, tuple[int, int, int, int]]) -> dict[int, str]:
    """Copy each merged cell's value to the rows that it covers, as only the first one stores it.

    Return, by line, the ranges that span several named columns or reach into the header.
    """
    header_line, header = lines[header_index(lines[:SAMPLE_ROWS])]
    numbers, unclear = [line for line, _ in lines], dict[int, str]()
    for name, (left, top, right, bottom) in merged.items():
        rows = lines[bisect_left(numbers, top) : bisect_right(numbers, bottom)]
        if not rows or rows[0][0] != top or not "".join(rows[0][1][left - 1 : left]):
            continue  # It is empty.
        if top <= header_line or any(map(str.strip, header[left:right])):
            unclear |= {line: name for line, _ in rows}
        else:
            for _, cells in rows:
                cells[left - 1] = rows[0][1][left - 1]
    return unclear


def _filled_rows(sheet: Any, path: Path) -> Iterator[tuple[int, Sequence[Any]]]:
    sheet.reset_dimensions()  # Some programs write wrong ones, which would cut the rows off.
    cells = 0
    for line, row in enumerate(sheet.iter_rows(), start=1):
        if (cells := cells + len(row)) > _MOST_CELLS:
            raise AgentoptError(f"{path} has over {_MOST_CELLS:,} cells. Use a sample of it.")
        if any(cell.value is not None for cell in row):
            yield line, row


def _cells(results: Any, formulas: Any, path: Path) -> Iterator[Line]:
    """Yield each row's cells as text, and raise for a formula that has no saved result.

    openpyxl gives either a sheet's formulas or their results, so both views are read in step.
    """
    results.reset_dimensions()
    computed = enumerate(results.iter_rows(), start=1)
    for line, typed in islice(_filled_rows(formulas, path), 2 * base.MAX_DATAPOINTS):
        row = next(row for number, row in computed if number == line)
        for cell, result in zip(typed, row, strict=True):
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                raise AgentoptError(
                    f"{path}, line {line}: the formula in {cell.coordinate} has no saved result. "
                    "Open the workbook in a spreadsheet program, and save it."
                )
        if any(map(str.strip, cells := [_cell_text(each.value) for each in row])):
            yield line, cells


def _cell_text(value: object) -> str:
    """Return a cell as the sheet's CSV would have it, so that both give the same datapoints."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, float):
        value = float(f"{value:.15g}")  # Excel's own precision.
    return (
        value if isinstance(value, str) else as_text(value) or ("" if value is None else str(value))
    )
