import re
from dataclasses import replace

import pytest
from rich.cells import cell_len

from pytest_agentopt.core.calls import Rates, Refusal, Unowned
from pytest_agentopt.core.trial import End
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.search.result import Estimate
from tests.report.simulation import (
    CASCADE,
    TWO_ROLES,
    as_json,
    call,
    chance,
    gate,
    qa,
    said,
    search,
    shown,
)

ONE_ROLE = {"solver": ["small", "medium", "large"]}


def test_a_search_names_its_choice_and_tabulates_the_frontier():
    text = shown(search(TWO_ROLES, qa))
    assert "Chosen: planner=small, solver=large\n  It is the cheapest of 3 tied" in text
    assert re.search(r"> small +large +90\.0% \(\d+-\d+\) +\$0\.0101 +±0% +1\.00s ±0% +40\n", text)
    assert re.search(r"\* small +medium +80\.0%", text)
    assert re.search(r"\n  large +small +50\.0%", text)
    assert "Spent $2.66 on 360 trials." in text


def test_the_choice_is_set_against_the_lockfile_and_the_dearest_models():
    text = said(search(TWO_ROLES, qa, 100, locked={"planner": "medium", "solver": "small"}))
    assert "Switch from planner=medium, solver=small to planner=small, solver=large." in text
    assert "which is 9.2x dearer. It scores +40.0 points" in text
    assert "every role: planner=large, solver=large 2.0x cheaper, +0.0 points" in text


def test_a_locked_model_that_is_gone_is_said_to_be():
    assert "solver=old no longer a candidate" in said(
        search(ONE_ROLE, qa, locked={"solver": "old"})
    )


@pytest.mark.parametrize("width", [60, 80, 100, 200])
@pytest.mark.parametrize("roles", [1, 2, 5])
def test_long_names_fit_and_stay_whole(roles, width):
    names = [f"us.anthropic.claude-3-5-sonnet-20241022-v{number}:0" for number in (1, 2)]
    candidates = {f"role_{number}": names for number in range(roles)}

    def agent(combo, number):
        cost = 1e-7 * (1 + list(combo.values()).count(names[1]))
        return {"score": chance(combo, number), "cost_usd": cost}

    text = shown(search(candidates, agent, 6), width=width)
    assert max(map(cell_len, text.splitlines())) <= min(width, 100)
    assert set(re.findall(r"us\.[\w.:-]*\w", text)) == set(names)
    assert "$0.000000" in text


def test_with_many_roles_a_rival_is_named_by_what_differs():
    def agent(combo, number):
        return {"score": 1.0, "cost_usd": 1 + list(combo.values()).count("dear")}

    locked = {"a": "cheap", "b": "dear", "c": "cheap"}
    text = said(search({role: ["cheap", "dear"] for role in "abc"}, agent, locked=locked))
    assert "Unproven: keep b=dear for now. The challenger is b=cheap." in text


def test_wide_characters_keep_the_columns_in_line():
    text = shown(search({"solver": ["通义千问", "plain"]}, lambda combo, number: 1))
    rows = [line for line in text.splitlines() if "100.0% (" in line]
    assert len(rows) == 2
    assert len({cell_len(row.partition("100.0%")[0]) for row in rows}) == 1


@pytest.mark.parametrize("colour", [False, True])
def test_users_text_is_neither_markup_nor_control(colour):
    label = "[bold]x[/nope] :smile: \x1b[2J\nChosen: fake"

    def agent(combo, number):
        crash = {"end": End.AGENT_ERROR, "score": 0.0, "cause": "E", "message": "\x1b]0;title\x07"}
        return crash if number == 0 else 1

    text = shown(search({"solver": [label, "b"]}, agent), colour=colour)
    assert ("\x1b[1m" in text) == colour
    text = re.sub(r"\x1b\[[\d;]*m", "", text)
    assert r"[bold]x[/nope] :smile: \x1b[2J\nChosen: fake" in text
    assert text.replace("\n", "").isprintable()


