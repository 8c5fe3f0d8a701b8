"""`samples`, `must_pass`, metrics and flakiness, through pytest."""

import json
from collections import Counter
from dataclasses import replace

import pytest

from pytest_agentopt import replay
from pytest_agentopt.core.objective import Range
from tests.gate import scripted
from tests.support.project import LIGHT_AGENT, by_skill, question_number, said
from tests.support.recorded import DATA

REPORTS = [f"--agentopt-{kind}=out.{kind}" for kind in ("json", "html", "markdown", "csv")]
WITH_METRIC = """
@pytest.mark.agentopt(models={{"solver": MODELS}}, dataset="qa.jsonl", gate={{"metrics": {limits}}})
def test_qa(combo, datapoint, trial):
    answer = ask(combo["solver"], datapoint["question"])
    trial.metric("<turns>", {factor} * (1 + MODELS.index(combo["solver"])))
    assert answer == datapoint["answer"]
"""


def gate(project, *options):
    project.provider.requests.clear()
    return project.run("--agentopt-gate", *REPORTS, *options)


def breaking(number):
    return lambda request: "no" if question_number(request) == number else by_skill(request)


@pytest.mark.parametrize("options", [[], ["-n2", "--agentopt-concurrency=3"]], ids=str)
def test_a_search_measures_fresh_samples_of_its_winner_alone(project, options):
    project.qa('gate={"samples": 3}')
    project.pytester.makepyfile(agent=LIGHT_AGENT)
    asked = Counter()

    def lucky_at_first(request):
        asked[request.model, request.prompt] += 1
        is_lucky = request.model == "large" and asked[request.model, request.prompt] == 1
        return f"answer {question_number(request)}" if is_lucky else by_skill(request)

    project.provider.script = lucky_at_first
    assert "$3.00 on the baseline's fresh samples" in said(project.search("-v", *options))
    assert Counter(x.model for x in project.provider.requests) == {
        "small": 10,
        "medium": 10,
        "large": 40,
    }
    assert project.json["spent_usd"] == pytest.approx(project.bill)
    assert (project.combos["large"]["score"], project.combos["large"]["pass_all"]) == (1, 0.9)
    assert project.lock["evals"]["test_qa"]["measured"]["score"] == 0.9
    assert "rivals" not in project.lock["baselines"]["test_qa"]
    before = project.lock_path.read_text()
    assert "is unchanged" in said(project.search())
    assert project.lock_path.read_text() == before

    assert (gate(project).ret, project.provider.requests) == (0, [])
    project.provider.script = breaking(2)
    assert "q2 (3 times)" in said(gate(project, "--agentopt-cache=refresh", *options))
    assert len(project.provider.requests) == project.result["trials"] == 12
    assert project.combos["large"]["score"] == 0.8
    project.run(project.result["verdict"]["flips"][0]["rerun_id"]).assert_outcomes(failed=1)


def test_a_budget_that_ends_before_the_samples_keeps_the_searchs_baseline(project):
    project.qa('gate={"samples": 3}')
    assert "lacks its fresh samples" in said(project.search("--agentopt-budget=2"))
    assert "does not have samples=3 yet" in said(gate(project))


def test_with_the_cache_alone_nothing_is_bought_and_it_says_so(project):
    project.qa('gate={"samples": 3}')
    project.provider.script = lambda request: (
        by_skill(request) if request.model != "small" else "no"
    )
    project.search()
    source = (project.path / "test_evals.py").read_text()
    project.write("test_evals.py", source + '    assert datapoint["id"] != "q2"\n')
    result = gate(project, "--agentopt-cache=only")
    assert (result.ret, project.provider.requests) == (1, [])
    assert "cache=only buys no fresh samples" in said(result)


