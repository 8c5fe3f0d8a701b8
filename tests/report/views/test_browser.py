import itertools
import re
from dataclasses import replace

import pytest

from pytest_agentopt.core.calls import Refusal
from pytest_agentopt.core.text import usd
from pytest_agentopt.core.trial import End
from pytest_agentopt.gate.verdict import Explanation
from pytest_agentopt.report.views import page as page_view
from tests.report.simulation import CASCADE, TWO_ROLES, chance, checked, crowded, gate, qa, search
from tests.report.views.reading import column, is_cut, part, pick, press, words

pytestmark = pytest.mark.browser

DATASETS = "(canvas) => Chart.getChart(canvas).data.datasets.map((d) => [d.label, d.data.length])"


def test_charts_show_the_choice_the_frontier_a_policy_and_details_on_hover(show):
    page = show(replace(search(TWO_ROLES, qa), policy=CASCADE))
    canvas = part(page, "cost").locator("canvas")
    drawn = dict(canvas.evaluate(DATASETS))
    assert drawn == {"Chosen": 1, "Policy, held out": 1, "Frontier": 2, "Other": 6, None: 3}
    assert canvas.evaluate("(canvas) => Chart.getChart(canvas).scales.x.type") == "logarithmic"
    at = "(canvas) => Chart.getChart(canvas).getDatasetMeta(0).data[0].getCenterPoint()"
    canvas.hover(position=canvas.evaluate(at))
    tip = part(page, "cost").locator(".tip:not(:empty)").inner_text()
    assert tip.startswith("planner=small\nsolver=large\nchosen\nScore 90.0% (")


def test_tables_sort_and_compare_and_the_heat_map_follows_the_arrow_keys(show):
    page = show(search(TWO_ROLES, qa))
    combos = part(page, "combos")
    combos.get_by_role("button", name="Cost", exact=True).click()
    assert (column(combos, 1)[0], column(combos, 2)[0]) == ("large", "large")
    assert combos.locator("[aria-sort=descending]").inner_text() == "Cost"

    compare = part(page, "compare")
    pick(compare.locator(".picker").last, "small + medium (80.0%)")
    assert "Both ran 40 datapoints. A scores higher on 4, B on 0, and they tie on 36." in words(
        compare
    )
    assert column(compare, 1) == ["q8", "q18", "q28", "q38"]

    heat = part(page, "heat")
    assert heat.locator("tbody tr").first.locator("td").all_inner_texts() == [
        "50.0%",
        "80.0%",
        "90.0%",
    ]
    heat.locator(".chosen").focus()
    press(page, "ArrowDown", "ArrowLeft", "Enter")
    assert words(part(page, "trials").locator("summary")) == "Combo medium + medium (80.0%)"


def test_long_names_fit_a_phone_in_the_dark_and_thin_combos_look_it(show):
    names = [f"us.anthropic.claude-3-5-sonnet-20241022-v{number}:0" for number in (1, 2)]

    def agent(combo, number):
        return chance(number) < 0.3 + 0.12 * list(combo.values()).count(names[0])

    report = search(dict.fromkeys("abcde", names), agent, 100, selector="arm_elimination")
    page = show(report, width=360, scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 19, 26)"
    assert dict(part(page, "cost").locator("canvas").evaluate(DATASETS))["Thinly measured"] > 5


def test_a_gate_shows_its_changes_and_flipped_datapoints_on_a_phone(show):
    report = gate(qa, lambda combo, number: {"score": 0.0, "output": "oops"})
    page = show(report, mode="gate", width=360)
    assert page.locator(".lead").inner_text() == "Gate FAILED: regression."
    assert "REGRESSED" in page.locator("tr.marked").first.inner_text()
    assert not is_cut(page)
    part(page, "flips").locator("tbody button").first.click()
    assert "oops" in page.locator("dialog").inner_text()


def test_a_failed_gate_says_where_its_worst_trial_changed(show):
    report = gate(qa, lambda *_: {"score": 0.0})
    why = Explanation(["q2"], "first differs at the reply.", ["now: <i>no</i>"], "agentopt diff q2")
    report = replace(report, verdict=replace(report.verdict, explanations=[why]))
    said = words(part(show(report, mode="gate"), "explanations"))
    assert said.endswith("q2: first differs at the reply. now: <i>no</i> agentopt diff q2 Copy")
    assert "<i>" not in words(show(report, mode="gate", include_outputs=False).locator("main"))


