"""Simulated combos whose right answers are known, for fitting policies without a provider."""

import random
from dataclasses import replace

import pandas as pd

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.decision.policy import vetted
from pytest_agentopt.policies.fit import fit_policy
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.loop import run_search
from pytest_agentopt.search.plan import plan_search

COSTS = {"tiny": 0.001, "small": 0.002, "medium": 0.02, "large": 0.1}
TOPICS = ["greeting hello thanks", "invoice refund billing", "theorem proof lemma"]
SKILLS = {"tiny": 1, "small": 1, "medium": 2, "large": 3}  # How many of the topics it can do.
FILLER = [first + second for first in "bcdfgh" for second in ("ar", "en", "ol", "um")]


def text_of(number, topic=None):
    draw = random.Random(number)
    words = draw.sample((topic or TOPICS[number % 3]).split(), 2) + draw.sample(FILLER, 4)
    return f"{' '.join(words)} {1000 + number}"


def solves(model, number):
    return number % 3 < SKILLS[model]


def prompts(count):
    return {number: text_of(number) for number in range(count)}


def frame(count, models=("small", "large"), solves=solves):
    rows = [
        (model, number, float(solves(model, number)), COSTS[model], 1.0)
        for model in models
        for number in range(count)
    ]
    return pd.DataFrame(rows, columns=["solver", "datapoint", "score", "cost_usd", "latency_s"])


def trial_of(model, number, right=None, **more):
    right = solves(model, number) if right is None else right
    end = End.PASSED if right else End.WRONG
    trial = Trial((model,), str(number), end, float(right), COSTS[model], 1.0, COSTS[model])
    return replace(trial, **more)


class World:
    """An eval whose trials come from `make(model, number)`."""

    def __init__(
        self,
        count=90,
        models=("small", "large"),
        make=trial_of,
        text=text_of,
        repeats=1,
        **objective,
    ):
        datapoints = tuple(Datapoint(str(n), prompt=text(n)) for n in range(count))
        space = Space({"solver": models})
        self.problem = Problem("qa", space, datapoints, Objective(**objective), repeats)
        self.make = make
        self.trials_left = float("inf")
        self.rounds = self.new_rounds()

    def new_rounds(self):
        return Rounds(self.problem.space, self._execute, repeats=self.problem.repeats)

    def search(self, selector="brute_force"):
        return run_search(plan_search(selector, {}, 0), self.problem, self.rounds)

    def fit(self, kind, selector="brute_force", log=None):
        return vetted(fit_policy(kind, self.search(selector), self.rounds, log), self.problem)

    def _execute(self, jobs, done):
        for job in jobs:
            self.trials_left -= 1
            if self.trials_left < 0:
                done(job, Trial(*job[:2], End.OUT_OF_BUDGET, message="the budget is spent"))
            else:
                done(job, replace(self.make(*job.combo, int(job.datapoint)), repeat=job.repeat))
