"""Runs of simulated agents, made by the real search loop and gate."""

import itertools
import json
import random
from dataclasses import replace
from pathlib import Path

from pytest_agentopt.core.calls import Call, Rates
from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.summary import summarise
from pytest_agentopt.core.trial import Cell, Check, End, Trial
from pytest_agentopt.decision.procedure import PolicyRequest, search_and_decide
from pytest_agentopt.decision.result import Conclusion
from pytest_agentopt.decision.searcher import Searcher
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.locking.update import entry_after_search
from pytest_agentopt.gate.run import run_gate
from pytest_agentopt.policies.result import Point, PolicyResult
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.model import EvalReport, RunReport
from pytest_agentopt.report.views import json_report, terminal
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.group.side import Side
from pytest_agentopt.search.plan import plan_search
from pytest_agentopt.search.result import SearchResult
from pytest_agentopt.wire.formats.base import Tokens
from pytest_agentopt.wire.formats.transcript import Conversation, Message, ToolUse
from pytest_agentopt.wire.outcome import CallStatus


def call(role, model, cost=0.001, **fields):
    usual = {"tokens": Tokens(100, 20), "rates": Rates(model, 1.0, 4.0), "latency_s": 0.5}
    return Call("openai", model, CallStatus.OK, role, cost_usd=cost, **usual | fields)


def chance(*key):
    """A number from 0 to 1 that depends on the key alone."""
    return random.Random(repr(key)).random()


def problem_of(candidates, datapoints, *, name="test_qa", objective=None, params=(), **fields):
    if isinstance(datapoints, int):
        datapoints = [Datapoint(f"q{number}") for number in range(datapoints)]
    space = Space(candidates, params=params)
    return Problem(name, space, tuple(datapoints), Objective(**objective or {}), **fields)


def rounds_of(problem, agent):
    """`agent(combo, number)` gives a score, or the fields of its trial."""
    numbers = {each.id: number for number, each in enumerate(problem.datapoints)}

    def execute(jobs, hand_back):
        for job in jobs:
            by_role = problem.space.by_role(job.combo)
            given = agent(by_role, numbers[job.datapoint])
            fields = given if isinstance(given, dict) else {"score": float(given)}
            calls = fields.get("calls", ())
            cost = sum(c.cost_usd or 0 for c in calls if c.purpose == "agent") if calls else 0.001
            cost = fields.get("cost_usd", cost)
            paid = sum(c.cost_usd or 0 for c in calls if not c.replayed) if calls else cost
            labels = "".join(f"-{role}={label}" for role, label in by_role.items())
            labels += f"#{job.repeat + 1}" if job.repeat else ""
            usual = {
                "end": End.PASSED if fields.get("score") else End.WRONG,
                "cost_usd": cost,
                "spent_usd": paid or 0.0,
                "latency_s": 1.0,
                "repeat": job.repeat,
                "rerun_id": f"test_qa.py::{problem.name}[{job.datapoint}{labels}]",
            }
            hand_back(job, Trial(job.combo, job.datapoint, **usual | fields))

    return Rounds(problem.space, execute, repeats=problem.repeats, pause=lambda seconds: None)


def search(
    candidates,
    agent,
    datapoints=40,
    *,
    selector="brute_force",
    options=None,
    seed=0,
    locked=None,
    policy=None,
    **fields,
):
    problem = problem_of(candidates, datapoints, **fields)
    rounds = rounds_of(problem, agent)
    [found] = search_and_decide(
        Searcher(plan_search(selector, options or {}, seed), [Side(problem, rounds)]),
        locked=[locked] if locked else [],
        policy=policy and PolicyRequest(policy),
    )
    return EvalReport(
        problem,
        rounds.table,
        rounds.spent_usd,
        search=found.search,
        policy=found.fitted_policy,
        locked_before=locked,
        current=found.current,
        decision=found.decision,
    )


def run_of(*reports, mode="search", **fields):
    return RunReport(mode, reports, sum(each.spent_usd for each in reports), **fields)


def shown(*reports, width=100, colour=False, verbose=True, **fields):
    return terminal.render(run_of(*reports, **fields), width=width, colour=colour, verbose=verbose)


def said(*reports, **fields):
    """The terminal's words, whatever its line breaks."""
    return " ".join(shown(*reports, **fields).split())


def as_json(*reports, **fields):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(json_report.render(run_of(*reports, **fields)), parse_constant=refuse)


def findings(report, kind):
    return [each for each in Digest(report).findings if each.kind == kind]


