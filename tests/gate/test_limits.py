"""Reading and checking the marker's `gate` settings."""

import pytest

from pytest_agentopt import AgentoptError
from pytest_agentopt.gate.limits import GateLimits


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (True, "gate must be a mapping"),
        ({"max_cost_raise": 0.2}, "Did you mean 'max_cost_rise'"),
        ({"max_score_drop": 5}, r"from 0 to 1 \(0.05 is 5 points\)"),
        ({"max_cost_rise": "10%"}, r"0.1 is 10%\), or None to turn it off, not '10%'"),
        ({"max_cost_rise": False}, "or None to turn it off"),
        ({"max_cost_rise": float("nan")}, "not nan"),
        ({"alpha": None}, "alpha must be a number"),
        ({"stop_early": "no"}, "True or False"),
        ({"samples": 0}, "whole number from 1"),
        ({"samples": True}, "whole number from 1"),
        ({"must_pass": 3}, "list of ids"),
        ({"pass_early": 5}, "0.05 is 5 points"),
        ({"metrics": {"turns": {"min": 3, "max": 2}}}, "min is over its max"),
        ({"metrics": {"turns": {"max": "8"}}}, "must be a number"),
        ({"metrics": ["turns"]}, "metrics must be a mapping"),
        ({"metrics": {"turns": 2}}, "must say which way is worse"),
        ({"metrics": {"turns": {"max_raise": 2}}}, "Did you mean 'max_rise'"),
        ({"metrics": {"turns": {"max_rise": -2}}}, "of 0 or more"),
    ],
)
def test_a_bad_setting_names_the_fix(settings, said):
    with pytest.raises(AgentoptError, match=said):
        GateLimits.from_marker(settings)
