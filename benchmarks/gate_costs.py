"""How often the gate catches a rise in cost that noisy replies would hide.

    python benchmarks/gate_costs.py [DATA] [--pulls 1000] [--only WORD]

The agents are those of gate_noise.py, on 30 datapoints. Each trial is given two calls: a planner's,
and a solver's that quotes the planner's reply. Their replies take up the cost that was drawn, so
the solver's input is noisy too. The verdicts are the real gate's, for all reasons together.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from gate_noise import LOCK, Recorded, Simulated

from pytest_agentopt.core.calls import Call, Rates
from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.gate.limits import GateLimits
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.rebase import rebase
from pytest_agentopt.gate.run import run_gate
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.wire.formats.base import Tokens
from pytest_agentopt.wire.formats.transcript import Conversation, Message
from pytest_agentopt.wire.outcome import CallStatus

SIZE = 30
MEAN_TOKENS = 10_000  # Of a trial. Input and output have one price.
PROMPT_TOKENS = 150
CHARS_A_TOKEN = 4.3
CHANGES = {
    "unchanged": {},
    "reworded": {"reworded": True},
    "prompt adds 25%": {"longer": MEAN_TOKENS // 4},
    "price adds 25%": {"price": 1.25},
    "a tenth cost 10x": {"runaways": SIZE // 10},
}


def call(role, prompt, question, tokens, price):
    said = Conversation((Message("system", prompt), Message("user", question)), None)
    model, usd = f"model at {price}", (tokens.input + tokens.output) * price / 1e6
    bill = {"tokens": tokens, "rates": Rates("list", price, price), "cost_usd": usd}
    return Call("simulated", model, CallStatus.OK, role, conversation=said, **bill)


def rounds_for(agent, draw, scale, rng, is_baseline=False, **change):
    """`scale` turns a cost that was drawn into tokens."""
    drifts, price = {}, change.get("price", 1.0)
    runaways = set(rng.choice(SIZE, change.get("runaways", 0), replace=False).tolist())
    fixed = PROMPT_TOKENS + change.get("longer", 0)
    prompt = ("b" if change.get("reworded") else "a") * int(fixed * CHARS_A_TOKEN)
    fixed += int(rng.integers(-5, 6)) if change.get("reworded") else 0

    def execute(jobs, done):
        for job in jobs:
            at = int(job.datapoint)
            run = job.repeat if is_baseline and not agent.samples_drift_together else 0
            score, cost = draw(at)
            drawn = cost * scale * drifts.setdefault(run, rng.lognormal(0, agent.drift))
            if at in runaways:
                drawn = 10 * drawn + 9 * 2 * PROMPT_TOKENS
            plan, question = int(drawn * rng.uniform(0.1, 0.3)), f"{at} is the question"
            answer = Tokens(fixed + at + plan, output=int(drawn - 2 * plan))
            calls = (
                call("planner", "Plan it.", question, Tokens(PROMPT_TOKENS, output=plan), price),
                call("solver", prompt, f"{question} {plan}", answer, price),
            )
            end, usd = End.PASSED if score else End.WRONG, sum(each.cost_usd for each in calls)
            fields = {"repeat": job.repeat, "calls": calls}
            done(job, Trial((), job.datapoint, end, float(score), usd, 1.0, **fields))

    return Rounds(Space({}), execute)


def simulate(agent, pulls, samples, seed=0):
    """Return, for each change, the share that failed and the trials for each datapoint."""
    rng, limits = np.random.default_rng(seed), GateLimits.from_marker({"samples": samples})
    problem = Problem("agent", Space({}), tuple(Datapoint(str(at)) for at in range(SIZE)))
    totals = {name: Counter() for name in CHANGES}
    for _ in range(pulls):
        _, draw = agent.datapoints(SIZE, rng)
        mean = np.mean([draw(at)[1] for at in range(SIZE) for _ in range(20)])
        setting = agent, draw, (MEAN_TOKENS - 2 * PROMPT_TOKENS) / mean, rng
        rounds = rounds_for(*setting, is_baseline=True)
        entry = rebase(problem, LockEntry({}), rounds, lock_path=LOCK, limits=limits)[1]
        for name, total in totals.items():
            rounds = rounds_for(*setting, **CHANGES[name])
            verdict = run_gate(problem, limits, entry, rounds, evals_in_run=1, lock_path=LOCK)
            total["failed"] += (not verdict.passed) / pulls
            total["trials"] += len(rounds.table) / SIZE / pulls
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--pulls", type=int, default=1000)
    parser.add_argument("--only", default="", metavar="WORD", help="only these agents")
    options = parser.parse_args()
    agents = {
        "Cost varies by 60%": Simulated(cost_noise=0.555, drift=0.12, samples_drift_together=True),
        "Noisy": Simulated(),
        "Noisy, together": Simulated(samples_drift_together=True),
    }
    for name in ("humaneval.csv", "tau_airline.csv") if options.data else ():
        agents[name] = Recorded(options.data / "repeats" / name)
    print("| Agent | `samples` |", " | ".join(CHANGES), "| Trials, unchanged |")
    print("|---" * (len(CHANGES) + 3) + "|")
    for name, samples in ((x, n) for x in agents for n in (1, 3) if options.only in x):
        found = simulate(agents[name], options.pulls, samples)
        failed = " | ".join(f"{each['failed']:.1%}" for each in found.values())
        print(
            f"| {name} | {samples} | {failed} | {found['unchanged']['trials']:.2f}x |", flush=True
        )


if __name__ == "__main__":
    main()