def gate(baseline, now, datapoints=60, *, candidates=None, policy=None, **limits):
    """Locks a combo, or a kind of policy, as `baseline` plays it. Then gates it as `now` does."""
    candidates = {"solver": ["small"]} if candidates is None else candidates
    before = search(candidates, baseline, datapoints, policy=policy)
    path = Path("agentopt.lock.yaml")
    conclusion = Conclusion(before.search, fitted_policy=before.policy)
    entry, _ = entry_after_search(conclusion, None, lock_path=path)
    problem, rounds = before.problem, rounds_of(before.problem, now)
    limits = GateLimits.from_marker(limits)
    verdict = run_gate(problem, limits, entry, rounds, evals_in_run=1, lock_path=path)
    failure = "" if verdict.passed else "failed"
    return EvalReport(
        problem, rounds.table, rounds.spent_usd, failure, verdict=verdict, locked_before=entry.combo
    )


MODELS = {"small": (0.5, 0.0001), "medium": (0.8, 0.001), "large": (0.9, 0.01)}
TWO_ROLES = {"planner": list(MODELS), "solver": list(MODELS)}


def qa(combo, number):
    """The solver alone decides: of ten questions, it gets five, eight or nine."""
    right = number % 10 < MODELS[combo["solver"]][0] * 10
    return {
        "score": float(right),
        "output": f"{combo['solver']} says {number if right else 'no idea'}",
        "calls": tuple(call(role, model, MODELS[model][1]) for role, model in combo.items()),
    }


def talking(combo, number):
    """As `qa`, with what was said: the planner plans, and the solver looks up and answers."""
    fields = qa(combo, number)
    planner, solver = fields["calls"]
    question = Message("user", f"What is item {number}?")
    plan = Message("assistant", f"{combo['planner']} plans to look up {number}")
    asked = (Message("system", "Follow the plan."), question, Message("user", plan.text))
    look = Message("assistant", "", (ToolUse("look_up", f'{{"item": {number}}}'),))
    found = Message("tool", f"Shelf {number} is dusty.")
    answer = Message("assistant", fields["output"])
    calls = (
        replace(planner, conversation=Conversation((Message("system", "Plan."), question), plan)),
        replace(solver, conversation=Conversation(asked, look)),
        replace(solver, conversation=Conversation((*asked, look, found), answer)),
    )
    return fields | {"calls": calls}


def checked(combo, number):
    """The small solver knows when it is wrong, so a cascade pays."""
    fields = qa(combo, number)
    return fields | {"checks": {"sure": Check(fields["score"])}}


def crowded():
    """Three roles and a parameter, with long names, metrics, repeats and errors."""
    names = ["us.anthropic.claude-3-5-sonnet-20241022-v2:0", "accounts/fireworks/llama-v3p1-405b"]
    roles = dict.fromkeys(["query_planner", "evidence_retriever", "answer_writer"], names)
    tries = itertools.count()

    def agent(combo, number):
        luck = chance(next(tries))
        calls = tuple(call(role, combo[role], len(combo[role]) * luck / 1e5) for role in roles)
        fields = {"metrics": {"faithfulness": luck, "tool_calls": 3.0}, "calls": calls}
        end = {"end": End.AGENT_ERROR, "cause": "KeyError"} if luck > 0.97 else {}
        return {"score": float(luck < 0.8), "latency_s": 1 + luck, **fields, **end}

    candidates = roles | {"reasoning_effort": ["minimal", "high"]}
    return search(candidates, agent, 6, params=["reasoning_effort"], repeats=2)


CASCADE = PolicyResult(
    "cascade",
    True,
    "it saves 40% at the same score.",
    datapoints=40,
    held_out=Point(0.9, 0.006, (0.77, 0.96)),
    fixed_combo=("small", "large"),
    fixed=Point(0.9, 0.01),
    mix=Point(0.85, 0.006),
    oracle=Point(0.9, 0.002),
    escalation_rate=0.25,
    missed_escalations=0.025,
    rules=["Try small first."],
    document={"words": ["PROMPT-WORD"]},
)


def partly_run(candidates, agent, datapoints, run_on, chosen, **fields):
    """`run_on` maps a combo to how many of the first datapoints it ran on."""
    problem = problem_of(candidates, datapoints, **fields)
    rounds = rounds_of(problem, agent)
    rounds.run([Cell(c, f"q{n}") for c, size in run_on.items() for n in range(size)], "search")
    table = rounds.table
    result = SearchResult(problem, "auto", 0, table, rounds.history, summarise(table), chosen, "")
    return EvalReport(problem, table, rounds.spent_usd, search=result)
