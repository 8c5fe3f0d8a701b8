"""Small made-up evals whose right answers are known, run through the real loop."""

from collections import Counter
from importlib.util import find_spec
from itertools import product

import numpy as np
import pytest

from pytest_agentopt.core.calls import Refusal
from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.problem import Datapoint, Problem, Space
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.loop import run_search
from pytest_agentopt.search.plan import plan_search

NEEDS_BOTORCH = [
    pytest.mark.bayes,
    pytest.mark.skipif(not find_spec("botorch"), reason="needs the bayes extra"),
]


def share(rate, shift=0):
    """Scores 1 on that share of every 20 datapoints. Those of a lower rate are among them."""
    return lambda number: float((number + shift) % 20 < round(20 * rate))


def refused(label):
    return {
        "end": End.REFUSED,
        "score": None,
        "refusal": Refusal(label, ("model",), "no such model"),
    }


class World:
    """`answer(combo, number)` gives a trial's fields. Without one, the cost is unknown."""

    def __init__(self, candidates, datapoints, answer, only=None):
        self.space = Space(candidates, only=only)
        self.ids = [str(number) for number in range(datapoints)]
        self.answer = answer
        self.paid = []
        self.cache = set()
        self.max_trials = None
        self.backwards = False

    @classmethod
    def of(cls, datapoints=40, **models):
        """A model is (score, cost, latency): each a number, or a function of the datapoint."""

        def answer(combo, number):
            values = [each(number) if callable(each) else each for each in models[combo[0]]]
            if isinstance(values[0], dict):
                return values[0]
            return dict(zip(("score", "cost_usd", "latency_s"), values, strict=False))

        return cls({"model": list(models)}, datapoints, answer)

    @classmethod
    def random(cls, seed, sizes, datapoints):
        rng = np.random.default_rng(seed)
        candidates = {f"role{r}": [f"m{i}" for i in range(size)] for r, size in enumerate(sizes)}
        skills = {pair: rng.normal(0, 0.8) for pair in _pairs(candidates)}
        prices = {pair: 10 ** rng.uniform(-4, -2) for pair in _pairs(candidates)}
        hardness = rng.normal(0, 1.5, datapoints)

        def answer(combo, number):
            pairs = list(zip(candidates, combo, strict=True))
            draw = np.random.default_rng([seed, number, *(int(label[1:]) for label in combo)])
            logit = sum(map(skills.get, pairs)) - hardness[number] + draw.logistic()
            cost = sum(map(prices.get, pairs)) * draw.uniform(0.5, 1.5)
            return {"score": float(logit > 0), "cost_usd": cost, "latency_s": 100 * cost}

        return cls(candidates, datapoints, answer)

    def trial(self, combo, datapoint, repeat=0):
        fields = self.answer(combo, int(datapoint))
        end = End.SKIPPED if fields["score"] is None else End.PASSED
        return Trial(combo, datapoint, repeat=repeat, **{"end": end, **fields})

    def table(self):
        cells = product(self.space.combos, self.ids)
        return TrialTable(self.space.roles, (self.trial(*cell) for cell in cells))

    def mean(self, combo, field="score"):
        return np.mean([self.answer(combo, int(id_))[field] for id_ in self.ids])

    def execute(self, jobs, hand_back):
        for job in reversed(list(jobs)) if self.backwards else jobs:
            trial = self.trial(*job[:3])
            if job[:3] not in self.cache:
                if job.replay_only:
                    trial = Trial(*job[:2], End.UNCACHED)
                elif len(self.paid) == self.max_trials:
                    trial = Trial(*job[:2], End.OUT_OF_BUDGET, message="the budget is spent")
                else:
                    trial.spent_usd = trial.cost_usd or 0.0
                    self.paid.append(job[:2])
            hand_back(job, trial)

    def problem(self, repeats=1, list_prices=None, **objective):
        datapoints = tuple(map(Datapoint, self.ids))
        return Problem(
            "qa", self.space, datapoints, Objective(**objective), repeats, list_prices or {}
        )

    def rounds(self, repeats=1):
        return Rounds(self.space, self.execute, repeats=repeats, pause=lambda seconds: None)

    def search(self, selector, options=None, seed=0, *, extra=None, **settings):
        names = ("warm", "propose", "watch")
        given = {name: settings.pop(name) for name in names if name in settings}
        problem = self.problem(**settings)
        plan = plan_search(selector, options or {}, seed, extra or {})
        plan.check(problem)
        return run_search(plan, problem, self.rounds(problem.repeats), **given)

    @property
    def paid_by_model(self):
        return Counter(combo[0] for combo, _ in self.paid)


def _pairs(candidates):
    return [(role, label) for role, labels in candidates.items() for label in labels]
