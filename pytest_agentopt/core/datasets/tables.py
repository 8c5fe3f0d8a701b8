"""Datasets that are tables: delimited text, Excel workbooks and Parquet."""

import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, time
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_agentopt.core.fingerprint import as_text
from pytest_agentopt.core.readers.delimited import parse_sheet
from pytest_agentopt.core.readers.sheet import Line, Sheet, sheet_of
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import text_of

MAX_DATAPOINTS = 100_000
MAX_UNPACKED_BYTES = 500_000_000

Lines = Iterator[tuple[int, object]]

_MOST_CELLS = 10_000_000
_NOTES = re.compile(r"read ?me|notes?|instructions|about|cover|legend", re.IGNORECASE)
_TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|somme|suma|average|mean)"
    r"( \w+)?:?",
    re.IGNORECASE,
)


def read_delimited(path: Path, data: bytes) -> Lines:
    return _records(parse_sheet(text_of(data, path), path), path)


def read_workbook(path: Path, data: bytes) -> Lines:
    with _library("openpyxl", "xlsx", path) as openpyxl, warnings.catch_warnings(action="ignore"):
        parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
        _check_unpacked(sum(part.file_size for part in parts), path)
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
    width = max((len(cells) for _, cells in lines), default=0)
    padded = [(line, cells + [""] * (width - len(cells))) for line, cells in lines]
    return _records(sheet_of(padded, path, separator=""), path)


def read_parquet(path: Path, data: bytes) -> Lines:
    rows: list[dict[str, object]] = []
    with _library("pyarrow.parquet", "parquet", path) as parquet:
        file, unpacked = parquet.ParquetFile(io.BytesIO(data)), 0
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        _check_unpacked(sum(group.total_byte_size for group in groups), path)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        if twice := [name for name in names if names.count(name) > 1]:
            raise AgentoptError(f"{path}: two columns are named {twice[0]!r}. Rename one.")
        for batch in file.iter_batches(batch_size=256, columns=names):
            _check_unpacked(unpacked := unpacked + batch.nbytes, path)
            rows += batch.to_pylist()
            if len(rows) > MAX_DATAPOINTS:
                break
    return enumerate(rows, start=1)


@contextmanager
def _library(module: str, extra: str, path: Path) -> Iterator[Any]:
    try:
        library = import_module(module)
    except ImportError:
        raise AgentoptError(
            f'to read {path}, run: pip install "pytest-agentopt[{extra}]"'
        ) from None
    try:
        yield library
    except AgentoptError:
        raise
    except Exception as error:  # A damaged file can raise anything.
        raise AgentoptError(f"cannot read {path} as {extra}: {error}. Save it again.") from None


def _check_unpacked(size: int, path: Path) -> None:
    if size > MAX_UNPACKED_BYTES:
        most = MAX_UNPACKED_BYTES // 10**6
        raise AgentoptError(f"{path} unpacks to over {most} MB. Use a sample of it.")


def _filled_rows(sheet: Any, path: Path) -> Iterator[tuple[int, Sequence[Any]]]:
    sheet.reset_dimensions()  # Some programs write wrong ones, which would cut the rows off.
    cells = 0
    for line, row in enumerate(sheet.iter_rows(), start=1):
        if (cells := cells + len(row)) > _MOST_CELLS:
            raise AgentoptError(f"{path} has over {_MOST_CELLS:,} cells. Use a sample of it.")
        if any(cell.value is not None for cell in row):
            yield line, row


def _cells(results: Any, formulas: Any, path: Path) -> Iterator[Line]:
    results.reset_dimensions()
    computed = enumerate(results.iter_rows(), start=1)
    for line, typed in islice(_filled_rows(formulas, path), 2 * MAX_DATAPOINTS):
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
    """As the sheet's CSV would have it, so that the format does not change the datapoints."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, float):
        value = float(f"{value:.15g}")  # Excel's own precision.
    return (
        value if isinstance(value, str) else as_text(value) or ("" if value is None else str(value))
    )


def _records(sheet: Sheet, path: Path) -> Lines:
    rows = sheet.rows
    if len(rows) > 1 and _is_labelled_total(rows[-1][1]) and _sums_up(rows):
        rows = rows[:-1]
    for line, cells in rows:
        if len(cells) > 1 and cells == sheet.columns:
            raise AgentoptError(f"{path}, line {line}: this row repeats the header. Remove it.")
        if _may_be_a_total(line, cells, rows):
            raise AgentoptError(f"{path}, line {line}: this row looks like a total. Remove it.")
        # A column with no name is a row number, which would tie ids to the order of the rows.
        yield line, {name: cell for name, cell in zip(sheet.columns, cells, strict=True) if name}


def _may_be_a_total(line: int, cells: Sequence[str], rows: Sequence[Line]) -> bool:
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
    for *above, last in zip(*(cells for _, cells in rows), strict=True):
        total = _number(last)
        if total and math.isclose(sum(_number(x) or 0.0 for x in above), total, rel_tol=1e-6):
            return True
    return False


def _words(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip() and _number(cell) is None]


def _number(cell: str) -> float | None:
    text = re.sub(r",(?=\d{3}\b)", "", cell.strip(" $€£%\xa0")).replace(",", ".")
    return float(text) if re.fullmatch(r"[-+]?\d+(\.\d+)?", text) else None
