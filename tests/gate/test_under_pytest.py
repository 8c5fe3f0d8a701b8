"""The gate as users run it: under pytest, with the `openai` SDK and a loopback provider."""

import json
from xml.etree import ElementTree

import pytest

from pytest_agentopt import locked
from tests.support.project import QA, by_skill, question_number, said
from tests.support.provider import Reply

FRESH = "--agentopt-cache=refresh"


def entry(name="test_qa", model="large"):
    return f"  {name}:\n    combo: {{solver: {model}}}\n"


def lock(project, *entries):
    project.lock_path.write_text("version: 1\nevals:\n" + "".join(entries or [entry()]))
    assert project.run("--agentopt-rebase").ret == 0
    project.provider.requests.clear()


def gate(project, *args, **options):
    before = project.lock_path.exists() and project.lock_path.read_bytes()
    result = project.run("--agentopt-gate", *args, **options)
    assert (project.lock_path.exists() and project.lock_path.read_bytes()) == before
    return result


def verdicts(project, *args):
    """Whether each verdict item in the JUnit report passed."""
    gate(project, "--junitxml=junit.xml", *args)
    cases = ElementTree.parse(project.path / "junit.xml").iter("testcase")
    passed = {case.get("name"): case.find("failure") is None for case in cases}
    return {name: passed[name] for name in passed if name.endswith("[verdict]")}


def forgetful(request):
    return "no idea" if question_number(request) % 10 < 6 else by_skill(request)


@pytest.fixture
def locked_qa(project):
    project.qa()
    lock(project)
    return project


def test_from_a_search_through_a_regression_to_a_new_baseline(project):
    project.qa()
    assert project.search().ret == 0
    assert locked("test_qa") == {"solver": "large"}
    project.provider.requests.clear()

    unchanged = gate(project)
    assert unchanged.ret == 0
    assert "could detect a drop of about" in said(unchanged)
    assert "10 of 10 calls were replayed" in said(unchanged)
    assert not project.provider.requests

    project.provider.script = forgetful
    worse = gate(project, FRESH, "--junitxml=junit.xml", "--agentopt-json=out.json")
    assert worse.ret == 1
    assert {request.model for request in project.provider.requests} == {"large"}
    (case,) = ElementTree.parse(project.path / "junit.xml").findall(".//testcase[failure]")
    assert case.get("name") == "test_qa[verdict]"
    assert "The score dropped 60.0 points" in case.find("failure").text

    flips = project.result["verdict"]["flips"]
    assert [flip["datapoint"] for flip in flips] == [f"q{n}" for n in range(6)]
    assert flips[0]["rerun_id"] in said(worse)
    project.run(flips[0]["rerun_id"]).assert_outcomes(failed=1)

    assert "pytest test_evals.py::test_qa --agentopt-rebase" in said(worse)
    assert project.run("test_evals.py::test_qa", "--agentopt-rebase").ret == 0
    assert gate(project, FRESH).ret == 0


def test_each_eval_is_an_item_for_x_and_lf_and_is_rebased_alone(project):
    second = QA.replace("test_qa", "test_second").replace('"]) ==', '"] + "!") ==')
    project.evals((QA + second).format(arguments=""))
    lock(project, entry(), entry("test_second", "medium"))
    other = project.lock["baselines"]["test_second"]
    project.provider.script = lambda r: by_skill(r) if r.model == "medium" else "no idea"

    assert verdicts(project, FRESH, "-x") == {"test_qa[verdict]": False}
    assert {request.model for request in project.provider.requests} == {"large"}
    assert verdicts(project) == {"test_qa[verdict]": False, "test_second[verdict]": True}
    assert verdicts(project, "--lf") == {"test_qa[verdict]": False}
    assert project.run("test_evals.py::test_qa", "--agentopt-rebase").ret == 0
    assert project.lock["baselines"]["test_second"] == other


def test_more_tokens_fail_and_a_new_price_does_not(locked_qa):
    locked_qa.qa('prices={"large": {"input": 300, "output": 0}}')
    repriced = gate(locked_qa)
    assert repriced.ret == 0
    assert "The price list changed: large input $100.00 -> $300.00" in said(repriced)

    locked_qa.provider.script = lambda request: Reply(by_skill(request), input_tokens=1250)
    dearer = gate(locked_qa, FRESH)
    assert dearer.ret == 1
    assert "The cost rose 25.0%" in said(dearer)
    assert "solver input tokens 1,000 -> 1,250" in said(dearer)


def test_a_certain_regression_stops_at_the_same_point_at_any_concurrency(project):
    project.dataset(60)
    project.qa()
    lock(project)
    project.provider.script = lambda request: "no idea"
    found = []
    for concurrency in (1, 8):
        gate(project, FRESH, f"--agentopt-concurrency={concurrency}", "--agentopt-json=out.json")
        found.append(project.result["verdict"])
    assert len(project.provider.requests) == 2 * 20
    assert found[0]["stopped_early"]
    assert found[0]["flips"] == found[1]["flips"]


