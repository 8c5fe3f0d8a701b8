"""A failure is put down to the account, a model, one request or the eval, and reported so."""

import pytest

from tests.support.project import by_skill, question_number, said
from tests.support.provider import Reply

ONE = 'models={"solver": ["large"]}, dataset="qa.jsonl"'


def total(project, key):
    return sum(each[key] for each in project.combos.values())


def causes(project):
    return [reason["cause"] for reason in project.result["verdict"]["reasons"]]


def trouble(project, kind):
    return next(each["text"] for each in project.result["troubles"] if each["kind"] == kind)


@pytest.mark.parametrize("answered", [12, 29])
@pytest.mark.parametrize(
    "refusal",
    [
        Reply("You have reached your specified API usage limits.", 400),
        Reply("The till is closed until Monday.", 400),
        Reply("The till is closed until Monday.", 403),
        Reply("Incorrect API key", 401),
    ],
    ids=["known words", "other words", "another status", "a revoked key"],
)
def test_an_account_that_runs_out_stops_the_run_and_blames_nobody(project, refusal, answered):
    requests = project.provider.requests
    project.provider.script = lambda r: by_skill(r) if len(requests) <= answered else refusal
    project.qa()

    result = project.search()

    assert (result.ret, project.result["ending"]) == (1, "account")
    assert (total(project, "errors"), total(project, "trials")) == (0, answered)
    assert refusal.text in said(result)
    assert len(requests) <= answered + 15
    assert not project.lock_path.exists()


def test_a_gate_on_an_empty_account_reports_no_regression(project):
    project.qa()
    project.search()
    project.provider.script = lambda request: Reply("Insufficient credits", 402)
    project.run("--agentopt-gate", "--agentopt-cache=refresh", "--agentopt-json=out.json")
    assert causes(project) == ["refused"]


@pytest.mark.parametrize(
    ("status", "bad"),
    [(401, {1}), (404, {1}), (429, {1}), (403, {0, 2, 4, 6}), (500, {0, 2, 4, 6})],
)
def test_a_request_that_keeps_failing_counts_against_that_request_alone(project, status, bad):
    failure = Reply("No.", status, code="no", headers={"retry-after-ms": "1"})
    project.provider.script = lambda r: failure if question_number(r) in bad else by_skill(r)
    project.qa("params={'seed': range(4)}")

    assert project.search().ret == 0
    assert project.lock["evals"]["test_qa"]["combo"]["solver"] == "large"
    assert project.combos["large+0"]["score"] == pytest.approx(0.9 - len(bad) / 10)
    assert project.run("--agentopt-gate").ret == 0


def test_a_change_that_makes_requests_fail_is_a_regression_and_not_an_outage(project):
    project.dataset(30)
    project.qa()
    project.search()
    project.provider.script = lambda r: (
        Reply("Oops", 500) if question_number(r) % 2 else by_skill(r)
    )
    result = project.run("--agentopt-gate", "--agentopt-cache=refresh", "--agentopt-json=out.json")
    assert causes(project) == ["regression"]
    assert "while it answered others" in said(result)


def test_a_provider_that_goes_down_is_still_an_outage(project):
    project.dataset(30)
    project.qa()
    project.search()
    last = len(project.provider.requests) + 15
    project.provider.script = lambda r: (
        by_skill(r) if len(project.provider.requests) <= last else Reply("Oops", 500)
    )
    project.run("--agentopt-gate", "--agentopt-cache=refresh", "--agentopt-json=out.json")
    assert causes(project) == ["outage"]


def test_a_model_that_refuses_everything_without_a_reason_is_dropped_soon(project):
    project.dataset(40)
    project.provider.script = lambda r: Reply("No.", 403) if r.model == "large" else by_skill(r)
    project.qa()
    project.search()
    assert project.result["chosen"] == {"solver": "medium"}
    assert "solver=large" in trouble(project, "refused")
    assert sum(each.model == "large" for each in project.provider.requests) <= 10


def test_a_closed_event_loop_ends_the_run_with_the_fix(project):
    project.evals(f"""
    import asyncio

    @pytest.mark.agentopt({ONE})
    def test_qa(combo, datapoint):
        assert asyncio.run(ask_async(combo["solver"], datapoint["question"]))
    """)
    result = project.search()
    assert (result.ret, total(project, "provider_errors"), total(project, "errors")) == (1, 0, 0)
    assert "Make the eval `async def`" in said(result)


def test_a_closed_event_loop_that_the_agent_retries_past_leaves_the_cost_exact(project):
    project.evals(f"""
    import asyncio

    @pytest.mark.agentopt({ONE})
    def test_qa(combo, datapoint):
        try:
            assert asyncio.run(ask_async(combo["solver"], datapoint["question"]))
        except RuntimeError:
            assert asyncio.run(ask_async(combo["solver"], datapoint["question"]))
    """)
    project.dataset(3)
    result = project.search("--agentopt-budget=5")
    assert project.combos["large"]["cost_usd"] == pytest.approx(0.1)
    assert (result.ret, project.result["unpriced_calls"]) == (0, 2)
    assert "Make the eval `async def`" in said(result)


def test_hidden_rejections_and_cut_replies_are_reported_by_model(project):
    replies = {
        "small": Reply("Takes no temperature.", 400),
        "large": Reply("a", finish_reason="length"),
    }
    project.provider.script = lambda request: replies.get(request.model) or by_skill(request)
    project.evals("""
    @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl")
    def test_qa(combo, datapoint):
        try:
            answer = ask(combo["solver"], datapoint["question"])
        except Exception:
            answer = "Sorry."
        assert answer == datapoint["answer"]
    """)
    project.search()
    assert "10 of 10 calls to small" in trouble(project, "rejected")
    assert "Takes no temperature." in trouble(project, "rejected")
    assert "cut 10 of 10 replies of large" in trouble(project, "token_limit")
    project.search("--agentopt-no-outputs")
    assert "temperature" not in str(project.json)


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_failed_subtest_is_a_wrong_answer(project, concurrency):
    project.evals("""
    @pytest.mark.agentopt(models={"solver": ["small"]}, dataset="qa.jsonl")
    def test_qa(combo, datapoint, subtests, trial):
        with subtests.test("right"):
            assert ask(combo["solver"], datapoint["question"]) == datapoint["answer"]
        trial.metric("went_on", 1)
    """)
    assert project.search(f"--agentopt-concurrency={concurrency}").ret == 0
    assert (project.combos["small"]["score"], total(project, "errors")) == (0.5, 0)
    assert {trial["metric:went_on"] for trial in project.trials} == {"1.0"}
