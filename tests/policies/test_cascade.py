import asyncio
import math
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt import AgentoptError, Policy
from pytest_agentopt.core.trial import Cell, Check, End
from pytest_agentopt.policies.cascade.attempts import Attempts
from pytest_agentopt.policies.fit import fit_policy
from pytest_agentopt.policies.measure import measure_policy
from pytest_agentopt.runtime.policy.cascade import Stage, Tier
from pytest_agentopt.runtime.policy.plan import Plan, from_document
from tests.policies.world import World, solves, trial_of

TIERS = (Tier("rule", 0.5, math.inf), Tier("judge", 0.5, 0.5))
CHECKED = Plan(("solver",), ("large",), earlier=(Stage(("small",), tiers=TIERS),))
AGREEING = Plan(("solver",), ("large",), earlier=(Stage(("tiny",)), Stage(("small",), True)))


def checked(checks_of):
    def make(model, number):
        return trial_of(model, number, checks=checks_of(solves(model, number), number))

    return make


def answering(model, number):
    return trial_of(model, number, answer="Right" if solves(model, number) else f"{model}'s guess")


def stages(result):
    return from_document(result.document, "policy").earlier


def test_a_threshold_is_found_and_the_check_is_charged():
    def checks(right, number):
        return {"sure": Check(0.6 * right + random.Random(number).random() * 0.4, 0.005, 0.5)}

    result = World(make=checked(checks)).fit("cascade")
    ((tier,),) = (stage.tiers for stage in stages(result))
    assert 0.4 < tier.accept_at < 0.6
    assert result.held_out.cost_usd == pytest.approx(0.002 + 0.005 + 0.1 * 2 / 3)
    assert result.held_out.latency_s == pytest.approx(1.5 + 2 / 3)


def test_a_dear_judge_is_asked_only_where_a_free_rule_cannot_tell():
    def checks(right, number):
        passes = right or number % 6 == 1
        judge = {"judge": Check(float(right), 0.02)} if passes else {}
        return {"rule": Check(float(passes)), **judge}

    result = World(make=checked(checks)).fit("cascade")
    assert stages(result) == CHECKED.earlier
    assert result.held_out.cost_usd == pytest.approx(0.002 + 0.02 / 2 + 0.1 * 2 / 3)
    assert result.rules[0] == "small: escalate if rule < 0.5, else accept if judge >= 0.5"


def test_the_order_of_several_stages_is_searched():
    make = checked(lambda right, number: {"ok": Check(float(right))})
    result = World(models=["large", "medium", "small"], make=make).fit("cascade")
    assert [stage.combo for stage in stages(result)] == [("small",), ("medium",)]


@pytest.mark.parametrize("field", ["answer", "output"])
def test_two_cheap_combos_that_agree_are_believed(field):
    def make(model, number):
        return trial_of(model, number, **{field: answering(model, number).answer})

    result = World(models=["tiny", "small", "large"], make=make).fit("cascade")
    assert stages(result) == AGREEING.earlier
    assert result.held_out.cost_usd == pytest.approx(0.003 + 0.1 * 2 / 3)


@pytest.mark.parametrize(
    "checks",
    [
        lambda right, number: {"coin": Check(random.Random(number).random())},
        lambda right, number: {"dear": Check(float(right), 0.05)},
        lambda right, number: {"unpriced": Check(float(right), None)},
    ],
)
def test_a_useless_dear_or_unpriced_check_locks_nothing(checks):
    assert not World(make=checked(checks), tolerance=0.1).fit("cascade").pays


def test_a_check_after_the_assert_cannot_leak_the_expected_answer():
    make = checked(lambda right, number: {"late": Check(number % 2)} if right else {})
    result = World(make=make).fit("cascade")
    assert not result.pays
    assert "call trial.check before the assert" in result.notes[0]


def test_an_answer_after_the_assert_cannot_leak_the_expected_answer():
    def make(model, number):
        return trial_of(model, number, answer="right" if solves(model, number) else None)

    result = World(models=["tiny", "small", "large"], make=make).fit("cascade")
    assert not result.pays
    assert "before the assert" in result.notes[0]


def test_with_no_check_it_says_so_and_buys_nothing():
    result = World().fit("cascade", "arm_elimination")
    assert "trial.check(name, value)" in result.why
    assert result.spent_usd == 0


def test_max_latency_counts_every_stage():
    make = checked(lambda right, number: {"ok": Check(float(right))})
    assert World(make=make, max_latency=2.5).fit("cascade").pays
    assert "max_latency" in World(make=make, max_latency=1.5).fit("cascade").why


