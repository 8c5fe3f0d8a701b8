import threading
from uuid import uuid4

import pytest

from pytest_agentopt import AgentoptError
from tests.support.project import by_skill, question_number
from tests.support.provider import Reply


def test_the_calls_of_eval_fn_are_a_judges(selector, ask):
    def judge(expected, actual):
        ask("large", f"question 0: is {actual} {expected}?")
        return 0.75 if expected == actual else 0.25

    results = selector(models={"solver": ["small"]}, eval_fn=judge).select_best()
    best = results.get_best()
    assert (best.accuracy, best.price) == pytest.approx((0.5, 0.001))
    assert best.input_tokens == {"small": 10_000}
    assert results.selection_cost == pytest.approx(1.01)


def test_a_crash_scores_zero_and_stays_in_the_mean(selector, ask):
    class Brittle:
        def __init__(self, models):
            self.model = models["solver"]

        def run(self, question):
            return f"answer {int(ask(self.model, question).split()[1])}"

    results = selector(agent=Brittle).select_best()
    small = results.results[-1]
    assert "(in run, test_trial_ends.py:" in " ".join(str(results).split())
    assert (small.combo, small.accuracy, small.errors) == ({"solver": "small"}, 0.5, 5)


def test_rate_limits_do_not_hide_wrong_answers(selector, provider):
    def limited(request):
        hides = request.model == "small" and question_number(request) >= 5
        return Reply("slow down", 429, headers={"retry-after": "0"}) if hides else by_skill(request)

    provider.script = limited
    assert [each.accuracy for each in selector().select_best()] == [0.9, 0.8, 0.5]


def test_a_bad_key_names_no_winner(selector, provider):
    provider.script = lambda request: Reply("Incorrect API key", 401)
    with pytest.warns(UserWarning, match="No combo was chosen|stopped early"):
        results = selector().select_best()
    assert results.get_best() is results.get_best_combo() is None
    assert "Incorrect API key" in str(results)
    with pytest.raises(AgentoptError, match="no winner"):
        results.export_config("litellm.yaml")


@pytest.mark.parametrize("grade", [None, "yes", 7, float("inf")])
def test_a_bad_grade_stops_the_search_at_once(selector, provider, grade):
    with pytest.raises(AgentoptError, match="eval_fn must return True, False or a grade"):
        selector(eval_fn=lambda expected, actual: grade).select_best()
    assert len(provider.requests) == 1


def test_a_budget_ends_with_the_best_so_far_and_says_so(selector):
    with pytest.warns(UserWarning, match="stopped early"):
        results = selector(budget=0.3).select_best()
    assert not results.complete
    assert 0.3 <= results.selection_cost <= 0.4
    with pytest.raises(AgentoptError, match="no winner"):
        results.export_config("litellm.yaml")


@pytest.mark.parametrize("parallel", [False, True])
def test_ctrl_c_stops_the_script_and_keeps_what_was_paid_for(selector, provider, parallel):
    def impatient(expected, actual):
        if len(provider.requests) >= 7:
            raise KeyboardInterrupt
        return expected == actual

    search = selector(eval_fn=impatient)
    with pytest.raises(KeyboardInterrupt):
        search.select_best(parallel, max_concurrent=2)
    assert not search.results.complete
    assert search.results.selection_cost > 0
    assert 5 <= len(search.results.to_dataframe(trials=True)) <= 6


def test_a_hung_trial_scores_zero_and_cannot_spend(selector, provider, ask):
    release, threads = threading.Event(), []

    class Hangs:
        def __init__(self, models):
            self.model = models["solver"]

        def run(self, question):
            if self.model == "large":
                threads.append(threading.current_thread())
                release.wait(30)
            return ask(self.model, question)

    pair = [("question 0", "answer 0")]
    results = selector(agent=Hangs, dataset=pair, max_trial_seconds=1).select_best(parallel=True)
    release.set()
    threads[0].join()
    assert results.results[-1].combo == {"solver": "large"}
    assert (results.results[-1].accuracy, results.results[-1].errors) == (0, 1)
    assert "large" not in {request.model for request in provider.requests}


def test_no_trial_sees_what_another_left_behind(selector):
    class Remembers:
        def __init__(self, models):
            self.runs = 0

        def run(self, messages):
            self.runs += 1
            messages.append("reply")
            return self.runs, len(messages)

    dataset = [([f"question {n}"], (1, 2)) for n in range(3)]
    assert {each.accuracy for each in selector(agent=Remembers, dataset=dataset).select_best()} == {
        1
    }


def test_a_spend_cap_stops_the_search_and_counts_against_nobody(selector, provider):
    def capped(request):
        spent = len(provider.requests) > 12
        return Reply("Your credit balance is too low", 400) if spent else by_skill(request)

    provider.script = capped
    with pytest.warns(UserWarning, match="credit balance is too low"):
        results = selector().select_best()
    assert len(provider.requests) == 13
    assert not results.complete
    assert [each.errors for each in results] == [0, 0, 0]


def test_cache_ignore_lets_a_prompt_with_a_made_up_id_replay(selector, provider, ask):
    class Stamping:
        def __init__(self, models):
            self.model = models["solver"]

        def run(self, question):
            return ask(self.model, f"{question} (run-{uuid4().hex})")

    for _ in range(2):
        selector(agent=Stamping, cache_ignore=[r"run-\w+"]).select_best()
        assert len(provider.requests) == 30


def test_only_the_refused_one_of_several_clients_is_dropped(selector, provider, ask):
    class Agent:
        def __init__(self, models):
            self.run = lambda question: models["planner"](question) and models["solver"](question)

    def client(model):
        return lambda question: ask(model, question)

    gone = Reply("The model `large` does not exist.", 404, code="model_not_found")
    provider.script = lambda request: gone if request.model == "large" else by_skill(request)
    solvers = {"old": client("large"), "new": client("medium"), "cheap": client("small")}
    models = {"planner": {"only": client("small")}, "solver": solvers}
    results = selector(agent=Agent, models=models).select_best()
    assert results.complete
    assert results.get_best_combo() == {"planner": "only", "solver": "new"}


def test_a_judge_is_neither_timed_nor_blamed_as_the_agent(selector, provider, ask):
    def script(request):
        if request.model == "small":
            return request.prompt
        slow = Reply("1.0000000000000002", seconds=1.5)
        return {"question 1": slow, "question 2": "Well..."}.get(request.prompt, "1")

    provider.script = script
    ask("small", "The SDK loads its modules on the first call.")
    search = selector(
        models={"solver": ["small"]},
        eval_fn=lambda expected, actual: float(ask("large", actual)),
        max_trial_seconds=1,
    )
    best = search.select_best().get_best()
    assert (best.accuracy, best.num_samples, best.errors, best.ungraded) == (1, 9, 0, 1)


def test_a_script_chooses_no_model_that_its_agent_ignored(selector, ask):
    class Agent:
        def __init__(self, models):
            self.run = lambda question: ask("small", question)

    with pytest.warns(UserWarning, match="the agent called small"):
        assert selector(agent=Agent).select_best().get_best() is None
