import json
import re
from dataclasses import replace

import pytest

from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.views import page
from pytest_agentopt.report.views.page_conversations import pack_conversations
from pytest_agentopt.report.views.page_packing import to_json
from pytest_agentopt.report.views.page_trials import pack_trials
from pytest_agentopt.wire.formats.transcript import Conversation, Message
from tests.report.simulation import TWO_ROLES, call, checked, qa, run_of, search, talking


def words(html):
    """What the page says without its scripts."""
    body = html.partition("<body>")[2].partition("<script")[0]
    return " ".join(re.sub(r"<[^>]*>", "", body).split())


def packed(report, most_bytes):
    result = pack_trials(Digest(report), [each.combo for each in report.search.combos], most_bytes)
    assert len(to_json(result.data).encode()) <= most_bytes
    return result


def test_the_recommendation_is_a_sentence_that_needs_no_script():
    report = search(TWO_ROLES, qa, 100)
    assert (
        "Use small as planner and large as solver. It scores 90.0% at $0.0101 per datapoint, "
        "2.0x cheaper than the dearest model in every role (+0.0 points)."
    ) in words(page.render(run_of(report)))


def test_a_run_that_was_filtered_recommends_nothing():
    text = words(page.render(run_of(search(TWO_ROLES, qa, deselected=frozenset(["x"])))))
    assert "Best on the selected datapoints: small as planner" in text
    assert "Use small" not in text


@pytest.mark.parametrize("filler", ["x", "<", "漢", "\x01"])
def test_long_outputs_are_shortened_to_fit_and_the_page_says_so(filler):
    def agent(combo, number):
        return qa(combo, number) | {"output": f"{combo} {number} " + filler * 4000}

    result = packed(search(TWO_ROLES, agent), 200_000)
    assert "long texts had to be shortened" in result.notes[0]
    lengths = [len(result.data["texts"][row[0][8]]) for row in result.data["trials"]]
    assert lengths[0] > 4 * lengths[-1] > 0, "the chosen combo keeps more"


def test_what_fits_is_left_whole():
    assert packed(search(TWO_ROLES, qa), 200_000).notes == []


def test_calls_that_do_not_fit_are_summed_and_no_cost_is_lost():
    calls = (call("planner", "a", 0.001), call("solver", "b", 0.002)) * 50
    result = packed(search(TWO_ROLES, lambda *_: {"score": 1.0, "calls": calls}), 150_000)
    assert "summed by role" in result.notes[0]
    listed = result.data["trials"][-1][0][-1]
    assert len(listed) < 100
    assert sum(each[3] for each in listed) == pytest.approx(0.15)


def test_trials_that_do_not_fit_are_counted_and_the_chosen_are_kept():
    result = packed(search(TWO_ROLES, qa), 16_000)
    assert len(result.data["trials"][0]) == 40
    assert "260 trials are not listed" in result.notes[-1]


def test_sixteen_thousand_trials_with_outputs_and_calls_stay_under_ten_megabytes():
    names, calls = [f"model-{n}" for n in range(9)], (call("planner", "a"), call("solver", "b")) * 2

    def agent(combo, number):
        return {"score": 1.0, "output": f"{combo} {number} " * 30, "calls": calls}

    html = page.render(run_of(search({"planner": names, "solver": names}, agent, 200)))
    assert len(html.encode()) < 10_000_000
    [data] = json.loads(re.search(r'id="data">(.*?)</script>', html)[1])
    assert sum(map(len, data["trials"])) == 16_200
    assert "had to be shortened" in words(html)


def test_an_eval_that_ended_without_a_result_says_why():
    report = replace(search(TWO_ROLES, qa, 2), search=None, failure="interrupted")
    assert "Failed interrupted" in words(page.render(run_of(report)))


def test_failures_get_their_conversations_first_and_each_text_is_kept_once():
    report = search(TWO_ROLES, talking)
    digest, trials = Digest(report), report.table.trials
    said = pack_conversations(digest, trials, 25_000)
    kept = [trial for trial in trials if id(trial) in said.by_trial]
    assert 0 < len(kept) < len(trials)
    assert {trial.combo for trial in kept if not trial.score} == set(report.table.combos)
    assert {trial.combo for trial in kept if trial.score} <= set(digest.featured)
    assert page.render(run_of(report)).count("large says 7") == 1


def test_a_long_message_loses_its_middle_only_if_the_page_is_full():
    def agent(combo, number):
        reply = Message("assistant", f"start {number} {'x' * 50_000} end")
        return {"score": 0.0, "calls": (call("m", "a", conversation=Conversation((), reply)),)}

    report = search({"m": ["a"]}, agent, 5)
    assert max(map(len, packed(report, 1_000_000).data["texts"])) > 50_000
    cut = packed(report, 100_000).data["texts"][-1]
    assert re.fullmatch(r"start \d x+\n\[46,012 characters left out.*\]\nx+ end", cut)


def test_a_policy_that_breaks_a_limit_on_a_metric_is_not_the_headline():
    def headline(most):
        def agent(combo, number):
            return checked(combo, number) | {"metrics": {"turns": 9 - 8 * (combo == large)}}

        limits = {"policy": "cascade", "metric_ranges": {"turns": (0, most)}}
        return words(
            page.render(run_of(search({"solver": ["small", "large"]}, agent, 60, **limits)))
        )

    large = {"solver": "large"}
    assert "Use the cascade" in headline(20)
    assert "Use the cascade" not in headline(3)
