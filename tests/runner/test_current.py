"""A search against the combo in production: `current` and `monthly_volume`."""

import pytest

from tests.support import unedited
from tests.support.project import SKILL, by_skill, said
from tests.support.provider import Reply

SELECTORS = ["auto", "pareto", "brute_force", "random_search", "matrix_ucb", "arm_elimination"]
CHEAPER = 'models={"solver": ["small", "medium"]}, swap=True'


def against(project):
    return project.result["against_current"]


def test_the_headline_gives_the_change_the_monthly_saving_and_the_payback(project):
    project.dataset(20)
    project.qa('current={"solver": "large"}, tolerance=0.3, monthly_volume=100')

    result = project.search("--agentopt-markdown=out.md", "--agentopt-html=out.html")

    found = against(project)
    assert result.ret == 0
    assert (found["switch"], found["current"]) == (True, {"solver": "large"})
    assert found["score_change"] == pytest.approx(-0.1)
    assert found["score_interval"][0] < -0.1 < found["score_interval"][1]
    assert found["cost_change"] == pytest.approx(-0.9)
    assert found["monthly_saving_usd"] == pytest.approx(9)
    assert found["payback_days"] == pytest.approx(30 * project.bill / 9)
    files = [(project.path / name).read_text(encoding="utf-8") for name in ("out.md", "out.html")]
    for text in (said(result), *files):
        assert "Switch from solver=large to solver=medium." in text
        assert "a month at 100 tasks, and the search pays for itself in 8 days." in text


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_a_search_repeated_from_the_cache_pays_back_no_sooner(project, workers):
    project.dataset(20)
    project.qa('current={"solver": "large"}, tolerance=0.3, monthly_volume=100')
    project.search()

    result = project.search(*workers)

    assert project.result["spent_usd"] == 0
    assert against(project)["payback_days"] == pytest.approx(30 * 2.22 / 9)
    assert "Finding out cost $2.22." in said(result)


@pytest.mark.parametrize("selector", SELECTORS)
def test_every_selector_measures_the_current_combo_whole_and_counts_it(project, selector):
    project.dataset(60)
    project.qa('current={"solver": "small"}')

    project.search(selector=selector)

    assert against(project)["datapoints"] == 60
    assert against(project)["current_score"] == pytest.approx(0.5)
    assert project.json["spent_usd"] == pytest.approx(project.bill)


@pytest.mark.parametrize("selector", ["auto", "brute_force"])
def test_a_tolerance_counts_from_the_current_combo_and_not_the_best(project, selector):
    project.dataset(40)
    project.qa('current={"solver": "medium"}, tolerance=0.45')

    result = project.search(selector=selector)

    assert project.lock["evals"]["test_qa"]["combo"] == {"solver": "small"}
    assert "It scores -30.0 points from 80.0%" in said(result)


def test_nothing_better_means_keep_what_you_have(project):
    project.qa('current={"solver": "large"}, monthly_volume=1000')

    result = project.search()

    assert "Keep what you have: solver=large." in said(result)
    assert "about $100" in said(result)
    assert against(project)["switch"] is False
    assert against(project)["monthly_saving_usd"] == 0
    assert against(project)["payback_days"] is None


def test_a_dearer_combo_that_leads_by_one_datapoint_is_no_reason_to_switch(project):
    project.qa('current={"solver": "medium"}')

    result = project.search()

    assert "Unproven: keep solver=medium for now." in said(result)
    assert project.lock["evals"]["test_qa"]["combo"] == {"solver": "medium"}


def test_a_clear_gain_that_costs_more_says_how_much_more(project):
    project.dataset(50)
    project.qa('current={"solver": "small"}, monthly_volume=1000')

    result = project.search()

    assert against(project)["monthly_saving_usd"] == pytest.approx(-99)
    assert against(project)["payback_days"] is None
    assert "It costs about $99.00 more a month" in said(result)


