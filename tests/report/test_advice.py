"""The views repeat the decision, and their findings obey the same evidence."""

import re
from dataclasses import replace

import pytest

from pytest_agentopt.core.trial import Ending
from pytest_agentopt.report.analysis.role_names import RoleNames
from pytest_agentopt.report.views import markdown, page
from tests.report.simulation import (
    TWO_ROLES,
    as_json,
    call,
    findings,
    qa,
    run_of,
    said,
    search,
    talking,
)


def views(report):
    run = run_of(report)
    text = re.sub(r"(?s)<(script|style).*?</\1>", "", page.render(run))
    return said(report, verbose=False), " ".join(text.split()), markdown.render(run)


@pytest.mark.parametrize(
    ("current", "size", "advice", "headline"),
    [
        (("large", "large"), 200, "switch", "Switch from planner=large to planner=small."),
        (("large", "large"), 20, "unproven", "Unproven: keep planner=large for now."),
        (("small", "large"), 20, "keep", "Keep what you have: planner=small, solver=large."),
    ],
)
def test_every_view_gives_the_one_answer(current, size, advice, headline):
    report = search(TWO_ROLES, qa, size, current=current, objective={"tolerance": 0.02})

    assert as_json(report)["evals"][0]["against_current"]["advice"] == advice
    for text in views(report):
        assert headline in text
        assert len({*re.findall("Switch from|Unproven: keep|Keep what you have", text)}) == 1


def test_small_dollar_amounts_are_never_in_exponent_form():
    def agent(combo, number):
        return {"score": 1.0, "cost_usd": 3e-9 * len(combo["solver"])}

    fields = {"current": ("medium",), "monthly_volume": 10, "objective": {"tolerance": 0.1}}
    for text in views(search({"solver": ["tiny", "medium"]}, agent, **fields)):
        assert "$0.00000006 a month" in text
        assert not re.search(r"\de-\d", text)


def test_a_combo_that_breaks_a_constraint_has_it_named():
    report = search(TWO_ROLES, qa, objective={"max_cost": 0.005})

    assert "max_cost" in said(report, verbose=False)
    for each in as_json(report)["evals"][0]["combos"]:
        assert each["breaks"] == ["max_cost"] * (each["cost_usd"] > 0.005)


def test_a_search_that_the_budget_stopped_says_so_in_every_view():
    report = search(TWO_ROLES, qa)
    report = replace(report, search=replace(report.search, ending=Ending.BUDGET))

    assert all("budget" in text for text in views(report))


@pytest.mark.parametrize(("every", "is_found"), [(1, True), (20, False)])
def test_any_model_will_do_only_for_a_role_that_enough_datapoints_reach(every, is_found):
    def agent(combo, number):
        roles = [role for role in combo if role == "solver" or number % every == 0]
        return qa(combo, number) | {"calls": tuple(call(role, combo[role]) for role in roles)}

    assert bool(findings(search(TWO_ROLES, agent, 200), "role_indifferent")) == is_found


def test_two_roles_with_one_model_are_named_by_how_their_calls_open():
    def agent(combo, number):
        fields = talking(combo, number)
        if combo["planner"] == combo["solver"]:
            fields["calls"] = [replace(x, role=None, roles=(*combo,)) for x in fields["calls"]]
        return fields

    table = search(TWO_ROLES, agent, 3).table
    [trial, *_] = table.trials_of(("small", "small"))

    assert list(map(RoleNames(table).of, trial.calls)) == ["planner", "solver", "solver"]
