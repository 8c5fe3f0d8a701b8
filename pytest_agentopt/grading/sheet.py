"""Writes outputs to a spreadsheet for people to label, and reads their labels back."""

import csv
from collections.abc import Iterable, Mapping
from io import StringIO
from pathlib import Path

from pytest_agentopt.core.readers.delimited import MAX_BYTES, parse_sheet
from pytest_agentopt.core.readers.files import format_of, read_bytes, text_of
from pytest_agentopt.core.text import as_a_cell
from pytest_agentopt.grading.labels import ToLabel
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically

# Excel writes a truth value in its user's language.
_PASSES = "1 1.0 1,0 y yes true pass passed ok correct ✓ wahr vrai verdadero verdadeiro vero waar"
_FAILS = "0 0.0 0,0 n no false fail failed wrong incorrect ✗ falsch faux falso onwaar"
VERDICTS = dict.fromkeys(_PASSES.split(), True) | dict.fromkeys(_FAILS.split(), False)


def write_sheet(path: Path, outputs: Iterable[ToLabel]) -> None:
    """Write a CSV file with an empty column of labels. A file that is there may hold labels."""
    if path.exists():
        raise AgentoptError(f"{path} exists. Give another --to, or delete it.")
    if format_of(path) != ".csv" or path.suffix.lower() != ".csv":
        raise AgentoptError(f"the sheet is a CSV file, so end its name with .csv, not {path}")
    # Without the byte order mark, Excel does not read the file as UTF-8.
    text = StringIO()
    text.write("\ufeff")
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerow(["id", "input", "output", "label"])
    writer.writerows([x.id, as_a_cell(x.input), as_a_cell(x.output), ""] for x in outputs)
    write_atomically(path, text.getvalue())


def labels_in(path: Path, known: Mapping[str, ToLabel]) -> tuple[dict[ToLabel, bool], int]:
    """Return a sheet's labels, and how many of its rows have none yet."""
    if format_of(path) in (".xlsx", ".xls", ".ods", ".numbers"):
        raise AgentoptError(f"{path} is a workbook. Save it as CSV UTF-8.")
    # Excel's plain CSV is in a local encoding, which can spoil only the columns that are not read.
    sheet = parse_sheet(text_of(read_bytes(path, MAX_BYTES), path, errors="replace"), path)
    names = [name.casefold() for name in sheet.columns]
    if missing := [name for name in ("id", "label") if name not in names]:
        raise AgentoptError(f"{path} has no column named {missing[0]!r}. Is it a sheet from --to?")
    labels: dict[ToLabel, bool] = {}
    blank = 0
    for line, cells in sheet.rows:
        id_, said = (cells[names.index(name)].strip().casefold() for name in ("id", "label"))
        where = f"{path}, line {line}"
        if not said:
            blank += 1
        elif said not in VERDICTS:
            raise AgentoptError(f"{where}: the label {said!r:.40} is neither yes nor no.")
        elif id_ not in known:
            raise AgentoptError(f"{where}: no stored search has an output with the id {id_!r:.40}.")
        elif labels.setdefault(known[id_], VERDICTS[said]) != VERDICTS[said]:
            raise AgentoptError(f"{where}: an earlier row gives this output the other label.")
    return labels, blank
