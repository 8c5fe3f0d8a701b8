"""Gives one combo's results under the names that AgentOpt uses."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.search.result import SearchResult


@dataclass(frozen=True)
class DatapointResult:
    """This is one scored trial. Its tokens are by model."""

    datapoint_index: int
    score: float
    latency_seconds: float | None
    input_tokens: dict[str, int]
    output_tokens: dict[str, int]


@dataclass(frozen=True)
class ModelResult:
    """Its figures are means over the combo's scored trials. `None` always means unknown."""

    combo: dict[str, str]
    accuracy: float | None
    price: float | None  # This is in USD for one datapoint.
    latency_seconds: float | None
    num_samples: int
    errors: int
    is_best: bool
    pareto: bool
    input_tokens: dict[str, int] = field(repr=False)  # These are totals, by model.
    output_tokens: dict[str, int] = field(repr=False)
    datapoint_results: list[DatapointResult] = field(repr=False)
    attribute: str = field(default="combination", repr=False)
    ungraded: int = field(default=0, repr=False)

    @property
    def model_name(self) -> str:
        return " + ".join(f"{role}={label}" for role, label in self.combo.items())

    @property
    def total_input_tokens(self) -> int:
        return sum(self.input_tokens.values())

    @property
    def total_output_tokens(self) -> int:
        return sum(self.output_tokens.values())


def model_result(search: SearchResult, summary: ComboSummary) -> ModelResult:
    row = search.table.row(summary.combo)
    searched = sorted(row.keys() - search.held_out, key=int)
    trials = [trial for id in searched for trial in row[id] if trial.score is not None]
    return ModelResult(
        combo=search.problem.space.by_role(summary.combo),
        accuracy=summary.score,
        price=summary.cost_usd,
        latency_seconds=summary.latency_s,
        num_samples=summary.trials,
        errors=summary.errors,
        ungraded=summary.ungraded,
        is_best=summary.combo == search.chosen,
        pareto=summary.pareto,
        input_tokens=_tokens(trials, "input"),
        output_tokens=_tokens(trials, "output"),
        datapoint_results=[
            DatapointResult(
                int(t.datapoint),
                t.score or 0.0,
                t.latency_s,
                _tokens([t], "input"),
                _tokens([t], "output"),
            )
            for t in trials
        ],
    )


def _tokens(trials: Iterable[Trial], kind: str) -> dict[str, int]:
    by_model: Counter[str] = Counter()
    for call in (call for trial in trials for call in trial.agent_calls):
        if call.tokens:
            by_model[call.model] += getattr(call.tokens, kind)
    return dict(by_model)
