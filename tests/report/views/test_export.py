import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from pytest_agentopt import replay
from pytest_agentopt.core.problem import Datapoint
from pytest_agentopt.core.readers.trial_table import read_table
from pytest_agentopt.core.trial import End
from pytest_agentopt.report.views.registry import write_reports
from pytest_agentopt.runtime.errors import AgentoptError
from tests.report.simulation import CASCADE, TWO_ROLES, as_json, gate, qa, run_of, search

COMBO_KEYS = {"combo", "trials", "errors", "score", "cost_usd", "latency_s", "pareto"}


@pytest.fixture
def export(tmp_path):
    def write(*reports):
        path = tmp_path / "trials.csv"
        write_reports(run_of(*reports), {"csv": path})
        with path.open(encoding="utf-8", newline="") as file:
            return path, list(csv.DictReader(file))

    return write


def test_json_has_the_fixed_keys():
    document = as_json(search(TWO_ROLES, qa))
    [entry] = document["evals"]
    assert (document["version"], document["spent_usd"]) == (1, pytest.approx(2.664))
    assert (entry["name"], entry["selector"], entry["trials"]) == ("test_qa", "brute_force", 360)
    assert entry["chosen"] == {"planner": "small", "solver": "large"}
    assert {key: entry["combos"][0][key] for key in COMBO_KEYS} == {
        "combo": entry["chosen"],
        "trials": 40,
        "errors": 0,
        "score": pytest.approx(0.9),
        "cost_usd": pytest.approx(0.0101),
        "latency_s": 1.0,
        "pareto": True,
    }
    assert "role_matters" in [each["kind"] for each in entry["findings"]]


def test_json_of_a_gate_has_them_too_with_every_flip():
    report = gate(qa, lambda combo, number: 0)
    [entry] = as_json(report, mode="gate")["evals"]
    assert (entry["chosen"], entry["passed"]) == ({"solver": "small"}, False)
    assert entry["trials"] == entry["combos"][0]["trials"] == len(report.table)
    assert entry["combos"][0].keys() >= COMBO_KEYS
    assert entry["verdict"]["reasons"][0]["cause"] == "regression"
    assert len(entry["verdict"]["flips"]) == len(report.verdict.flips) > 0


def test_json_is_strict_and_unknown_is_null():
    report = search({"m": "ab"}, lambda *_: {"score": np.float32(0.5), "cost_usd": None})
    report = replace(report, search=replace(report.search, confidence=float("nan")))
    [entry] = as_json(report)["evals"]
    assert (entry["combos"][0]["score"], entry["combos"][0]["cost_usd"]) == (0.5, None)
    assert entry["confidence"] is entry["brute_force_usd"] is None


def test_json_has_a_policys_figures_but_not_its_document():
    document = as_json(replace(search(TWO_ROLES, qa), policy=CASCADE))
    assert document["evals"][0]["policy"]["saving"] == pytest.approx(0.4)
    assert "PROMPT-WORD" not in json.dumps(document)


def test_csv_is_the_trial_table_at_full_precision(export):
    def agent(combo, number):
        fields = {"score": np.float64(1 / 3), "cost_usd": 1e-7 / 3, "metrics": {"gap": -2.5}}
        return fields if number else {"end": End.SKIPPED, "cost_usd": None}

    _, rows = export(search(TWO_ROLES, agent, 2, repeats=2))
    assert list(rows[0])[:6] == ["planner", "solver", "datapoint", "score", "cost_usd", "latency_s"]
    assert len(rows) == 36
    assert {
        (row["end"], row["score"], row["cost_usd"], row["metric:gap"], row["repeat"])
        for row in rows
    } == {
        (*cells, repeat)
        for cells in [("passed", repr(1 / 3), repr(1e-7 / 3), "-2.5"), ("skipped", "", "", "")]
        for repeat in "01"
    }


def test_csv_text_cannot_run_in_a_spreadsheet_and_reads_back_unchanged(export):
    texts = ["=1+1", "+a", "-1", "@x", "\tt", "\rr", "'q", "'=x", 'a,"b"\nc', "007", "NA", "é"]
    report = search({"=role": texts}, lambda *_: 1, [Datapoint(text) for text in texts])
    path, rows = export(report)
    cells = [cell for row in rows for pair in row.items() for cell in pair]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@", "\t", "\r"))]
    table = read_table(path)
    assert table.roles == ("=role",)
    assert [(t.combo, t.datapoint) for t in table] == [(t.combo, t.datapoint) for t in report.table]


@pytest.mark.parametrize("role", ["critic", "answer", "end", "eval", "repeat"])
def test_evals_with_different_roles_can_each_be_replayed(export, role):
    other = search({role: "ab"}, lambda combo, n: combo[role] == "b", 5, name="other", repeats=2)
    path, _ = export(search(TWO_ROLES, qa), other)
    assert replay(path, "brute_force", eval_name="other").chosen == {role: "b"}
    again = replay(path, "brute_force", eval_name="test_qa")
    assert again.chosen == {"planner": "small", "solver": "large"}
    assert again.spent_usd == pytest.approx(2.664)


def test_a_bad_path_does_not_cost_the_other_reports(tmp_path):
    paths = {"json": tmp_path, "csv": tmp_path / "new" / "trials.csv"}
    with pytest.raises(AgentoptError, match="cannot write"):
        write_reports(run_of(search(TWO_ROLES, qa, 2)), paths)
    assert paths["csv"].exists()


@pytest.mark.parametrize("include_outputs", [True, False])
def test_a_setting_keeps_prompts_outputs_and_failures_out_of_every_file(tmp_path, include_outputs):
    def agent(combo, number):
        crash = {"end": End.AGENT_ERROR, "score": 0.0, "cause": "E", "message": "PRIVATE-MESSAGE"}
        return {"score": 1.0, "output": "PRIVATE-OUTPUT", "answer": "PRIVATE"} if number else crash

    report = search({"m": "ab"}, agent, [Datapoint(id_, prompt="PRIVATE-PROMPT") for id_ in "xy"])
    paths = {kind: tmp_path / kind for kind in ("json", "csv", "html", "markdown")}
    write_reports(run_of(report, include_outputs=include_outputs), paths)
    text = "".join(path.read_text(encoding="utf-8") for path in paths.values())
    for word in ("PRIVATE", "PRIVATE-MESSAGE", "PRIVATE-OUTPUT", "PRIVATE-PROMPT"):
        assert (word in text) == include_outputs
