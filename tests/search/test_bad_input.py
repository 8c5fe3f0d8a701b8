"""Selectors, options and objectives are checked before any trial."""

import re

import pytest

from pytest_agentopt import AgentoptError
from pytest_agentopt.core.objective import Objective
from tests.search.worlds import World


@pytest.mark.parametrize(
    ("selector", "options", "said"),
    [
        ("arm_eliminaton", {}, "Did you mean 'arm_elimination'?"),
        ("auto", {"efort": "2"}, "Did you mean 'effort'?"),
        ("auto", {"effort": "0"}, "effort must be a number above 0, not '0'"),
        ("auto", {"effort": "nan"}, "effort must be a number above 0"),
        ("auto", {"pareto": "maybe"}, "pareto must be true or false"),
        ("auto", {"delta": "0.05"}, "Use arm_elimination"),
        ("auto", {"holdout": "2.5"}, "or a whole number"),
        ("arm_elimination", {"delta": "1"}, "above 0 and below 1"),
        ("arm_elimination", {"first_batch": "2.5"}, "a whole number"),
        ("hill_climbing", {"neighbours": "size"}, "price or given"),
        ("lm_proposal", {}, "--agentopt-option model=VALUE"),
        ("matrix_ucb", {"cells": "1"}, "a cell for each of the 2 combos"),
        ("random_search", {"fraction": "0.5", "combos": "2"}, "not both"),
    ],
)
def test_a_bad_selector_or_option(selector, options, said):
    world = World.of(a=(1.0, 1.0), b=(1.0, 1.0))
    with pytest.raises(AgentoptError, match=re.escape(said)):
        world.search(selector, options)
    assert not world.paid


@pytest.mark.parametrize(
    ("objective", "said"),
    [
        ({"tolerance": 5}, "For 5%, write 0.05"),
        ({"min_score": "0.9"}, "min_score must be a number"),
        ({"max_cost": -1}, "0 or more"),
        ({"max_latency": float("nan")}, "must be a number"),
        ({"cost_weight": True}, "must be a number"),
    ],
)
def test_a_bad_objective(objective, said):
    with pytest.raises(AgentoptError, match=re.escape(said)):
        Objective(**objective)


@pytest.mark.parametrize(
    "selector", ["arm_elimination", "epsilon_lucb", "threshold_se", "matrix_ucb", "bayesian"]
)
def test_a_space_that_is_too_large_names_a_selector_that_can_handle_it(selector):
    with pytest.raises(AgentoptError, match=r"has 100,000\. Use the selector auto"):
        World.random(0, (10,) * 5, 5).search(selector)


def test_delta_is_refused_where_it_could_not_be_kept():
    with pytest.raises(AgentoptError, match="cannot be guaranteed with cost_weight"):
        World.of(a=(1.0, 1.0)).search("arm_elimination", {"delta": 0.05}, cost_weight=1)


def test_bayesian_without_its_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("pytest_agentopt.search.selectors.bayesian.find_spec", lambda name: None)
    with pytest.raises(AgentoptError, match=re.escape("pytest-agentopt[bayes]")):
        World.of(a=(1.0, 1.0)).search("bayesian")


@pytest.mark.parametrize(("name", "said"), [("mine", "subclass"), ("auto", "built in")])
def test_a_plugin_adds_something_unfit(name, said):
    with pytest.raises(AgentoptError, match=said):
        World.of(a=(1.0, 1.0)).search(name, extra={name: dict})