def test_free_unpriced_and_refused_evals_share_a_page(show):
    costs = {"free": 0.0, "unpriced": None, "paid": 0.01}
    refused = {"end": End.REFUSED, "refusal": Refusal("x", ("m",), "bad key"), "cost_usd": None}
    page = show(
        search({"m": costs}, lambda combo, n: {"score": 1.0, "cost_usd": costs[combo["m"]]}, 5),
        search({"m": "x"}, lambda *_: refused, name="test_refused"),
    )
    assert part(page, "cost").locator("figcaption").inner_text() == (
        "Not drawn: 1 point of unknown cost. Free combos are drawn at the far left."
    )
    assert "No winner" in page.locator("article").last.inner_text()


def test_a_crowded_table_and_its_pickers_hide_nothing_at_any_width(show):
    page = show(crowded(), width=1920)
    combos = part(page, "combos")
    titles = set(combos.locator("th").all_inner_texts())
    assert {"Pass every try", "faithfulness", "tool_calls", "Errors", "Notes"} <= titles
    part(page, "trials").locator("summary").click()
    for width, as_cards in ((1920, 0), (360, 1), (1280, 0)):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("new Promise(requestAnimationFrame)")
        assert not is_cut(page)
        assert combos.locator(".cards").count() == as_cards
    combos.evaluate("(section) => section.scrollIntoView()")
    assert "answer_writer accounts/fireworks/llama-v3p1-405b" in words(combos)


def test_back_leaves_the_controls_in_step_with_the_view(show):
    page = show(search(TWO_ROLES, qa))
    trials, heat = part(page, "trials"), part(page, "heat")
    heat.get_by_label("Show").select_option("cost")
    trials.get_by_label("Show").select_option("missed")
    trials.get_by_label("Find").fill("q1")
    page.goto("about:blank")
    page.go_back()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    assert page.locator("input").evaluate_all("(all) => all.every((each) => !each.value)")
    assert trials.get_by_label("Show").input_value() == "all"
    assert heat.get_by_label("Show").input_value() == "score"
    assert (column(trials, 1)[0], heat.locator(".chosen").inner_text()) == ("q0", "90.0%")


def test_combos_are_compared_even_if_their_trials_are_not_listed(show, monkeypatch):
    monkeypatch.setattr(page_view, "_MOST_DATA_BYTES", 20_000)
    page = show(search(TWO_ROLES, qa))
    pick(part(page, "trials"), "large + small")
    assert "room for none of this combo's 40 trials" in words(part(page, "trials"))
    compare = part(page, "compare")
    pick(compare.locator(".picker").last, "large + small")
    assert "Both ran 40 datapoints. A scores higher on 16, B on 0" in words(compare)
    assert "score 0 This page has no room for the trial." in words(compare)


def test_after_a_budget_stop_the_headline_counts_its_datapoints(show):
    trials = itertools.count()

    def agent(combo, number):
        return qa(combo, number) if next(trials) < 40 else {"end": End.OUT_OF_BUDGET}

    report = search(TWO_ROLES, agent, 200, selector="arm_elimination")
    ran = len(report.table.row(report.search.chosen))
    assert f"That rests on only {ran} of 200 datapoints" in words(show(report).locator(".lead"))


def test_the_headline_is_the_policy_that_pays(show):
    page = show(search({"solver": ["small", "large"]}, checked, 60, policy="cascade"))
    assert words(page.locator(".lead")).startswith("Use the cascade. It scores 90.0% at $0.0051")
    assert "Cost per datapoint $0.0051" in words(page.locator(".tiles"))


def test_the_boxes_are_sentences(show):
    report = search(TWO_ROLES, qa, 100, locked={"planner": "large", "solver": "small"})
    text = words(show(report).locator("article section").first)
    assert "The chosen combo is 2.0x cheaper than the dearest model in every role. It sc" in text
    assert "It scores +40.0 points from 50.0%, on 100 datapoints." in text


def test_an_adaptive_search_gives_its_saving_spend_and_confidence_as_sentences(show):
    def agent(combo, number):
        calls = qa(combo, number)["calls"]
        return qa(combo, number) | {"calls": [replace(each, replayed=True) for each in calls]}

    report = search(TWO_ROLES, agent, 100, selector="auto")
    text = words(show(report).locator("article section").first)
    assert re.search(r"cheaper than the dearest model in every role, on \d+ shared", text)
    uncached = usd(sum(trial.cost_usd for trial in report.table))
    assert f"paid $0.00 Without the cache it would have cost {uncached}, and brute force" in text
    assert "% sure that no other combo beats this one by more than 1 point" in text


def test_a_page_for_several_evals_starts_with_one_verdict(show):
    passed, failed = gate(qa, qa), gate(qa, lambda *_: {"score": 0.0})
    failed = replace(failed, problem=replace(failed.problem, name="test_other"))
    said = words(part(show(passed, failed, mode="gate"), "overall"))
    assert said == "Gate: FAILED (1 of 2 evals). test_other"
