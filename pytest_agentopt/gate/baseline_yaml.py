"""Converts a baseline to and from its form in the lockfile, with one line for each datapoint.

PyYAML reads and writes the file. A datapoint's line is one string in a format of our own, so that a
large baseline stays small and its diff shows one line for each changed datapoint.
"""

import math
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from pytest_agentopt.core.calls import Bounds, Rates
from pytest_agentopt.gate.baseline import Baseline, BaselineRow, Rivals, RoleUsage, Sample
from pytest_agentopt.gate.role_records import RoleRecord
from pytest_agentopt.runtime.plain_yaml import RESTORE, OneLine, Section

_UNKNOWN = "?"
_NO_SAMPLE = "-"
_BETWEEN_REPEATS = "|"
_KEYS = (
    *("combo", "policy", "candidates", "prices", "rivals", "metrics", "roles", "datapoints"),
    *("cost_bounds", "failed_asserts", "first_sample", "challenger_rivals"),
    *("role_records", "chosen_scores", "chosen_rivals", "graders"),
)
_PROMPT_PART = re.compile(r"(system|user) (start|end) [1-9]\d* \w+")
_RATES = ("input", "output", "cache_read", "cache_write")


def baseline_to_yaml(baseline: Baseline) -> dict[str, Any]:
    samples = baseline.samples
    metrics = sorted({name for sample in samples for name in sample.metrics})
    roles = sorted({role for sample in samples for role in sample.usage})
    parts = {
        "combo": dict(baseline.combo),
        "policy": baseline.policy,
        "candidates": baseline.candidates,
        "prices": [
            OneLine(model=model, **{key: x for key, x in asdict(rates).items() if x is not None})
            for model, every in baseline.prices.items()
            for rates in every
        ],
        "rivals": _rivals_to_yaml(baseline.rivals),
        "challenger_rivals": _rivals_to_yaml(baseline.challenger_rivals),
        "chosen_scores": OneLine(sorted(baseline.chosen_scores.items())),
        "chosen_rivals": _rivals_to_yaml(baseline.chosen_rivals),
        "first_sample": baseline.first_sample,
        "role_records": {role: OneLine(x._asdict()) for role, x in baseline.role_records.items()},
        "graders": " ".join(sorted(baseline.graders)),
        "metrics": metrics,
        "roles": roles,
        # Sorted, so that reordering a dataset changes nothing.
        "datapoints": {
            key: _row_text(baseline.rows[key], metrics, roles) for key in sorted(baseline.rows)
        },
        # Bounds have their own key, so that a release without them reads these costs as unknown.
        "cost_bounds": {
            key: _bounds_text(row)
            for key, row in sorted(baseline.rows.items())
            if any(sample and sample.cost_bounds for sample in row.samples)
        },
    }
    written: dict[str, Any] = {key: x for key, x in parts.items() if x or key == "combo"}
    # An empty list is written too, because it says that every graded trial passed.
    if any(each.passed_if_graded is not None for each in samples):
        written["failed_asserts"] = [
            _sample_name(key, repeat)
            for key, row in sorted(baseline.rows.items())
            for repeat, sample in enumerate(row.samples)
            if sample and sample.score and not sample.passed
        ]
    return written


def baseline_from_yaml(section: Section) -> Baseline:
    """Return the baseline in this section, or raise an error that names the damaged line."""
    section.refuse_misspelt(_KEYS)
    metrics, roles = (
        [str(name) for name in section.need(key, list)] if key in section else []
        for key in ("metrics", "roles")
    )
    prices: dict[str, tuple[Rates, ...]] = {}
    for price in section.parts("prices"):
        model = price.need("model", str)
        prices[model] = (*prices.get(model, ()), _rates(price))
    rows = section.need("datapoints", Section)
    bounds, records = section.part("cost_bounds"), section.part("role_records")
    read = {key: _with_bounds(_row(rows, key, metrics, roles), bounds, key) for key in rows}
    if "failed_asserts" in section:
        failed = set(map(str, section.need("failed_asserts", list)))
        read = {key: _with_asserts(row, key, failed) for key, row in read.items()}
    return Baseline(
        {role: str(label) for role, label in section.need("combo", Section).items()},
        read,
        prices,
        str(section.get("policy") or ""),
        str(section.get("candidates") or ""),
        _rivals_from_yaml(section.part("rivals")),
        _first_sample(section, read),
        _rivals_from_yaml(section.part("challenger_rivals")),
        {role: _record(records, role) for role in records},
        _chosen_scores(section.part("chosen_scores")),
        _rivals_from_yaml(section.part("chosen_rivals")),
        frozenset(str(section.get("graders") or "").split()),
    )


def _record(records: Section, role: str) -> RoleRecord:
    given = records.need(role, Section)
    try:
        prompt = {part: str(text) for part, text in given.part("prompt").items()}
        if not all(_PROMPT_PART.fullmatch(f"{part} {text}") for part, text in prompt.items()):
            raise ValueError(prompt)
        return RoleRecord(
            tuple(map(str, given.need("models", list))),
            float(given["cost_share"]),
            prompt,
            given.need("fixed_chars", int),
            {key: int(tokens) for key, tokens in given.part("first_inputs").items()},
        )
    except (KeyError, TypeError, ValueError):
        raise records.error(role, f"the record of {role!r} is damaged. {RESTORE}") from None


def _chosen_scores(section: Section) -> dict[str, float]:
    for key, score in section.items():
        if not (isinstance(score, int | float) and 0 <= score <= 1):
            raise section.error(key, f"a score must be from 0 to 1. {RESTORE}")
    return {key: float(score) for key, score in section.items()}


