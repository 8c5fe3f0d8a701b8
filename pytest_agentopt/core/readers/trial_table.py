"""Reads a trial table from a CSV file or a DataFrame."""

import re
from collections.abc import Sequence
from math import inf, isfinite
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from pytest_agentopt.core.calls import Bounds
from pytest_agentopt.core.readers.delimited import read_sheet
from pytest_agentopt.core.readers.sheet import Line
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

if TYPE_CHECKING:
    from pandas import DataFrame

TableSource: TypeAlias = "str | PathLike[str] | DataFrame | TrialTable"

_FORM = "A trial table has a column for each role, then datapoint, score, cost_usd and latency_s."
# This matches a cell that our export guarded with an apostrophe.
_GUARDED = re.compile(r"'[=+\-@\t\r']")
_UNKNOWN = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})
_TRUTHS = {"true": 1.0, "false": 0.0}
# A number such as 1,234 could have either kind of comma.
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2},\d{3}")
_SCORED = (End.PASSED, End.WRONG, End.AGENT_ERROR, End.OVER_LIMIT, End.PROVIDER_ERROR)
_ENDS = {end.value: end for end in (*_SCORED, End.SKIPPED, End.UNGRADED, End.BROKEN, End.REFUSED)}


def read_table(source: TableSource, eval_name: str | None = None) -> TrialTable:
    """Return one eval's trials. A table of several evals needs `eval_name`.

    The roles are the columns before `datapoint`.
    """
    if isinstance(source, TrialTable):
        return source
    reader = _TableReader(source)
    names = list(reader.by_eval)
    if eval_name is None and len(names) > 1:
        raise AgentoptError(
            f"{reader.name} has the trials of {len(names)} evals ({', '.join(names)}). "
            f"Name one, as in eval_name={names[0]!r}."
        )
    if eval_name is None or "eval" not in reader.at:
        return reader.table(names[0])
    if eval_name not in names:
        raise AgentoptError(f"{reader.name}: {unknown_name('eval', eval_name, names)}")
    return reader.table(eval_name)


def read_tables(source: TableSource) -> list[TrialTable]:
    """Return a trial table for each eval in the source."""
    if isinstance(source, TrialTable):
        return [source]
    reader = _TableReader(source)
    return list(map(reader.table, reader.by_eval))


def _frame_as_text(frame: "DataFrame") -> tuple[list[str], list[Line]]:
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    cells = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    rows = [(number, list(map(str, row))) for number, row in enumerate(cells)]
    return [str(name).strip() for name in frame.columns], [row for row in rows if any(row[1])]


