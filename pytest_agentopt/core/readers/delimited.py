"""Reads CSV and TSV as people save it: any usual separator, title rows, empty rows and columns."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pytest_agentopt.core.readers.files import format_of, read_bytes, text_of
from pytest_agentopt.core.readers.sheet import SAMPLE_ROWS, Line, Sheet, header_index, sheet_of
from pytest_agentopt.runtime.errors import AgentoptError

MAX_BYTES = 500_000_000

_SEPARATORS = ",;\t|"
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', re.IGNORECASE)  # Excel's.


def read_sheet(path: Path) -> Sheet:
    return parse_sheet(text_of(read_bytes(path, MAX_BYTES), path), path)


def parse_sheet(text: str, path: Path) -> Sheet:
    if "\0" in text:
        raise AgentoptError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
    if declared := _DECLARED_SEPARATOR.match(text):
        text, separator = text[declared.end() :], declared[1]
    else:
        usual = "\t" if format_of(path) in (".tsv", ".tab", ".txt") else ","
        separator = max(usual + _SEPARATORS, key=lambda each: _fit(text, each))
    lines = list(_lines(text, separator, path, spaced=_is_spaced(text, separator)))
    return sheet_of(lines, path, separator)


def _lines(
    text: str, separator: str, path: Path | None = None, *, spaced: bool = False
) -> Iterator[Line]:
    """Yield the rows that are not empty. Broken quoting is an error only if `path` is given."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        strict=bool(path),
        skipinitialspace=spaced,
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise AgentoptError(
            f"{path}, line {line}: a quoted cell is not closed properly ({error}). "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from error


def _is_spaced(text: str, separator: str) -> bool:
    """Return whether the header has a space after each separator, as a hand-typed one does."""
    sample = list(islice(_lines(text, separator), SAMPLE_ROWS))
    later_names = sample[header_index(sample)][1][1:] if sample else []
    return any(later_names) and all(name.startswith(" ") for name in later_names if name)


def _fit(text: str, separator: str) -> tuple[float, int, int]:
    """Return a key for how well a separator explains the file. Higher is better.

    The key is the share of rows as wide as the header, then how early the header is, then its
    width.
    """
    sample = list(islice(_lines(text, separator), SAMPLE_ROWS))
    start = header_index(sample)
    if not sample or len(sample[start][1]) < 2:
        return 0.0, 0, 0
    width = len(sample[start][1])
    even = sum(len(cells) == width for _, cells in sample[start:]) / len(sample[start:])
    return round(even, 1), -start, width
