"""`prior` on the marker: other evals, earlier runs and trial tables."""

import pytest

from tests.support.project import QA, said

USED = "The search started from what {} showed of 3 of the 3 candidates."


def another(arguments):
    return QA.replace("test_qa", "test_other").format(arguments=arguments)


def test_an_eval_that_is_named_as_a_prior_is_searched_first(project):
    project.evals(another('prior=["test_qa"]') + QA.format(arguments=""))

    result = project.search("--agentopt-cache=off", selector="auto")

    assert USED.format("test_qa") in said(result)


def test_an_earlier_runs_trials_and_its_csv_both_serve(project):
    project.qa()
    project.search()
    (project.path / "out.csv").rename(project.path / "earlier.csv")

    for prior in ("test_qa", "earlier.csv"):
        project.evals(another(f"prior={prior!r}"))
        assert USED.format(prior) in said(project.search(selector="auto"))


def test_evals_that_name_each_other_both_run(project):
    project.evals(another('prior="test_qa"') + QA.format(arguments='prior="test_other"'))

    result = project.search(selector="auto")

    assert (result.ret, len(project.lock["evals"])) == (0, 2)
    assert "has no trials yet, so it gave no prior" in said(result)


@pytest.mark.parametrize(("prior", "message"), [("test_q", "test_qa"), ("gone.csv", "gone.csv")])
def test_a_prior_that_does_not_exist_is_refused_before_any_call(project, prior, message):
    project.evals(QA.format(arguments="") + another(f"prior=[{prior!r}]"))

    result = project.search(selector="auto")

    assert result.ret != 0
    assert message in said(result)
    assert not project.provider.requests


def test_a_gate_needs_no_prior(project):
    project.qa()
    project.search()
    project.qa('prior=["gone.csv"]')

    assert project.run("--agentopt-gate").ret == 0
