"""Searches, rebases and gates on the real code, with a function in place of the agent."""

from dataclasses import replace
from pathlib import Path

from pytest_agentopt.core.calls import Call, Rates
from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.decision.result import Conclusion
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.locking.update import entry_after_search
from pytest_agentopt.gate.rebase import rebase
from pytest_agentopt.gate.run import run_gate
from pytest_agentopt.report.views.verdict_text import verdict_text
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.lockfile import LOCK_NAME
from pytest_agentopt.search.loop import run_search
from pytest_agentopt.search.plan import plan_search
from pytest_agentopt.wire.formats.base import Tokens
from pytest_agentopt.wire.outcome import CallStatus

LOCK = Path(LOCK_NAME)
OUTAGE = {"end": End.PROVIDER_ERROR, "score": 0.0, "cost_usd": None, "message": "HTTP 503"}
SKIP = {"end": End.SKIPPED, "score": None, "cost_usd": None}


def problem_of(size, *, models=("small", "large"), slices=0, repeats=1, **objective):
    datapoints = tuple(
        Datapoint(f"q{n}", f"{n:08x}", f"topic {n % slices}" if slices else None)
        for n in range(size)
    )
    return Problem(
        "test_qa", Space({"solver": models}), datapoints, Objective(**objective), repeats
    )


def right(n, job):
    return 1.0


def wrong_on(numbers):
    return lambda n, job: float(n not in numbers)


def billed(*calls, score=1.0):
    return {"score": score, "calls": calls, "cost_usd": sum(each.cost_usd for each in calls)}


def call(role="solver", tokens=1000, price=1.0, **fields):
    bill = {"tokens": Tokens(tokens), "rates": Rates("list", price, 0.0)}
    bill["cost_usd"] = tokens * price / 1e6
    return Call("loopback", "small", CallStatus.OK, role, **bill | fields)


def rounds_of(problem, agent, order=iter):
    """`agent` takes a datapoint's number and the job, and gives a score or a trial's fields."""

    def execute(jobs, done):
        for job in order(jobs):
            given = agent(int(job.datapoint[1:]), job)
            fields = {"score": 1.0} | (given if isinstance(given, dict) else {"score": given})
            trial = Trial(
                job.combo,
                job.datapoint,
                End.PASSED if fields["score"] else End.WRONG,
                cost_usd=0.001,
                latency_s=1.0,
                repeat=job.repeat,
                rerun_id=f"test_evals.py::test_qa[{job.datapoint}-{job.repeat}]",
            )
            done(job, replace(trial, **fields))

    return Rounds(problem.space, execute, repeats=problem.repeats, pause=lambda seconds: None)


def rebased(problem, agent=right, entry=None, **limits):
    entry, limits = entry or LockEntry({"solver": "small"}), GateLimits.from_marker(limits)
    return rebase(problem, entry, rounds_of(problem, agent), lock_path=LOCK, limits=limits)


def lock(problem, agent=right, entry=None, **limits):
    verdict, entry = rebased(problem, agent, entry, **limits)
    assert verdict.passed, verdict_text(verdict)
    return entry


def search(problem, agent, selector="brute_force", seed=0):
    return run_search(plan_search(selector, {}, seed), problem, rounds_of(problem, agent))


def searched(problem, agent, previous=None, **options):
    conclusion = Conclusion(search(problem, agent, **options))
    return entry_after_search(conclusion, previous, lock_path=LOCK)


def gate(problem, entry, agent=right, *, evals=1, order=iter, **limits):
    rounds = rounds_of(problem, agent, order)
    limits = GateLimits.from_marker(limits)
    return run_gate(problem, limits, entry, rounds, evals_in_run=evals, lock_path=LOCK)


def causes(verdict):
    return [reason.cause for reason in verdict.reasons]


def change(verdict, name):
    return next(each for each in verdict.changes if each.name == name)


def text(verdict):
    return " ".join(verdict_text(verdict).split())