@pytest.mark.parametrize("given", ['["q2"]', '"q2"', '"critical"'])
def test_must_pass_by_id_or_by_field(project, given):
    flags = ["", "no", "TRUE", "0", "False"]
    rows = (f"q{n};question {n};answer {n};{flag}\n" for n, flag in enumerate(flags))
    project.write("qa.csv", "id;question;answer;Critical\n" + "".join(rows))
    project.qa(f'gate={{"must_pass": {given}}}')
    source = (project.path / "test_evals.py").read_text()
    project.write("test_evals.py", source.replace("qa.jsonl", "qa.csv"))
    project.search()
    project.provider.script = breaking(1)
    assert gate(project, "--agentopt-cache=off").ret == 0
    project.provider.script = breaking(2)
    assert "gate FAILED: must_pass" in said(gate(project, "--agentopt-cache=off"))
    assert len(project.provider.requests) == 6
    assert gate(project, "--agentopt-cache=off", "-k", "q1").ret == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ('["q22"]', "unknown datapoint 'q22'. Did you mean 'q2'"),
        ('"critical"', "unknown field 'critical'"),
        ('"answer"', "answer must be true or false, not 'answer 0'"),
    ],
)
def test_a_mistaken_must_pass_is_refused_before_spending(project, given, message):
    project.qa(f'gate={{"must_pass": {given}}}')
    assert message in said(project.search())
    assert not project.provider.requests


def test_a_limit_on_a_metric_holds_in_a_search_and_a_gate_and_shows_in_every_view(project):
    project.evals(WITH_METRIC.format(limits={"<turns>": {"max": 2.5}}, factor=1))
    output = said(project.search(*REPORTS))
    assert project.result["chosen"] == {"solver": "medium"}
    assert project.lock["evals"]["test_qa"]["fallbacks"] == [{"solver": "small"}]
    assert [project.combos[x]["metrics"] for x in ("small", "large")] == [
        {"<turns>": 1},
        {"<turns>": 3},
    ]
    assert "latency <turns> trials" in output
    assert "With solver=large, the mean of the metric '<turns>' is 3, over its max of 2.5" in output
    assert "| `<turns>` |" in (project.path / "out.markdown").read_text(encoding="utf-8")
    assert gate(project).ret == 0

    project.evals(WITH_METRIC.format(limits={"<turns>": {"max": 2.5}}, factor=3))
    assert "gate FAILED: hard limit" in said(gate(project))
    assert project.run("--agentopt-rebase").ret == 1
    assert "No combo meets the limits on metrics" in said(project.search())
    project.dataset(30)
    project.evals(WITH_METRIC.format(limits={"turns": {"min": 1}}, factor=1))
    assert "unknown metric 'turns'. Did you mean '<turns>'" in said(project.search(selector="auto"))


@pytest.mark.parametrize(
    "selector",
    ["auto", "arm_elimination", "epsilon_lucb", "hill_climbing", "matrix_ucb", "pareto"],
)
def test_a_search_finds_the_best_combo_that_was_behind_those_ruled_out(selector):
    models = [f"m{n}" for n in range(8)]
    problem = scripted.problem_of(100, models=models)
    problem = replace(problem, metric_ranges={"rude": Range(high=0.05)})

    def agent(n, job):
        """The better a model, the ruder: from m5 on, in a few datapoints more than is allowed."""
        rank = models.index(job.combo[0])
        return {"score": float(n % 10 < rank + 2), "metrics": {"rude": float(n <= rank)}}

    result = scripted.search(problem, agent, selector)
    assert result.chosen == ("m4",)


def test_flaky_datapoints_are_named_after_a_rebase(project):
    project.qa('gate={"samples": 2}')
    project.lock_path.write_text("version: 1\nevals:\n  test_qa:\n    combo: {solver: large}\n")
    turns = iter([False, True])
    project.provider.script = lambda x: "no" if "n 4" in x.prompt and next(turns) else by_skill(x)
    result = project.run("--agentopt-rebase", *REPORTS)
    assert "pass^1 85.0%, pass^2 80.0%. 1 flaky datapoint: q4." in said(result)
    large = project.combos["large"]
    assert (large["pass_all"], large["flaky"]) == (0.8, ["q4"])
    assert json.dumps(project.result["verdict"]["pass_k"]) == "[0.85, 0.8]"


@pytest.mark.skipif(not (DATA / "repeats").exists(), reason=f"no repeated runs in {DATA}")
def test_tau_benchs_published_figures():
    [agent] = replay(DATA / "repeats" / "tau_airline.csv", "brute_force").result.combos
    assert agent.flakiness.pass_k == pytest.approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