def test_slices_metrics_and_hard_limits_come_from_the_marker(project):
    rows = [{"id": n, "topic": "ab"[n % 2]} for n in range(20)]
    source = """
        @pytest.mark.agentopt(models={{"solver": MODELS}}, dataset={rows}, slice_by="topic",
                              max_cost=0.15, gate={{"metrics": {{"turns": {{"max_rise": 1}}}}}})
        def test_qa(combo, datapoint, trial):
            trial.add_cost({cost})
            trial.metric("turns", {turns})
            assert datapoint["topic"] == {topic!r}
    """
    project.evals(source.format(rows=rows, cost=0.145, turns=2, topic="a"))
    lock(project)
    project.evals(source.format(rows=rows, cost=0.155, turns=10, topic="b"))
    result = said(gate(project))
    assert "dropped 100.0 points in the slice 'a'" in result
    assert "The metric 'turns' rose from 2 to 10" in result
    assert "over max_cost=0.15" in result


def test_changed_datapoints_are_listed_until_the_baseline_is_stale(locked_qa):
    rows = [json.loads(line) for line in (locked_qa.path / "qa.jsonl").read_text().splitlines()]
    rows[0]["answer"] = "harder"
    rows[1] = {"id": "new", "question": "question 11", "answer": "harder"}
    locked_qa.write("qa.jsonl", "\n".join(map(json.dumps, reversed(rows))))
    result = gate(locked_qa)
    assert result.ret == 0
    assert "Edited, and still compared (1): q0." in said(result)
    for what, datapoint in [("Added", "new"), ("Removed", "q1")]:
        assert f"{what}, so not compared (1): {datapoint}." in said(result)

    locked_qa.dataset(30)
    stale = gate(locked_qa)
    assert stale.ret == 1
    assert "stale" in said(stale)


@pytest.mark.parametrize(
    ("status", "words", "fix"),
    [(404, "refused the locked solver=large", "selector=auto"), (503, "outage", "gate")],
)
def test_a_provider_that_will_not_answer_fails_the_gate(locked_qa, status, words, fix):
    locked_qa.provider.script = lambda request: Reply("Gone", status, headers={"retry-after": "0"})
    result = gate(locked_qa, FRESH)
    assert result.ret == 1
    assert words in said(result)
    assert f"test_qa --agentopt-{fix}" in said(result)
    assert "regression" not in said(result)


def test_a_gate_with_nothing_to_go_by_fails_and_spends_nothing(project):
    project.qa()
    assert "--agentopt-selector=auto" in said(unlocked := gate(project))
    project.lock_path.write_text("version: 1\nevals:\n" + entry(model="retired"))
    assert "no longer a candidate" in said(retired := gate(project))
    assert "No eval ran" in said(empty := gate(project, "-k", "nothing"))
    assert (unlocked.ret, retired.ret, empty.ret) == (1, 1, 1)
    project.lock_path.write_text("version: 1\n<<<<<<< HEAD\n")
    assert "line 2: an unresolved merge conflict" in said(broken := gate(project))
    assert broken.ret == pytest.ExitCode.USAGE_ERROR
    assert not project.provider.requests


def test_an_unknown_cost_fails_until_cost_is_not_gated(locked_qa):
    ini = locked_qa.path / "pytest.ini"
    ini.write_text(ini.read_text().replace("large input", "other input"))
    assert "Cost is gated, but unknown in 10 trials" in said(result := gate(locked_qa))
    assert result.ret == 1
    locked_qa.qa('gate={"max_cost_rise": None}')
    assert gate(locked_qa).ret == 0


def test_a_search_keeps_the_lockfile_until_another_combo_is_really_better(project):
    def answering(**known):
        def answer(request):
            number = question_number(request)
            return f"answer {number}" if number < known.get(request.model, 0) else "no idea"

        project.provider.script = answer

    project.dataset(12)
    project.qa()
    answering(medium=11, large=10)
    project.search()
    before = project.lock_path.read_bytes()
    project.search(FRESH, "--agentopt-seed=5", selector="arm_elimination")
    assert project.lock_path.read_bytes() == before

    answering(medium=10, large=11)
    assert "kept the locked combo" in said(project.search(FRESH))
    answering(medium=2, large=11)
    assert "changed solver medium -> large" in said(project.search(FRESH))
    assert locked("test_qa") == {"solver": "large"}


def test_parameters_reach_production_with_their_types(project):
    project.evals("""
        @pytest.mark.agentopt(models={"solver": ["007"]}, params={"turns": [1, 3], "tools": [True]},
                              dataset="qa.jsonl")
        def test_qa(combo, datapoint, trial):
            trial.add_cost(0.01)
            assert combo["turns"] == 3
    """)
    project.search()
    assert repr(locked("test_qa")) == "{'solver': '007', 'turns': 3, 'tools': True}"
    assert gate(project).ret == 0


def test_the_comment_is_written_and_appended_to_the_step_summary(locked_qa, monkeypatch):
    summary = locked_qa.path / "summary.md"
    summary.write_text("An earlier step.\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    locked_qa.provider.script = forgetful
    gate(locked_qa, FRESH, "--agentopt-markdown=comment.md")
    comment = (locked_qa.path / "comment.md").read_text()
    assert "The score dropped 60.0 points" in comment
    assert summary.read_text().startswith("An earlier step.\n")
    assert comment in summary.read_text()