def test_with_swap_the_agent_as_it_stands_is_measured_unasked(project):
    unedited.write(project, f"{CHEAPER}, tolerance=0.39")

    result = project.search()

    found = against(project)
    assert (found["current"], found["switch"]) == ({}, True)
    assert found["current_cost_usd"] == pytest.approx(0.2)
    assert found["cost_change"] == pytest.approx(-0.9)
    assert project.json["spent_usd"] == pytest.approx(project.bill)
    assert project.result["brute_force_usd"] == pytest.approx(project.result["uncached_usd"])
    assert "Switch from the agent as it stands to solver=medium." in said(result)
    assert "add monthly_volume=" in said(result)


def test_an_agent_whose_own_model_is_a_candidate_is_not_measured_twice(project):
    unedited.write(project, 'models={"solver": ["medium", "large"]}, swap=True, tolerance=0.15')

    project.search("--agentopt-cache=off")

    assert against(project)["current"] == {"solver": "large"}
    assert sum(each.model == "large" for each in project.provider.requests) == 20


def test_a_current_model_that_is_gone_does_not_stop_the_search(project):
    gone = Reply("The model `large` does not exist", status=404)
    project.provider.script = lambda x: gone if x.model == "large" else by_skill(x)
    unedited.write(project, f"{CHEAPER}, monthly_volume=10")

    result = project.search()

    assert project.lock["evals"]["test_qa"]["combo"] == {"solver": "medium"}
    assert against(project) is None
    assert "The current combo could not be measured" in said(result)


@pytest.mark.parametrize("models", [CHEAPER, 'models={"solver": MODELS}, swap=True'])
@pytest.mark.parametrize("aim", ["tolerance=0", "tolerance=0.15"])
def test_an_outage_of_the_current_combo_is_not_a_gain_for_the_choice(project, models, aim):
    def script(request):
        served = sum(each.model == "large" for each, _ in project.provider.billed)
        is_down = request.model == "large" and served >= 10
        return Reply("down", status=500) if is_down else by_skill(request)

    project.dataset(20)
    project.provider.script = script
    unedited.write(project, f"{models}, {aim}")

    result = project.search()

    assert against(project) is None
    assert "Switch from" not in said(result)


def test_a_search_cut_short_claims_no_saving(project):
    project.qa('current={"solver": "large"}, tolerance=0.3, monthly_volume=100')

    result = project.search("--agentopt-budget=0.5")

    assert against(project) is None
    assert "Switch from" not in said(result)


def test_a_combo_that_breaks_a_limit_is_not_kept(project):
    project.qa('current={"solver": "large"}, max_cost=0.05')

    project.search()

    assert against(project)["switch"] is True
    assert against(project)["score_change"] == pytest.approx(
        (SKILL["medium"] - SKILL["large"]) / 10
    )


def test_a_gate_gives_the_monthly_bill_and_does_not_run_the_current_combo(project):
    project.qa('current={"solver": "large"}, tolerance=0.39, monthly_volume=2500')
    project.search()
    project.provider.requests.clear()

    result = unedited.gate(project, "--agentopt-cache=off")

    assert "At 2,500 tasks a month, the agent costs about $25.00." in said(result)
    assert {each.model for each in project.provider.requests} == {"medium"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('current={"solver": "larg"}', "add it to the candidates"),
        ('current={"solvr": "large"}', "solver"),
        ('current="large"', "current takes a mapping"),
        ('current={"solver": "large"}, params={"turns": [1, 2]}', "a candidate for turns too"),
        ('current={"solver": "large"}, where=lambda x: x["solver"] != "large"', "leaves out"),
        ("monthly_volume=0", "must be above 0"),
        ('monthly_volume="50k"', "a number of tasks"),
        ('monthly_volume=float("nan")', "must be above 0"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(project, arguments, message):
    project.qa(arguments)

    result = project.search()

    assert result.ret != 0
    assert message in said(result)
    assert not project.provider.requests
