import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_agentopt import AgentoptError, Policy, fit_router
from pytest_agentopt.core.trial import Check
from pytest_agentopt.policies.logged_decisions import read_log
from pytest_agentopt.runtime.policy.plan import from_document
from tests.policies.world import World, frame, prompts, solves, text_of, trial_of

SMALL, LARGE = {"solver": "small"}, {"solver": "large"}


@pytest.fixture(scope="module")
def router():
    return fit_router(frame(90), prompts(90))


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "decisions.jsonl"


def lines(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_exploration_happens_at_its_logged_probability(router, log):
    policy = router.with_log(log, explore=0.1, seed=0)
    chosen = [policy.choose(text_of(0)) for _ in range(1000)]
    assert 70 < chosen.count(LARGE) < 130
    assert [line["combo"] for line in lines(log)] == chosen
    seen = {(line["version"], line["explored"], line["probability"]) for line in lines(log)}
    assert seen == {(1, True, 0.1), (1, False, 0.9)}


def test_outcomes_teach_a_route_that_the_table_never_saw(router, log):
    new_topic = "weather forecast rain"
    policy = router.with_log(log, explore=0.3, seed=0)
    for number in range(100, 700):
        decision = policy.decide(text_of(number, new_topic if number % 2 else None))
        policy.record(decision, number % 2 or solves(decision.combo["solver"], number))
    refitted = fit_router(frame(90), prompts(90), log=log)
    unseen = [text_of(number, new_topic) for number in range(900, 920)]
    assert [router.choose(text) for text in unseen].count(SMALL) < 5
    assert [refitted.choose(text) for text in unseen] == [SMALL] * 20
    assert refitted.choose(text_of(2)) == LARGE


def test_corrections_take_a_route_away(router, log):
    policy = router.with_log(log)
    for number in range(300, 450, 3):
        decision = policy.decide(f"{text_of(number)} lawsuit")
        assert decision.combo == SMALL
        policy.correct(decision.id, combo=LARGE)
        policy.record(decision, 1.0)
    refitted = fit_router(frame(90), prompts(90), log=log)
    assert refitted.choose(f"{text_of(900)} lawsuit") == LARGE
    assert refitted.choose(text_of(900)) == SMALL


def test_a_cascade_is_tuned_again_on_the_queries_that_it_explored(log):
    def make(model, number):
        sure = 0.2 if not solves(model, number) else 0.6 if number % 6 else 0.9
        return trial_of(model, number, checks={"sure": Check(sure)})

    def threshold(result):
        return from_document(result.document, "policy").earlier[0].tiers[0].accept_at

    before = World(make=make).fit("cascade")
    policy = Policy(from_document(before.document, "policy")).with_log(log, explore=0.5, seed=0)
    for number in range(40):
        checks = {"sure": lambda reply: 0.6}
        decision = policy.run(f"query {number}", lambda combo: combo["solver"], checks=checks)
        policy.record(decision, decision.reply == "large")
    assert threshold(before) < 0.6 < threshold(World(make=make).fit("cascade", log=log))


@pytest.mark.parametrize("kept", [1, 5, 40])
def test_a_torn_line_loses_only_itself(router, log, kept):
    policy = router.with_log(log)
    policy.record(policy.decide("first"), 1)
    log.write_bytes(log.read_bytes() + log.read_bytes()[:kept])
    assert fit_router(frame(60), prompts(60), log=log).why.endswith("left out: 1.")
    policy.record(policy.decide("second \ud800\n"), 0)
    assert [each.text for each in read_log(log).decisions] == ["first", "second \ud800\n"]


def test_threads_share_a_log(router, log):
    policy = router.with_log(log)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: policy.record(policy.decide("x" * 9000), 1), range(100)))
    assert len(read_log(log).decisions) == 100


def test_a_log_that_cannot_be_written_does_not_fail_the_query(router, log, caplog):
    policy = router.with_log(log)
    log.unlink()
    log.mkdir()
    assert policy.choose(text_of(0)) == SMALL
    assert "cannot write the task log" in caplog.text
    with pytest.raises(AgentoptError, match="cannot write the task log"):
        router.with_log(log)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"version": 2}', "line 1: the log has format version 2"),
        ("solver,datapoint", "line 1: not a task log"),
        ('{"version": 1, "event": "outcome", "id": "a", "score": 7}', "7 is not from 0 to 1"),
    ],
)
def test_a_bad_log_names_its_line(tmp_path, line, message):
    (tmp_path / "log").write_text(line + "\n")
    with pytest.raises(AgentoptError, match=message):
        fit_router(frame(60), prompts(60), log=tmp_path / "log")


def test_a_log_without_outcomes_is_warned_of(router, log):
    router.with_log(log).choose("text")
    with pytest.warns(UserWarning, match="no outcome or correction"):
        fit_router(frame(60), prompts(60), log=log)


def test_misuse_names_the_fix(router, log):
    with pytest.raises(AgentoptError, match="keeps no log"):
        router.record("id", 1)
    with pytest.raises(AgentoptError, match="explore is a probability"):
        router.with_log(log, explore=5)
    with pytest.raises(AgentoptError, match="from 0 to 1, not nan"):
        router.with_log(log).record("id", float("nan"))
    with pytest.raises(AgentoptError, match="maps each of solver"):
        router.with_log(log).correct("id", combo="large")
    with pytest.raises(AgentoptError, match="not a list"):
        router.choose([{"role": "user"}])
