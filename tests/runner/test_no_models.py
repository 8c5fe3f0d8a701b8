"""Evals of an agent as it stands."""

import pytest

from pytest_agentopt import apply, locked
from pytest_agentopt.search.selectors.registry import BUILT_IN
from tests.support.project import said
from tests.support.unedited import TWO_STEPS, gate, write


def test_an_agent_with_no_models_is_rebased_and_gated_as_it_stands(project):
    write(project)
    project.dataset(30)
    assert "pytest test_evals.py::test_qa --agentopt-rebase" in said(gate(project))
    reports = [f"--agentopt-{kind}=out.{kind}" for kind in ("html", "markdown", "csv")]
    result = project.run("--agentopt-rebase", *reports)
    assert "Ran the agent as it stands on 30 of 30 datapoints: 90.0%" in said(result)
    assert (project.lock["version"], locked("test_qa")) == (2, {})
    assert len(project.trials) == 30
    with apply("test_qa"):
        assert gate(project, *reports).ret == 0

    write(project, body=TWO_STEPS.replace("solve(", 'ask("small", '))
    assert "gate FAILED: regression" in said(gate(project, *reports))
    flip = project.result["verdict"]["flips"][0]
    project.run(flip["rerun_id"]).assert_outcomes(failed=1)


def test_a_budget_holds_an_agent_with_no_models(project):
    write(project)
    result = project.run("--agentopt-rebase", "--agentopt-budget=0.5")
    assert "The budget stopped the run" in said(result)
    assert project.bill < 0.65
    assert not project.lock_path.exists()


@pytest.mark.parametrize("selector", sorted({*BUILT_IN} - {"bayesian", "lm_proposal"}))
def test_a_search_measures_an_agent_with_no_models_beside_the_others(project, selector):
    write(project, "min_score=0.1")
    assert project.run("--agentopt-estimate").ret == 0
    result = project.search("--agentopt-html=a", "--agentopt-markdown=b", selector=selector)
    assert (result.ret, project.result["chosen"]) == (0, {})
    assert "Chosen: the agent as it stands" in said(result)
    assert gate(project).ret == 0
