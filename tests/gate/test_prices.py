"""A gate compares costs at the prices that its baseline recorded."""

from dataclasses import replace

import pytest

from pytest_agentopt.core.calls import JUDGE, Rates
from pytest_agentopt.gate.verdict import Cause
from pytest_agentopt.wire.formats.base import Tokens
from tests.gate.scripted import billed, call, causes, change, gate, lock, problem_of, text

PROBLEM = problem_of(10)


def paying(*calls):
    return lambda n, job: billed(*calls)


@pytest.mark.parametrize("price", [3.0, 0.0])
def test_a_new_price_is_reported_and_not_blamed(price):
    verdict = gate(PROBLEM, lock(PROBLEM, paying(call())), paying(call(price=price)))
    assert verdict.passed
    assert change(verdict, "cost").change == 0
    assert f"The price list changed: small input $1.00 -> ${price:.2f}" in text(verdict)


def test_a_price_cut_does_not_hide_more_tokens():
    verdict = gate(PROBLEM, lock(PROBLEM, paying(call())), paying(call(tokens=2000, price=0.5)))
    assert causes(verdict) == [Cause.REGRESSION]
    assert change(verdict, "cost").change == pytest.approx(1.0)


def test_each_kind_of_token_is_repriced_at_its_own_rate():
    tokens = Tokens(input=1000, output=100, cache_read=800)
    before = replace(call(), tokens=tokens, rates=Rates("list", 1, 4, 0.1), cost_usd=680e-6)
    after = replace(before, rates=Rates("list", 1, 8, 0.5), cost_usd=1400e-6)
    verdict = gate(PROBLEM, lock(PROBLEM, paying(before)), paying(after))
    assert change(verdict, "cost").after == pytest.approx(680e-6)


def test_added_costs_and_judges_are_not_repriced():
    def agent(price):
        calls = (call(price=price), call(price=price, purpose=JUDGE))
        return lambda n, job: {"calls": calls, "cost_usd": 0.005 + price / 1000}

    assert change(gate(PROBLEM, lock(PROBLEM, agent(1)), agent(2)), "cost").change == 0


def test_one_model_at_two_prices_is_no_change():
    both = paying(call(price=1), call(price=2))
    verdict = gate(PROBLEM, lock(PROBLEM, both), both)
    assert (verdict.prices, change(verdict, "cost").change) == ([], 0)


def test_a_dearer_model_is_the_changes_doing():
    other = replace(call(price=5), model="hard-coded")
    verdict = gate(PROBLEM, lock(PROBLEM, paying(call())), paying(other))
    assert (causes(verdict), verdict.prices) == ([Cause.REGRESSION], [])


def test_max_cost_holds_at_todays_prices_and_says_who_broke_it():
    problem = problem_of(10, max_cost=0.002)
    verdict = gate(problem, lock(problem, paying(call())), paying(call(price=3)))
    assert causes(verdict) == [Cause.HARD_LIMIT]
    assert "The new price list did that, not the change" in text(verdict)