def _unguarded(cell: str) -> str:
    """Remove the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if _GUARDED.match(cell) else cell


class _TableReader:
    """Opens a file or a DataFrame, works out which column holds what, and reads its rows."""

    def __init__(self, source: "str | PathLike[str] | DataFrame") -> None:
        if isinstance(source, str | PathLike):
            sheet = read_sheet(Path(source))
            self._columns, rows = sheet.columns, sheet.rows
            self.name, self._row_word = str(source), "line"
            self._decimal_commas = sheet.separator != ","
        elif hasattr(source, "columns") and hasattr(source, "isna"):
            self._columns, rows = _frame_as_text(source)
            self.name, self._row_word = "the DataFrame", "row"
            self._decimal_commas = False
        else:
            raise AgentoptError(
                f"a trial table is a path or a DataFrame, not {type(source).__name__}"
            )
        keys = [re.sub(r"[\s-]+", "_", name.casefold()) for name in self._columns]
        # The last column named datapoint ends the roles, since a role may have any name.
        first = max((index for index, key in enumerate(keys) if key == "datapoint"), default=0)
        # Our export writes trial:end for its own column where a role is named end.
        self.at = {key.removeprefix("trial:"): at for at, key in enumerate(keys) if at >= first}
        self._roles = [index for index in range(first) if keys[index] not in ("", "unnamed:_0")]
        self._check_columns(self.name)
        if not rows:
            raise AgentoptError(f"{self.name} has no trials. {_FORM}")
        self.by_eval: dict[str, list[Line]] = {}
        for row in rows:
            self.by_eval.setdefault(self._text(row[1], "eval"), []).append(row)

    def _check_columns(self, name: str) -> None:
        for needed in ("datapoint", "score"):
            if needed not in self.at:
                where = "" if needed == "datapoint" else " after datapoint"
                raise AgentoptError(
                    f"{name} has no column {needed!r}{where}: it has "
                    f"{', '.join(self._columns[:12])}. {_FORM}"
                )
        misplaced = {self._columns[index].casefold() for index in self._roles}
        if not self._roles or misplaced & {"cost_usd", "latency_s"}:
            raise AgentoptError(f"{name} must have its roles, alone, before datapoint. {_FORM}")
        for wanted in ("cost_usd", "latency_s"):
            stem = wanted.partition("_")[0]
            alike = [key for key in self.at if key.startswith(stem)]
            if alike and wanted not in self.at:
                column = self._columns[self.at[alike[0]]]
                raise AgentoptError(f"{name} has {column!r} but no {wanted!r}. {_FORM}")

    def table(self, eval_name: str) -> TrialTable:
        rows = self.by_eval[eval_name]
        # An export of several evals leaves empty the roles that this one does not have.
        roles = [index for index in self._roles if any(cells[index] for _, cells in rows)]
        roles = roles or self._roles
        table = TrialTable([_unguarded(self._columns[index]) for index in roles])
        combos: dict[tuple[str, ...], tuple[str, ...]] = {}
        first_lines: dict[tuple[tuple[str, ...], str, int], int] = {}
        for line, cells in rows:
            try:
                typed = tuple([cells[index] for index in roles])
                if typed not in combos:
                    combos[typed] = self._combo(typed, table.roles)
                trial = self._trial(combos[typed], cells)
                earlier = first_lines.setdefault((trial.combo, trial.datapoint, trial.repeat), line)
                if earlier != line:
                    raise AgentoptError(
                        f"the same combo and datapoint as {self._row_word} {earlier}. "
                        "Remove one, or number them in a column named repeat."
                    )
            except AgentoptError as error:
                raise AgentoptError(f"{self.name}, {self._row_word} {line}: {error}") from None
            table.add(trial)
        return table

    def _text(self, cells: Sequence[str], key: str) -> str:
        return _unguarded(cells[self.at[key]]) if key in self.at else ""

    def _combo(self, typed: Sequence[str], roles: Sequence[str]) -> tuple[str, ...]:
        for role, label in zip(roles, typed, strict=True):
            if not label.strip():
                raise AgentoptError(f"{role} is empty. Every row needs a candidate for each role.")
        return tuple(_unguarded(label.replace("\xa0", " ").strip(" ")) for label in typed)

    def _trial(self, combo: tuple[str, ...], cells: Sequence[str]) -> Trial:
        datapoint = self._text(cells, "datapoint").strip(" \xa0")
        if not datapoint.strip():
            raise AgentoptError("datapoint is empty. Every row needs one.")
        score = self._number(cells, "score", most=1.0)
        cost = self._number(cells, "cost_usd")
        end = _ENDS.get(self._text(cells, "end").strip().casefold())
        if end is None or (end in _SCORED) != (score is not None):
            end = End.SKIPPED if score is None else End.PASSED if score else End.WRONG
        return Trial(
            combo,
            datapoint,
            end,
            score,
            cost,
            self._number(cells, "latency_s"),
            repeat=int(self._number(cells, "repeat") or 0),
            unknown_cost="" if cost is not None else "the table has no cost_usd for it. Fill it in",
            answer=self._text(cells, "answer") or None,
            cost_bounds=self._cost_bounds(cells) if cost is None else None,
        )

    def _cost_bounds(self, cells: Sequence[str]) -> Bounds | None:
        low, high = (self._number(cells, f"cost_{end}_usd") for end in ("low", "high"))
        if low is not None and high is not None and high < low:
            raise AgentoptError("cost_high_usd is under cost_low_usd. Swap them.")
        return None if low is None else Bounds(low, inf if high is None else high)

    def _number(self, cells: Sequence[str], key: str, most: float = inf) -> float | None:
        """Return a cell as a number from 0 to `most`, or None if it is absent or unknown."""
        if key not in self.at:
            return None
        typed = cells[self.at[key]]
        try:
            number = float(typed)
        except ValueError:
            number = self._spelled_otherwise(typed.strip().casefold(), key)
        if isfinite(number) and 0 <= number <= most:
            return number
        if typed.strip().casefold() in _UNKNOWN:
            return None
        wanted = "from 0 to 1" if most == 1 else "of 0 or more"
        raise AgentoptError(
            f"{key} is {typed!r}. Write a plain number {wanted}, or leave it empty if unknown."
        )

    def _spelled_otherwise(self, text: str, key: str) -> float:
        """Read a number such as "85%", "$0.02", "0,5" or "true".

        Return infinity, which the caller refuses, if it is no number or could be either of two.
        """
        if key == "score" and text in _TRUTHS:
            return _TRUTHS[text]
        scale = 100 if key == "score" and text.endswith("%") else 1
        text = text.strip({"score": "% \xa0", "cost_usd": "$ \xa0"}.get(key, ""))
        if self._decimal_commas or not _THOUSANDS_OR_DECIMALS.fullmatch(text):
            text = text.replace(",", ".")
        try:
            return float(text) / scale
        except ValueError:
            return inf