def test_the_gate_buys_only_the_stages_that_are_reached():
    world = World(6, ["tiny", "small", "large"], answering)
    trials = measure_policy(AGREEING, world.problem.datapoints, world.rounds)
    assert set(world.rounds.table.row(("large",))) == {"1", "2", "4", "5"}
    assert [each.cost_usd for each in trials] == pytest.approx([0.003, 0.103, 0.103] * 2)


def test_the_gate_names_a_check_or_a_combo_that_is_gone():
    world = World(3)
    with pytest.raises(AgentoptError, match="'tiny'}, which is not one of"):
        measure_policy(AGREEING, world.problem.datapoints, world.rounds)
    assert not world.rounds.table.trials
    with pytest.raises(AgentoptError, match=r"needs trial.check\('rule'"):
        measure_policy(CHECKED, world.problem.datapoints, world.rounds)


VALUES = st.sampled_from([0.0, 0.25, 0.5, 1.0])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(VALUES, VALUES, st.lists(VALUES, min_size=3, max_size=3), st.booleans())
def test_the_fit_the_gate_and_production_take_the_same_steps(rule, judge, cuts, crashes):
    tiers = (Tier("rule", min(cuts[:2]), max(cuts[:2])), Tier("judge", cuts[2], cuts[2]))
    plan = replace(CHECKED, earlier=(Stage(("small",), tiers=tiers),))
    checks = {"rule": Check(rule, 1.0), "judge": Check(judge, 10.0)}
    small = trial_of("small", 0, checks=checks)
    crashed = replace(small, end=End.AGENT_ERROR, score=0.0, checks={})
    asked = []

    def agent(combo):
        if crashes and combo["solver"] == "small":
            raise RuntimeError

    def ask(name):
        return lambda reply: asked.append(checks[name].cost_usd) or checks[name].value

    rows = {"small": crashed if crashes else small, "large": trial_of("large", 0)}
    world = World(1, make=lambda model, number: rows[model])
    (gated,) = measure_policy(plan, world.problem.datapoints, world.rounds)
    judged = Attempts([rows["small"], small], {}).apply_tiers(tiers)
    served = Policy(plan).run("text", agent, checks={name: ask(name) for name in checks})
    assert gated.combo == (served.combo["solver"],) == ("small" if judged.accepted[0] else "large",)
    assert judged.cost[0] == sum(asked) == int(gated.cost_usd)


@pytest.mark.parametrize(
    ("tiny", "small", "served"),
    [("Paris ", "paris", "small"), ("Paris", "Rome", "large"), ("", "", "large")],
)
def test_production_compares_answers_whatever_their_case_but_never_empty_ones(tiny, small, served):
    replies = {"tiny": tiny, "small": small, "large": "Bern"}

    async def agent(combo):
        return {"text": replies[combo["solver"]]}

    run = Policy(AGREEING).arun("capital?", agent, answer=lambda reply: reply["text"])
    decision = asyncio.run(run)
    assert (decision.combo, decision.reply) == ({"solver": served}, {"text": replies[served]})


def test_a_check_that_fails_escalates_and_is_logged(caplog):
    checks = {"rule": lambda reply: 1 / 0, "judge": lambda reply: True}
    assert Policy(CHECKED).run("text", str, checks=checks).combo == {"solver": "large"}
    assert "the check 'rule' failed" in caplog.text


def test_the_last_stages_error_is_raised():
    with pytest.raises(KeyError):
        Policy(AGREEING).run("text", lambda combo: combo["absent"])


def test_misuse_in_production_names_the_fix():
    async def agent(combo):
        return ""

    with pytest.raises(AgentoptError, match="needs the check 'rule'"):
        Policy(CHECKED).run("text", pytest.fail)
    with pytest.raises(AgentoptError, match="Pass answer="):
        Policy(AGREEING).run("text", dict)
    with pytest.raises(AgentoptError, match="await arun"):
        Policy(AGREEING).run("text", agent)
    with pytest.raises(AgentoptError, match="Call `run"):
        Policy(AGREEING).choose("text")


def test_the_cheapest_combo_is_completed_however_badly_it_began():
    models = ["large", "tiny", "a", "b", "c"]

    def make(model, number):
        if model in ("large", "tiny"):
            return answering(model, number)
        return replace(answering("medium", number), combo=(model,))

    world = World(60, models, make)
    search = World(60, models, make).search()
    world.rounds.run([Cell((model,), str(n)) for model in models for n in (1, 2)], "search")
    fit_policy("cascade", replace(search, table=world.rounds.table), world.rounds)
    assert len(world.rounds.table.row(("tiny",))) == 60
