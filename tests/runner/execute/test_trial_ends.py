"""What each way of ending a trial means."""

from collections import Counter

import pytest

from tests.support.project import QA, by_skill, question_number, said
from tests.support.provider import Reply

ONE_TRIAL = """
import asyncio, sys, time

@pytest.mark.agentopt(models={{"solver": ["large"]}}, dataset=[{{"id": "q1"}}, {{"id": "ok"}}], {1})
{2}def test_qa(combo, datapoint, trial):
    ask(combo["solver"], "question 1")
    if datapoint["id"] == "q1":
        {0}
"""


def one_trial(project, statement, *args, marker="", kind=""):
    project.evals(ONE_TRIAL.format(statement, marker, kind))
    result = project.search(*args)
    return result, next((each for each in project.trials if each["datapoint"] == "q1"), None)


@pytest.mark.parametrize("kind", ["", "async "])
@pytest.mark.parametrize(
    ("statement", "end", "score"),
    [
        ("pass", "passed", 1),
        ("trial.score(0.25)", "passed", 0.25),
        ("assert False", "wrong", 0),
        ("trial.score(0.5); pytest.fail('no')", "wrong", 0.5),
        ("raise ExceptionGroup('', [AssertionError()])", "wrong", 0),
        ("trial.score(0.5); raise KeyError('x')", "agent_error", 0),
        ("sys.exit(3)", "agent_error", 0),
        ("raise asyncio.CancelledError", "agent_error", 0),
        ("pytest.skip('not this one')", "skipped", None),
    ],
)
def test_the_table_of_ends(project, statement, end, score, kind):
    result, trial = one_trial(project, statement, kind=kind)
    assert result.ret == 0
    assert (trial["end"], float(trial["score"]) if trial["score"] else None) == (end, score)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("trial.score(7)", "from 0 to 1"),
        ("trial.score(float('inf'))", "finite number"),
        ("trial.score('1')", "finite number"),
        ("trial.add_cost(-1)", "0 or more"),
        ("return False", "any return counts"),
        ("pytest.raises(ValueError, trial.score, 7)", "from 0 to 1"),
    ],
)
def test_misuse_stops_the_run_and_names_no_winner(project, statement, message):
    result, _ = one_trial(project, statement)
    assert result.ret == 1
    assert message in said(result)
    assert not project.lock_path.exists()


@pytest.mark.parametrize(
    ("marker", "statement", "kind"),
    [
        ("max_trial_calls=3", "while True: ask('large', 'question 2')", ""),
        ("max_trial_cost=0.25", "while True: ask('large', 'question 2')", ""),
        ("max_trial_seconds=0.5", "time.sleep(600)", ""),
        ("max_trial_seconds=0.5", "await asyncio.sleep(600)", "async "),
        ("max_trial_seconds=0.5", "time.sleep(600)", "async "),
    ],
)
def test_a_trial_over_its_limit_scores_zero_and_says_why(project, marker, statement, kind):
    result, trial = one_trial(project, statement, marker=marker, kind=kind)
    assert (trial["end"], float(trial["score"])) == ("over_limit", 0)
    assert "limit" in said(result)
    assert len(project.provider.requests) <= 4


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_pytest_timeout_times_out_the_trial_and_not_the_run(project, method):
    result, trial = one_trial(
        project, "time.sleep(600)", "--timeout=1", f"--timeout-method={method}"
    )
    assert (result.ret, trial["end"]) == (0, "over_limit")


def test_agent_errors_are_grouped_with_an_id_to_rerun(project):
    result, _ = one_trial(project, "raise KeyError('plan')")
    assert project.combos["large"]["errors"] == 1
    assert "KeyError" in said(result)
    assert "test_evals.py::test_qa[q1-solver=large]" in said(result)


def test_a_passing_provider_failure_is_tried_again_and_reported_once(project):
    seen = Counter()

    def script(request):
        seen[request.model, request.prompt] += 1
        first_time = seen[request.model, request.prompt] == 1
        if first_time and question_number(request) == 3:
            return Reply("busy", 503, headers={"retry-after-ms": "1"})
        return by_skill(request)

    project.provider.script = script
    project.qa()
    project.search("--junitxml=out.xml")
    assert project.combos["large"]["score"] == pytest.approx(0.9)
    assert (project.path / "out.xml").read_text().count("<testcase ") == 31


