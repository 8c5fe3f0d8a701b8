"""Routers and cascades against the best single model, on held-out questions.

    python benchmarks/policies.py DATA/mmlu_pro

The folder holds trials.csv, prompts.jsonl and answers.jsonl. Each seed shuffles the questions into
other folds. No model is called.
"""

import argparse
import json
import random
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.readers.trial_table import read_table
from pytest_agentopt.decision.policy import vetted
from pytest_agentopt.policies.fit import fit_policy
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.policy.plan import from_document
from pytest_agentopt.runtime.policy.policy import Policy
from pytest_agentopt.search.loop import run_search
from pytest_agentopt.search.plan import plan_search


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def load(folder):
    prompts = {str(row["datapoint"]): row["prompt"] for row in read_lines(folder / "prompts.jsonl")}
    answers = {
        ((row["agent"],), str(row["datapoint"])): row["answer"]
        for row in read_lines(folder / "answers.jsonl")
    }
    trials = {(each.combo, each.datapoint): each for each in read_table(folder / "trials.csv")}
    for cell, trial in trials.items():
        trial.answer = answers.get(cell) or ""
    return trials, prompts


def fit(kind, trials, prompts, tolerance, seed, selector="brute_force"):
    """What `pytest --agentopt-policy=KIND` does, with recorded trials in place of calls."""

    def execute(jobs, done):
        for job in jobs:
            done(job, replace(trials[job.combo, job.datapoint]))

    space = Space({"agent": sorted({combo[0] for combo, _ in trials})})
    datapoints = tuple(Datapoint(id_, prompt=text) for id_, text in prompts.items())
    problem = Problem("mmlu_pro", space, datapoints)
    rounds = Rounds(space, execute)
    result = run_search(plan_search(selector, {}, seed), problem, rounds)
    problem = replace(problem, objective=Objective(tolerance=tolerance))
    return vetted(fit_policy(kind, replace(result, problem=problem), rounds), problem)


def show(name, result):
    if result.held_out is None:
        print(f"{name:<22} {result.why}")
        return

    def against_best(point):
        saving = 1 - point.cost_usd / result.fixed.cost_usd
        return f"{saving:6.1%} {100 * (point.score - result.fixed.score):+6.2f}"

    print(
        f"{name:<22} {against_best(result.held_out)}   {against_best(result.mix)}   "
        f"{against_best(result.oracle)}   {result.escalation_rate:9.1%} "
        f"{result.missed_escalations:7.1%}  {'yes' if result.pays else 'no'}"
    )


def time_decisions(document, prompts):
    policy = Policy(from_document(document, "the router"))
    texts = list(prompts.values())
    kinds = {
        "a question": texts[:500],
        "1 MB of text": [" ".join(texts[start:])[:1_000_000] for start in range(50)],
        "distinct CJK characters": ["".join(map(chr, range(0x4E00, 0x9000)))] * 50,
    }
    for name, some in kinds.items():
        seconds = []
        for text in some:
            start = time.perf_counter()
            policy.choose(text)
            seconds.append(time.perf_counter() - start)
        print(f"Median decision on {name}: {1000 * median(seconds):.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--selector", default="brute_force")
    arguments = parser.parse_args()
    trials, prompts = load(arguments.folder)
    print(
        "Costs are estimated. Each pair is cost saved and points of score against the best model."
    )
    print(
        f"{'':<22} {'policy':>13}   {'random mix':>13}   {'oracle':>13}   escalated  missed  locked"
    )
    document = None
    for kind, tolerance in (("router", 0.01), ("cascade", 0.005)):
        for seed in range(arguments.seeds):
            result = fit(kind, trials, prompts, tolerance, seed, arguments.selector)
            show(f"{kind}, seed {seed}", result)
            document = document or (result.document if kind == "router" else None)
        print(*(f"    {rule}" for rule in result.rules), sep="\n")
    for seed in range(arguments.seeds):
        texts = random.Random(seed).sample(list(prompts.values()), len(prompts))
        shuffled = dict(zip(prompts, texts, strict=True))
        result = fit("router", trials, shuffled, 0.01, seed, arguments.selector)
        show(f"shuffled, seed {seed}", result)
    if document:
        time_decisions(document, prompts)


if __name__ == "__main__":
    main()
