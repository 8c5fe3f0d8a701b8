"""Harm that a test of the whole run against its baseline would let through."""

import random
from dataclasses import replace

import pytest

from pytest_agentopt.core.calls import Bounds
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.rebase import rebase
from pytest_agentopt.gate.run import run_gate
from pytest_agentopt.gate.verdict import Cause
from pytest_agentopt.wire.formats.base import Tokens
from tests.gate.scripted import (
    LOCK,
    billed,
    call,
    causes,
    gate,
    lock,
    problem_of,
    rebased,
    right,
    rounds_of,
    text,
    wrong_on,
)

PROBLEM = problem_of(30)


def costing(usd):
    return lambda n, job: {"cost_usd": usd(n)}


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize(("few", "factor"), [(1, 16), (3, 10), (2, 250)])
def test_a_few_datapoints_that_run_away_fail_the_gate(samples, few, factor):
    entry = lock(PROBLEM, samples=samples)
    verdict = gate(PROBLEM, entry, costing(lambda n: 0.001 * (factor if n < few else 1)))
    assert causes(verdict) == [Cause.REGRESSION]
    assert verdict.runaways or samples > 1, "three samples can show it in the whole run"
    assert set(verdict.runaways) <= {f"q{n}" for n in range(few)}


@pytest.mark.parametrize(("dear", "others"), [(0.003, 0.001), (0.01, 0.0005)])
def test_a_runaway_that_leaves_the_bill_within_its_limit_passes(dear, others):
    assert gate(PROBLEM, lock(PROBLEM), costing(lambda n: others if n else dear)).passed


@pytest.mark.parametrize(("limit", "soared"), [("max_rise", 900), ("max_drop", -900)])
def test_a_metric_that_soars_on_a_few_datapoints_fails_the_gate(limit, soared):
    entry = lock(PROBLEM, lambda n, job: {"metrics": {"words": 10}})
    limits = {"metrics": {"words": {limit: 5}}}
    verdict = gate(
        PROBLEM, entry, lambda n, job: {"metrics": {"words": 10 if n else soared}}, **limits
    )
    assert "The metric 'words' has run away on q0" in text(verdict)


def noisy_replies(seed, prompt=1000, price=1.0, reply=1000):
    luck = random.Random(seed)

    def agent(n, job):
        tokens = Tokens(prompt + n, output=int(reply * luck.lognormvariate(0, 0.9)))
        usd = (tokens.input + tokens.output) * price / 1e6
        priced = call(price=price)
        rates = replace(priced.rates, output=price)
        return billed(
            replace(priced, model=f"at {price}", tokens=tokens, rates=rates, cost_usd=usd)
        )

    return agent


@pytest.mark.parametrize(
    ("change", "least", "most"),
    [({}, 0, 2), ({"prompt": 1625}, 18, 20), ({"price": 1.25}, 18, 20), ({"prompt": 1100}, 0, 3)],
)
def test_a_longer_prompt_or_a_dearer_model_gets_no_allowance_for_noise(change, least, most):
    verdicts = (
        gate(PROBLEM, lock(PROBLEM, noisy_replies(seed)), noisy_replies(100 + seed, **change))
        for seed in range(20)
    )
    assert least <= sum(not each.passed for each in verdicts) <= most


def test_a_longer_prompt_that_pays_for_itself_in_shorter_replies_passes():
    entry = lock(PROBLEM, noisy_replies(1, reply=3000))
    verdict = gate(PROBLEM, entry, noisy_replies(2, prompt=1600, reply=100))
    assert verdict.passed
    assert verdict.certain_rise > 0.1


def test_a_longer_prompt_fails_where_every_cost_is_only_bounded():
    def agent(tokens):
        paid = call(tokens=tokens)
        bounds = Bounds(paid.cost_usd, 2 * paid.cost_usd)
        return lambda n, job: {"calls": (paid,), "cost_usd": None, "cost_bounds": bounds}

    assert "longer prompts add" in text(gate(PROBLEM, lock(PROBLEM, agent(1000)), agent(1300)))


def test_a_failed_metric_does_not_hide_a_broken_datapoint():
    limits = {"samples": 3, "metrics": {"words": {"max_rise": 5}}}
    entry = lock(PROBLEM, lambda n, job: {"metrics": {"words": 10}}, **limits)
    verdict = gate(
        PROBLEM, entry, lambda n, job: {"score": float(n != 7), "metrics": {"words": 30}}, **limits
    )
    assert (len(verdict.reasons), list(verdict.broken)) == (2, ["q7"])


def test_small_losses_that_add_up_stop_the_gate_and_the_rebase_until_they_are_accepted():
    entry = lock(PROBLEM)
    assert gate(PROBLEM, entry, wrong_on(range(4))).passed
    entry = lock(PROBLEM, wrong_on(range(4)), entry)
    assert "has fallen from 100.0% to 86.7%" in text(gate(PROBLEM, entry, wrong_on(range(4))))
    worse = wrong_on(range(8))
    for verdict in (gate(PROBLEM, entry, worse), rebased(PROBLEM, worse, entry)[0]):
        assert causes(verdict) == [Cause.REGRESSION]
        assert "from 100.0% to 73.3%" in text(verdict)
        assert "--agentopt-rebase --agentopt-accept" in text(verdict)
    _, entry = rebase(
        PROBLEM, entry, rounds_of(PROBLEM, worse), lock_path=LOCK, accepts_a_fall=True
    )
    assert gate(PROBLEM, entry, wrong_on(range(9))).passed


def test_a_score_that_recovers_leaves_no_fall_in_the_lockfile():
    entry = lock(PROBLEM, wrong_on(range(4)), lock(PROBLEM))
    assert entry.baseline.chosen_scores == dict.fromkeys(["q0", "q1", "q2", "q3"], 1)
    assert not lock(PROBLEM, right, entry).baseline.chosen_scores


def test_a_gate_that_passes_early_looks_at_other_rows_for_each_commit():
    problem = problem_of(600)
    entry, limits = lock(problem), GateLimits.from_marker({"pass_early": 0.1})

    def seen(commit):
        rounds = rounds_of(problem, right)
        run_gate(problem, limits, entry, rounds, evals_in_run=1, lock_path=LOCK, commit=commit)
        return {trial.datapoint for trial in rounds.table}

    assert seen("a") == seen("a")
    assert len(seen("a") & seen("b")) < len(seen("a")) / 2