def test_a_provider_failure_that_the_agent_swallows_is_not_a_wrong_answer(project):
    project.provider.script = lambda request: Reply("busy", 503, headers={"retry-after-ms": "1"})
    project.evals("""
        import contextlib

        @pytest.mark.agentopt(models={"solver": ["large"]})
        def test_qa(combo):
            answer = None
            with contextlib.suppress(Exception):
                answer = ask(combo["solver"], "question 1")
            assert answer
    """)
    assert project.search().ret == 1
    assert [trial["end"] for trial in project.trials] == ["provider_error"]


def test_an_unknown_model_stops_at_once_and_the_rest_go_on(project):
    project.provider.script = lambda request: (
        Reply("The model `large` does not exist", 404)
        if request.model == "large"
        else by_skill(request)
    )
    project.qa()
    result = project.search()
    assert project.result["chosen"] == {"solver": "medium"}
    assert [request.model for request in project.provider.requests].count("large") == 1
    assert "does not exist" in said(result)


def test_a_broken_fixture_is_an_ordinary_error_a_few_times(project):
    project.evals("""
        @pytest.fixture
        def agent(combo):
            assert combo["solver"] != "large", "cannot build it"
            return combo["solver"]

        @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl")
        def test_qa(agent, datapoint):
            assert ask(agent, datapoint["question"]) == datapoint["answer"]
    """)
    result = project.search()
    assert result.ret == 1
    assert result.parseoutcomes()["errors"] == 3
    assert project.combos["large"]["score"] is None


def test_judges_are_spend_but_not_cost_and_fixtures_go_by_their_scope(project):
    project.evals("""
        @pytest.fixture(scope="module")
        def index():
            ask("medium", "question 0")

        @pytest.fixture
        def answer(index, combo, datapoint):
            return ask(combo["solver"], datapoint["question"])

        @pytest.mark.agentopt(models={"solver": ["small"]}, dataset="qa.jsonl")
        def test_qa(answer, trial):
            trial.add_cost(0.5)
            with trial.judge():
                ask("large", "grade question 1")
    """)
    project.search()
    assert {round(float(trial["cost_usd"]), 6) for trial in project.trials} == {0.501}
    assert project.json["spent_usd"] == pytest.approx(project.bill + 5)


def test_no_observed_call_is_an_unknown_cost(project):
    project.evals("""
        @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl", max_cost=1)
        def test_qa(combo, datapoint):
            pass
    """)
    assert project.search().ret == 1
    assert {combo["cost_usd"] for combo in project.combos.values()} == {None}


def test_a_typo_in_the_eval_is_not_paid_for_in_every_trial(project):
    project.dataset(100)
    project.evals(QA.format(arguments="").replace('"answer"', '"answr"'))
    result = project.search()
    assert result.ret == 1
    assert "every trial so far raised KeyError" in said(result)
    assert len(project.provider.requests) == 100


def test_a_budget_that_lacks_a_price_fails_the_search(project):
    project.provider.script = lambda request: f"answer {question_number(request)}"
    project.evals("MODELS.append('unpriced')" + QA.format(arguments=""))
    result = project.search("--agentopt-budget=5")
    assert result.ret == 1
    assert "no price is known for 'unpriced'" in said(result)


def test_an_outage_does_not_make_brute_force_look_free(project):
    project.provider.script = lambda request: Reply("down", 500)
    project.dataset(100)
    project.qa()
    result = project.search("-v")
    assert "failed 20 trials in a row" in said(result)
    assert "300 trials, at an unknown cost" in said(result)


def test_a_crash_before_any_call_is_named_as_why_its_cost_is_unknown(project):
    project.evals(QA.format(arguments="").replace('"question"', '"qestion"'))
    assert "raised before any model call" in said(project.search())


def test_a_coloured_terminal_leaves_no_codes_in_a_failure_message(project):
    project.write(
        "conftest.py",
        """
        def pytest_agentopt_trial(trial):
            assert "[39" not in trial.message and (trial.score or "no idea" in trial.message)
        """,
    )
    project.qa()
    assert project.search("--color=yes").ret == 0
