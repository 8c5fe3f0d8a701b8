"""Bad input gets one clear message, before any call is made."""

import pytest

from tests.support.project import QA, said

GOOD = 'models={"solver": MODELS}, dataset="qa.jsonl"'


def refused(project, result, *expected):
    assert result.ret in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.USAGE_ERROR)
    for each in expected:
        assert each in said(result)
    assert "Traceback" not in said(result)
    assert "pytest_agentopt/" not in said(result)
    assert not project.provider.requests


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (f"{GOOD}, tolerence=0.1", "Did you mean 'tolerance'?"),
        ('models={"solver": []}, dataset="qa.jsonl"', "role 'solver' has no candidates"),
        ('models={"solver": "small"}, dataset="qa.jsonl"', "Write ['small']"),
        ('models={"solver": ["a", "a"]}, dataset="qa.jsonl"', "lists 'a' twice"),
        ('models={"solver": [object()]}, dataset="qa.jsonl"', "mapping of label"),
        ('models={"score": MODELS}, dataset="qa.jsonl"', "column of the trial table"),
        ('models=MODELS, dataset="qa.jsonl"', "mapping of role"),
        ('dataset="qa.jsonl"', "nothing to search"),
        ('{"solver": MODELS}', "named arguments only"),
        ('models={"solver": MODELS}, dataset="gone.jsonl"', "gone.jsonl"),
        ('models={str(n): MODELS for n in range(40)}, dataset="qa.jsonl"', "over the limit"),
        (f"{GOOD}, params={{'solver': [1]}}", "both models and params"),
        (f"{GOOD}, repeats=0", "repeats must be above 0"),
        (f"{GOOD}, tolerance=5", "tolerance"),
        (f"{GOOD}, where=lambda combo: False", "leaves no combo"),
        (f"{GOOD}, where=lambda combo: combo['planer']", "KeyError('planer')"),
        (f"{GOOD}, slice_by='anser'", "Did you mean 'answer'?"),
        (f"{GOOD}, prices={{'small': {{'inptu': 1, 'output': 1}}}}", "Did you mean 'input'?"),
    ],
)
def test_a_bad_marker(project, arguments, expected):
    project.evals(f"@pytest.mark.agentopt({arguments})\ndef test_qa(combo, datapoint): pass")
    project.evals(QA.format(arguments="name='good'"), name="test_a.py")
    refused(project, project.search(), "test_evals.py:", "test_qa", expected)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--agentopt-selector=arm_elimnation"], "Did you mean 'arm_elimination'?"),
        (["--agentopt-selecter=auto"], "Did you mean '--agentopt-selector'?"),
        (["--agentopt-option=holdot=3"], "Did you mean 'holdout'?"),
        (["--agentopt-option=holdout"], "takes NAME=VALUE"),
        (["--agentopt-combo=solvr=small"], "Did you mean 'solver'?"),
        (["--agentopt-combo=solver=smal"], "Did you mean 'small'?"),
        (["--agentopt-cache=refesh"], "Did you mean 'refresh'?"),
        (["--agentopt-budget=-1"], "amount in USD"),
        (["--agentopt-budget=1,5"], "amount in USD"),
        (["--agentopt-budget="], "amount in USD"),
        (["--agentopt-concurrency=0"], "whole number from 1"),
        (["--agentopt-gate"], "separate commands"),
        (["--agentopt-html=."], "is a folder"),
        (["--agentopt-html=qa.jsonl/report.html"], "no folder that you can write"),
        (["--agentopt-html=out.json"], "same path"),
        (["test_evals.py::test_qa[q1-solver=larg]"], "Did you mean 'large'?"),
    ],
)
def test_a_bad_option(project, args, expected):
    project.qa()
    refused(project, project.search(*args), expected)


@pytest.mark.parametrize(
    ("line", "expected"),
    [("small 1 2", "MODEL input=1.5 output=6"), ("small input=1,5 output=2", "amount in USD")],
)
def test_a_bad_price_setting(project, line, expected):
    project.qa()
    project.write("pytest.ini", f"[pytest]\npythonpath = .\nagentopt_prices = {line}")
    refused(project, project.search("-pno:asyncio"), line, expected)


def test_a_broken_lockfile_is_named_and_kept(project):
    project.qa()
    project.write("agentopt.lock.yaml", broken := "version: 1\nevals: [\n")
    refused(project, project.search(), "agentopt.lock.yaml")
    assert project.lock_path.read_text() == broken


def test_two_evals_of_one_name(project):
    project.qa()
    project.evals(QA.format(arguments=""), name="test_a.py")
    refused(project, project.run("--agentopt-gate", "--tb=short"), "also named 'test_qa'")


@pytest.mark.parametrize(("takes", "lacks"), [("datapoint", "`combo`"), ("combo", "`datapoint`")])
def test_an_eval_that_ignores_what_varies(project, takes, lacks):
    project.evals(f"@pytest.mark.agentopt({GOOD})\ndef test_qa({takes}): pass")
    refused(project, project.search(), f"never asks for {lacks}")


def test_a_fixture_outside_an_eval_says_what_it_needs(project):
    project.evals("def test_unit(combo): pass")
    assert "needs @pytest.mark.agentopt" in said(project.run())