def test_errors_are_grouped_by_cause_with_provider_failures_apart():
    def agent(combo, number):
        if combo["solver"] == "small" and number < 3:
            return {"end": End.AGENT_ERROR, "score": 0.0, "cause": "KeyError", "message": "'plan'"}
        if combo["solver"] == "large" and number < 2:
            failure = {"cause": "HTTP 429", "message": "HTTP 429: slow down"}
            return {"end": End.PROVIDER_ERROR, "score": 0.0, **failure}
        return 1

    report = search(ONE_ROLE, agent)
    text = said(report)
    assert "The agent raised in 3 trials of solver=small, scored 0: KeyError: 'plan'" in text
    assert "provider failed 2 trials of solver=large even after retries, scored 0: HTTP 429" in text
    assert len(re.findall(r"pytest 'test_qa.py::test_qa\[q\d-solver=\w+\]'", text)) == 2
    assert "'plan'" not in said(report, include_outputs=False)


def test_a_long_rerun_id_stays_on_one_line():
    id_ = f"test_qa.py::test_qa[{'long name ' * 20}]"
    crash = {"end": End.AGENT_ERROR, "score": 0.0, "cause": "E", "rerun_id": id_}
    assert f"  pytest '{id_}'" in shown(search(ONE_ROLE, lambda *_: crash)).splitlines()


def test_a_bad_key_gives_no_winner_and_the_providers_message_once():
    def agent(combo, number):
        refusal = Refusal(combo["solver"], ("solver",), "HTTP 401: Incorrect API key")
        return {"end": End.REFUSED, "refusal": refusal, "cost_usd": None}

    text = said(search(ONE_ROLE, agent))
    assert "No winner" in text
    assert "refused solver=small, solver=medium, solver=large: HTTP 401: Incorrect API key" in text
    assert "saved" not in text


def test_coverage_is_uneven_only_if_combos_skip_different_datapoints():
    def skipping(who):
        return lambda combo, n: {"end": End.SKIPPED} if n < 4 and combo["solver"] in who else 1

    uneven = said(search(ONE_ROLE, skipping(["large"])))
    assert "Uneven coverage: 1 combo" in uneven
    assert "solver=large has a score on 36 of its 40 trials" in uneven
    even = said(search(ONE_ROLE, skipping(ONE_ROLE["solver"])))
    assert "Uneven" not in even
    assert "12 trials skipped" in even


def test_an_unknown_cost_is_never_shown_as_zero():
    unknown = {"score": 1.0, "cost_usd": None, "unknown_cost": "no price for x. Add it to prices."}
    text = said(search(ONE_ROLE, lambda *_: unknown))
    assert "Unknown cost in 120 trials: no price for x. Add it to prices." in text
    assert "Spent an unknown amount" in text
    assert "$0" not in text


def test_replayed_calls_spend_nothing_even_without_a_price():
    unpriced = {
        "score": 1.0,
        "cost_usd": None,
        "calls": (call("solver", "x", None, replayed=True),),
    }
    report = search(ONE_ROLE, lambda *_: unpriced)
    assert "Spent $0.00 on 120 trials. Replayed 120 of 120 calls (100%)" in said(report)
    assert as_json(report)["evals"][0]["uncached_usd"] is None


def test_a_budget_stop_labels_its_answer():
    trials = iter(range(1000))

    def agent(combo, number):
        spent = {"end": End.OUT_OF_BUDGET, "message": "the budget of $0.10 is spent"}
        return qa(combo, number) if next(trials) < 45 else spent

    text = said(search(ONE_ROLE, agent), budget_usd=0.1)
    assert "Best so far (stopped by the budget): solver=" in text
    assert "of its $0.10 budget" in text
    assert "Chosen" not in text
    assert "saved" not in text


