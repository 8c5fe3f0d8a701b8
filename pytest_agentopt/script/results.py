"""Holds what `ModelSelector.select_best` returns, with its tables, reports and exports."""

from __future__ import annotations

import csv
import json
import shutil
from collections.abc import Iterator, Mapping
from io import StringIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_agentopt.core.candidates import Candidates
from pytest_agentopt.core.text import as_a_cell
from pytest_agentopt.core.trial import Ending
from pytest_agentopt.report.model import RunReport
from pytest_agentopt.report.views import terminal
from pytest_agentopt.report.views.registry import write_reports
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically
from pytest_agentopt.script import litellm_config
from pytest_agentopt.script.combo_result import ModelResult, model_result
from pytest_agentopt.search.result import SearchResult

if TYPE_CHECKING:
    import pandas as pd

_CSV_COLUMNS = (
    "model_name",
    "accuracy",
    "latency_seconds",
    "input_tokens",
    "output_tokens",
    "price",
    "attribute",
    "is_best",
    "num_samples",
)


class SelectionResults:
    """The results of one search.

    Iterating gives a `ModelResult` for each combo that had a trial, best score first. `complete`
    says whether the search ran to its end. `selection_cost` is the USD that it paid, or None if
    part of that is unknown. With a current combo, `advice` is "switch", "unproven" or "keep", and
    `challenger` is the unproven combo.
    """

    def __init__(
        self,
        run: RunReport,
        search: SearchResult,
        candidates: Candidates,
        seconds: float,
    ) -> None:
        self._run = run
        self._search = search
        self._candidates = candidates
        self.results = [model_result(search, each) for each in search.combos]
        self.complete = search.ending is Ending.COMPLETE and not search.unmeasured_rival
        decision = run.evals[0].decision
        self.advice = decision.advice.value if decision else None
        challenger = decision and decision.challenger
        self.challenger = challenger.labels if challenger else None
        self.selection_wall_time_seconds = seconds
        calls = (*run.unowned_calls, *(call for trial in search.table for call in trial.calls))
        calls += tuple(call for each in run.evals for call in each.discarded_calls)
        unpriced = any(call.cost_usd is None and not call.replayed for call in calls)
        unseen = any(t.score is not None and t.cost_usd is None for t in search.table)
        self.selection_cost = None if unpriced or unseen else run.spent_usd

    def __iter__(self) -> Iterator[ModelResult]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        return self._report(verbose=False)

    def print_summary(self, *, verbose: bool = False) -> None:
        """Print the report that pytest would, or with `verbose` the one that `-v` would."""
        print(self._report(verbose))

    def _report(self, verbose: bool) -> str:
        width = shutil.get_terminal_size((100, 24)).columns
        return terminal.render(self._run, width=width, verbose=verbose)

    def get_best(self, attribute: str | None = None) -> ModelResult | None:
        """Return the chosen combo's results. Unless `complete` is true, it is the best so far."""
        among = self.get_by_attribute(attribute) if attribute else self.results
        return next((each for each in among if each.is_best), None)

    def get_best_combo(self) -> dict[str, str] | None:
        """Return the chosen combo's label for each role, or None if no combo was chosen."""
        best = self.get_best()
        return dict(best.combo) if best else None

    def get_by_attribute(self, attribute: str) -> list[ModelResult]:
        """Filter the results as AgentOpt does. Every result's attribute is "combination"."""
        return [each for each in self.results if each.attribute == attribute]

    def to_dataframe(self, *, trials: bool = False) -> pd.DataFrame:
        """Return a row for each combo or, with `trials`, the trial table that `replay` takes."""
        import pandas as pd

        roles = self._search.problem.space.roles
        rows: list[tuple[object, ...]]
        if trials:
            columns = ["datapoint", "score", "cost_usd", "latency_s", "repeat", "end"]
            columns += ["output", "message"]
            rows = [
                (
                    *(*t.combo, int(t.datapoint), t.score, t.cost_usd, t.latency_s, t.repeat),
                    *(t.end.value, t.output, t.message),
                )
                for t in self._search.table
            ]
        else:
            columns = ["score", "cost_usd", "latency_s", "trials", "errors", "pareto", "chosen"]
            rows = [
                (
                    *(*each.combo.values(), each.accuracy, each.price, each.latency_seconds),
                    *(each.num_samples, each.errors, each.pareto, each.is_best),
                )
                for each in self.results
            ]
        names = [*roles, *(f"trial:{name}" if name in roles else name for name in columns)]
        frame = pd.DataFrame(rows, columns=names)
        return frame.astype(dict.fromkeys(("score", "cost_usd", "latency_s"), float))

    def to_csv(self, path: str | PathLike[str], *, trials: bool = False) -> None:
        """Write a row for each combo in AgentOpt's columns or, with `trials`, the trial table."""
        if trials:
            write_reports(self._run, {"csv": Path(path)})
            return
        text = StringIO()
        writer = csv.writer(text)
        writer.writerow(_CSV_COLUMNS)
        writer.writerows([_cell(getattr(each, name)) for name in _CSV_COLUMNS] for each in self)
        write_atomically(Path(path), text.getvalue())

    def to_json(self, path: str | PathLike[str]) -> None:
        write_reports(self._run, {"json": Path(path)})

    def to_html(self, path: str | PathLike[str]) -> None:
        write_reports(self._run, {"html": Path(path)})

    def export_config(
        self, output_path: str | PathLike[str], api_key_env_vars: Mapping[str, str] | None = None
    ) -> None:
        """Write the chosen models as a LiteLLM `model_list`.

        The file names the variables that hold the keys, and never a key. `api_key_env_vars` maps a
        provider to your own variable.
        """
        search = self._search
        if search.chosen is None or not self.complete:
            why = search.why if self.complete else f"The search stopped: {search.ending_message}"
            raise AgentoptError(f"there is no winner to export. {why}")
        labels = search.problem.space.by_role(search.chosen)
        models = self._candidates.models_of(search.chosen)
        text = litellm_config.render(
            labels,
            {role: name or labels[role] for role, name in models.items()},
            api_key_env_vars or {},
            (call for t in search.table if t.combo == search.chosen for call in t.calls),
        )
        write_atomically(Path(output_path), text)


def _cell(value: object) -> object:
    """Return a value for the CSV file, in a form that a spreadsheet will not run."""
    if isinstance(value, dict):
        return json.dumps(value)
    return as_a_cell(value) if isinstance(value, str) else value
