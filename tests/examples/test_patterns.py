"""The examples that need only the `openai` SDK."""

import sys

import pytest

BRUTE_FORCE = "--agentopt-selector=brute_force"


def test_a_critic_lifts_a_weak_answerer(search_example):
    result = search_example("critic_loop", BRUTE_FORCE, "--agentopt-combo=answerer=simulated-small")
    score = {each["combo"]["critic"]: each["score"] for each in result["combos"]}
    assert score["simulated-large"] > score["simulated-small"]


def test_the_judge_is_spend_but_not_cost(search_example):
    result = search_example("llm_judge", BRUTE_FORCE)
    cost = sum(each["cost_usd"] * each["trials"] for each in result["combos"])
    assert result["spent_usd"] > 1.5 * cost


def test_params_are_searched_with_the_model(search_example):
    result = search_example(
        "params", "--agentopt-combo=effort=high", "--agentopt-combo=prompt=careful"
    )
    assert list(result["chosen"]) == ["solver", "prompt", "effort", "max_turns", "topology"]


def test_a_child_process_is_metered(search_example):
    result = search_example("command_line", "--agentopt-combo=solver=simulated-large")
    assert result["spent_usd"] == pytest.approx(result["best"]["cost_usd"] * 10)


def test_production_code_uses_what_the_search_locked(search_example, pytester):
    chosen = search_example("production")["chosen"]
    app = [sys.executable, "production/app.py", "What is 2 + 2?"]
    run = pytester.run(sys.executable, "quickstart/run_simulated.py", *app)
    assert run.outlines == [f"{chosen['solver']}: Answer: 4"]


def test_the_script_prints_a_report_and_a_combo(copy_example, pytester):
    run = pytester.run(sys.executable, copy_example("script") / "select_models.py")
    assert run.ret == 0
    run.stdout.fnmatch_lines(["*9 combos*10 datapoints*", "{'planner': 'simulated-*"])


def test_a_per_step_candidate_beats_every_single_model(search_example, pytester):
    result = search_example("tool_loop", BRUTE_FORCE)
    assert result["against_current"]["challenger"] == {"agent": "checked"}
    [best] = (each for each in result["combos"] if each["combo"] == {"agent": "checked"})
    for each in result["combos"]:
        if each["combo"]["agent"].startswith("simulated"):
            as_good_for_less = (
                best["score"] >= each["score"] and best["cost_usd"] < each["cost_usd"]
            )
            assert as_good_for_less or best["score_interval"][0] > each["score_interval"][1]
    assert pytester.runpytest_inprocess("tool_loop", "--agentopt-accept").ret == 0
    run = pytester.run(sys.executable, "tool_loop/serve.py", "1007")
    assert run.outlines[-1] == "simulated-small: Refunded."