def test_unmet_constraints_show_the_nearest():
    text = said(search(ONE_ROLE, qa, objective={"min_score": 0.95}))
    assert "No winner" in text
    assert "nearest is solver=large" in text


def test_replays_prices_warnings_and_unowned_calls_are_said():
    def agent(combo, number):
        made = call("solver", "gpt-4o-2024", rates=Rates("gpt-4o", 2.5, 10), replayed=number < 10)
        return {"score": 1.0, "calls": (made,), "warnings": ("it called another model",)}

    text = said(search({"solver": ["a"]}, agent), unowned_calls=[call(None, "stray", 0.25)])
    assert "Spent $0.03 on 40 trials. Replayed 10 of 40 calls (25%)" in text
    assert "gpt-4o-2024 $2.50/$10.00 (gpt-4o)" in text
    assert "Warning in 40 trials: it called another model" in text
    assert "1 call to stray ($0.25) belonged to no trial, so a combo's cost may be too low" in text


def test_a_shared_fixtures_calls_raise_no_alarm():
    text = said(search(ONE_ROLE, qa), unowned_calls=[call(None, "e", unowned=Unowned.SHARED)])
    assert "1 call to e ($0.001) came from a fixture that trials share" in text
    assert "too low" not in text


def test_a_broken_fixtures_message_is_left_out_on_request():
    report = search(ONE_ROLE, lambda *_: {"end": End.BROKEN, "cause": "E", "message": "PRIVATE"})
    assert "PRIVATE" in said(report)
    assert "Brute force" not in said(report)
    assert as_json(report)["evals"][0]["brute_force_usd"] is None
    assert "PRIVATE" not in said(report, include_outputs=False)
    assert "PRIVATE" not in str(as_json(report, include_outputs=False))


def test_holdout_confidence_classes_and_the_winners_row_are_said():
    report = search(ONE_ROLE, qa, 400, selector="arm_elimination", options={"holdout": 50})
    classes = {("large",): "above", ("small",): "below"}
    text = said(replace(report, search=replace(report.search, confidence=0.9, classes=classes)))
    assert "on 50 datapoints that the search never saw" in text
    assert "The search is 90% sure of this choice, on this dataset." in text
    assert "Threshold, above (1): large. Threshold, below (1): small." in text
    baseline = sum(each.spent_usd for each in report.search.rounds if each.phase == "baseline")
    assert f"${baseline:.2f} on completing the winner's row and $0.50 on the holdout" in text


def test_thin_combos_are_set_apart():
    text = shown(search(ONE_ROLE, qa, 400, selector="arm_elimination"))
    assert text.index("> large") < text.index("Thinly measured") < text.index(" small ")


def test_a_passed_gate_is_told_in_full_and_a_failed_one_by_its_headline():
    assert "could detect a drop" in said(gate(qa, qa), mode="gate")
    failed = said(gate(qa, lambda *_: 0), mode="gate")
    assert "test_qa: gate FAILED: regression" in failed
    assert "got worse" not in failed


def test_an_estimate_gives_trials_dollars_and_time():
    problem = search(ONE_ROLE, qa).problem
    estimate = Estimate("auto", 900, (700, 1200), 4.5, (3.0, 6.0), 600, 8, 16200, 52.0, 0, 18, 0.1)
    text = said(EvalReport(problem, TrialTable(["solver"]), 0.0, estimate=estimate))
    assert "about 900 trials (700 to 1,200), about $4.50 ($3.00 to $6.00) and about 10 min" in text
    assert "Brute force would take 16,200 trials and about $52.00" in text


def test_a_policy_stands_beside_what_it_must_beat():
    text = said(replace(search(TWO_ROLES, qa), policy=CASCADE))
    assert "cascade, held out 90.0% (77-96) $0.006 $0.00667" in text
    assert "random mix at that cost 85.0%" in text
    assert "Escalation rate 25.0%, missed escalations 2.5%" in text