def _first_sample(section: Section, rows: Mapping[str, BaselineRow]) -> int:
    first = section.need("first_sample", int) if "first_sample" in section else 0
    if first < 0 or (first and min((len(row.samples) for row in rows.values()), default=0) < 2):
        raise section.error("first_sample", f"each datapoint must have its samples. {RESTORE}")
    return first


def _row_text(row: BaselineRow, metrics: Sequence[str], roles: Sequence[str]) -> str:
    repeats = (_sample_text(each, metrics, roles) if each else _NO_SAMPLE for each in row.samples)
    return f"{row.fingerprint} {f' {_BETWEEN_REPEATS} '.join(repeats)}"


def _bounds_text(row: BaselineRow) -> str:
    every = (sample and sample.cost_bounds for sample in row.samples)
    texts = (" to ".join(map(_number_text, each)) if each else _NO_SAMPLE for each in every)
    return f" {_BETWEEN_REPEATS} ".join(texts)


def _with_bounds(row: BaselineRow, section: Section, key: str) -> BaselineRow:
    """Return the row with the bounds that the `cost_bounds` section has for it."""
    if key not in section:
        return row
    samples = []
    try:
        for sample, text in zip(
            row.samples, str(section[key]).split(_BETWEEN_REPEATS), strict=True
        ):
            if sample and sample.cost_usd is None and text.strip() != _NO_SAMPLE:
                low, high = map(float, text.split(" to "))
                if not 0 <= low <= high or low == math.inf:
                    raise ValueError(text)
                sample = sample._replace(cost_bounds=Bounds(low, high))
            samples.append(sample)
    except ValueError:
        raise section.error(key, f"cost bounds must be LOW to HIGH in USD. {RESTORE}") from None
    return row._replace(samples=tuple(samples))


def _with_asserts(row: BaselineRow, key: str, failed: Container[str]) -> BaselineRow:
    """Return the row with each sample marked by whether `failed_asserts` names it."""
    samples = (
        each and each.having_passed(_sample_name(key, repeat) not in failed)
        for repeat, each in enumerate(row.samples)
    )
    return row._replace(samples=tuple(samples))


def _sample_name(key: str, repeat: int) -> str:
    """Return the name of a sample in `failed_asserts`, such as "q7" or "q7 #2"."""
    return f"{key} #{repeat + 1}" if repeat else key


def _sample_text(sample: Sample, metrics: Sequence[str], roles: Sequence[str]) -> str:
    numbers = [sample.score, sample.cost_usd, sample.latency_s, *map(sample.metrics.get, metrics)]
    usage = ("/".join(map(_number_text, sample.usage.get(role, RoleUsage()))) for role in roles)
    return " ".join([*map(_number_text, numbers), *usage])


def _number_text(number: float | None) -> str:
    return _UNKNOWN if number is None else repr(float(number)).removesuffix(".0")


def _row(rows: Section, key: str, metrics: Sequence[str], roles: Sequence[str]) -> BaselineRow:
    try:
        fingerprint, repeats = str(rows[key]).split(maxsplit=1)
        cells = (text.split() for text in repeats.split(_BETWEEN_REPEATS))
        return BaselineRow(fingerprint, tuple(_sample(each, metrics, roles) for each in cells))
    except ValueError:
        columns = ", ".join(["fingerprint", "score from 0 to 1", "USD", "seconds", *metrics])
        usage = "".join(f", calls/input/output of {role}" for role in roles)
        raise rows.error(key, f"datapoint {key!r} must hold {columns}{usage}. {RESTORE}") from None


def _sample(cells: Sequence[str], metrics: Sequence[str], roles: Sequence[str]) -> Sample | None:
    if cells == [_NO_SAMPLE]:
        return None
    numbers = 3 + len(metrics)
    score, cost, latency, *values = map(_number, cells[:numbers])
    if score is None or not 0 <= score <= 1 or (cost or 0) < 0 or (latency or 0) < 0:
        raise ValueError(cells)
    usage = dict(zip(roles, map(_usage, cells[numbers:]), strict=True))
    return Sample(
        score,
        cost,
        latency,
        {name: value for name, value in zip(metrics, values, strict=True) if value is not None},
        {role: each for role, each in usage.items() if each.calls},
    )


def _number(text: str) -> float | None:
    if text == _UNKNOWN:
        return None
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _usage(text: str) -> RoleUsage:
    calls, *tokens = text.split("/")
    read, written = (None if each == _UNKNOWN else int(each) for each in tokens)
    return RoleUsage(int(calls), read, written)


def _rates(price: Section) -> Rates:
    for key in _RATES:
        rate = price.get(key, 0 if key.startswith("cache") else None)
        if not isinstance(rate, int | float) or not 0 <= rate < math.inf:
            raise price.error(key, f"the price {key!r} must be a number of 0 or more. {RESTORE}")
    return Rates(str(price.get("entry", "")), **{key: price[key] for key in _RATES if key in price})


def _rivals_to_yaml(by_measure: Mapping[str, Rivals]) -> dict[str, str]:
    return {
        name: " ".join(f"{rank}:{gap:g}" for rank, gap in rivals.items())
        for name, rivals in by_measure.items()
    }


def _rivals_from_yaml(section: Section) -> dict[str, Rivals]:
    return {name: _rivals(section, name) for name in section}


def _rivals(section: Section, name: str) -> Rivals:
    try:
        pairs = (each.split(":") for each in str(section[name]).split())
        return {int(rank): float(gap) for rank, gap in pairs}
    except ValueError:
        raise section.error(name, f"rivals must be RANK:GAP pairs. {RESTORE}") from None
