"""Trial tables for the selector benchmarks: recorded ones, parts of them, and simulated ones."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path

import numpy as np

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.prior import prior_from
from pytest_agentopt.core.problem import Datapoint, Prior, Problem, Space
from pytest_agentopt.core.readers.trial_table import read_table
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.decision.procedure import search_and_decide
from pytest_agentopt.decision.searcher import Searcher
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.search.group.side import Side
from pytest_agentopt.search.loop import run_search
from pytest_agentopt.search.plan import plan_search
from pytest_agentopt.search.replay import account

PUBLISHED = ("gpqa", "bfcl", "hotpotqa", "mathqa")
OPENHANDS = ("swe-bench", "gaia", "commit0")
PARTS = {"swe-bench parts": "swe-bench", "gaia parts": "gaia"}


@dataclass
class Matrix:
    """A whole table as arrays, which is quicker to make and score than trials. NaN is a skip."""

    roles: tuple
    combos: list
    ids: list
    scores: np.ndarray
    costs: np.ndarray
    latencies: np.ndarray | None = None

    @cached_property
    def means(self):
        return dict(zip(self.combos, np.nanmean(self.scores, axis=1), strict=True))

    @cached_property
    def mean_costs(self):
        return dict(zip(self.combos, np.nanmean(self.costs, axis=1), strict=True))

    @cached_property
    def total_usd(self):
        return np.nansum(self.costs)

    def regret(self, combo):
        """In points. Naming no combo loses the whole of the best score."""
        return 100 * (max(self.means.values()) - self.means.get(combo, 0.0))

    def part(self, rows, columns):
        cut = np.ix_(rows, columns)
        combos, ids = [self.combos[row] for row in rows], [self.ids[at] for at in columns]
        return Matrix(self.roles, combos, ids, self.scores[cut], self.costs[cut])

    def resampled(self, rows, columns):
        """A dataset drawn with replacement, so a repeated datapoint gets an id of its own."""
        return replace(self.part(rows, columns), ids=[str(at) for at in range(len(columns))])

    def search(self, selector, seed, options=None, priors=(), **objective):
        """What `replay` gives on this table."""
        plan = plan_search(selector, options or {}, seed)
        return account(run_search(plan, *self._side(objective, priors=priors)))

    def decide(self, selector, seed, current, **objective):
        """The decision against a current combo, and the dollars that it took."""
        side = self._side(objective, current=current, monthly_volume=1.0)
        [conclusion] = search_and_decide(Searcher(plan_search(selector, {}, seed), [side]))
        return conclusion.decision, side.rounds.spent_usd

    def _side(self, objective, **fields):
        labels = [sorted(set(column)) for column in zip(*self.combos, strict=True)]
        space = Space(dict(zip(self.roles, labels, strict=True)), only=sorted(self.combos))
        datapoints = tuple(map(Datapoint, self.ids))
        problem = Problem("table", space, datapoints, Objective(**objective), **fields)
        rows = {combo: row for row, combo in enumerate(self.combos)}
        columns = {id_: column for column, id_ in enumerate(self.ids)}

        def execute(jobs, hand_back):
            for job in jobs:
                cell = rows[job.combo], columns[job.datapoint]
                score, cost = self.scores.item(cell), self.costs.item(cell)
                latency = None if self.latencies is None else self.latencies.item(cell)
                trial = Trial(job.combo, job.datapoint, End.PASSED, score, cost, latency, cost)
                skip = score != score
                hand_back(job, Trial(job.combo, job.datapoint, End.SKIPPED) if skip else trial)

        return Side(problem, Rounds(space, execute))


def path_of(data: Path, name: str) -> Path:
    folder = "agentopt" if name in PUBLISHED else "openhands" if name in OPENHANDS else None
    return data / folder / f"{name}.csv" if folder else data / name / "trials.csv"


@cache
def as_prior(data: Path, name: str) -> Prior:
    return prior_from(name, read_table(path_of(data, name)))


def other_tasks(data: Path, name: str, seed: int) -> tuple[Prior, ...]:
    """The other tables of the same models."""
    name = PARTS.get(name, name)
    family = OPENHANDS if name in OPENHANDS else PUBLISHED
    return tuple(as_prior(data, each) for each in family if each != name)


def shuffled(data: Path, name: str, seed: int) -> tuple[Prior, ...]:
    """All of them give a model's results to one other."""
    priors = other_tasks(data, name, seed)
    labels = sorted({x for each in priors for role in each.scores.values() for x in role})
    others = dict(zip(labels, np.random.default_rng(seed).permutation(labels), strict=True))

    def relabelled(effects):
        return {role: {others[x]: each[x] for x in each} for role, each in effects.items()}

    return tuple(Prior(x.name, relabelled(x.scores), relabelled(x.log_costs)) for x in priors)


def best_put_last(data: Path, name: str, seed: int) -> tuple[Prior, ...]:
    """True but for the one that matters, so the search comes to trust it."""
    means = table_for(data, name, seed).means
    [best] = map(str.casefold, max(means, key=means.get))

    def demoted(effects):
        return {role: {**each, best: min(each.values())} for role, each in effects.items()}

    return tuple(Prior(x.name, demoted(x.scores), x.log_costs) for x in other_tasks(data, name, 0))


PRIORS = {
    "none": lambda data, name, seed: (),
    "other tasks": other_tasks,
    "shuffled": shuffled,
    "best put last": best_put_last,
}


@cache
def recorded(data: Path, name: str) -> Matrix:
    table = read_table(path_of(data, name))
    combos, ids = sorted(table.combos), sorted({trial.datapoint for trial in table})
    cells = [[table.outcome(combo, id_)[:3] for id_ in ids] for combo in combos]
    scores, costs, latencies = np.moveaxis(np.array(cells, dtype=float), 2, 0)
    timed = np.isfinite(latencies).any()
    return Matrix(table.roles, combos, ids, scores, costs, latencies if timed else None)


def mmlu_part(data, rng):
    """Some of the models on 1,000 questions, so that the best is not always the same."""
    whole = recorded(data, "mmlu_pro")
    return whole.part(rng.permutation(13)[:9], rng.permutation(3000)[:1000])


def two_role_part(data, rng):
    """Six candidates for each role of hotpotqa or mathqa."""
    whole = recorded(data, rng.choice(PUBLISHED[2:]))
    kept = [rng.permutation(sorted(set(labels)))[:6] for labels in zip(*whole.combos, strict=True)]
    rows = [whole.combos.index(combo) for combo in product(*(each.tolist() for each in kept))]
    return whole.part(rows, range(len(whole.ids)))


def openhands_part(data, name, rng):
    """30 of the agents on 100 to 400 datapoints, less the whole table's best, for a closer race."""
    whole = recorded(data, name)
    rows = rng.permutation(np.argsort(whole.scores.mean(axis=1))[:-1])[:30]
    return whole.part(rows, rng.permutation(len(whole.ids))[: rng.integers(100, 401)])


def one_role_part(data, rng):
    """Six of the nine models of gpqa or bfcl."""
    whole = recorded(data, rng.choice(PUBLISHED[:2]))
    return whole.part(rng.permutation(9)[:6], range(len(whole.ids)))


def shuffled_prices(data, rng):
    """gpqa or bfcl with each model's costs given to another, so that price says nothing."""
    whole = recorded(data, rng.choice(PUBLISHED[:2]))
    return replace(whole, costs=rng.permutation(whole.costs))


def many_models(data, rng, dearest_is_poor=False):
    """20 to 50 simulated models, 500 to 1,500 datapoints, and prices about 100x apart."""
    count, datapoints = rng.integers(20, 51), rng.integers(500, 1501)
    log_prices = rng.uniform(0, np.log(100), count)
    skills = rng.uniform(0.1, 0.4) * (log_prices - 2.3) + rng.normal(rng.uniform(0, 1), 0.5, count)
    if dearest_is_poor:
        skills[np.argsort(log_prices)[-3:]] = np.quantile(skills, 0.25)
    families = rng.normal(0, 0.8, (6, datapoints))[rng.integers(6, size=count)]
    combos = [(f"model-{index:02}",) for index in range(count)]
    return _simulated(("agent",), combos, skills[:, None] + families, np.exp(log_prices), rng)


def dearest_is_poor(data, rng):
    return many_models(data, rng, dearest_is_poor=True)


def strong_interactions(data, rng):
    """Two simulated roles of eight, where the pairing matters more than either candidate."""
    pairs = np.array(list(product(range(8), range(8, 16))))
    prices = np.tile(np.exp(rng.uniform(0, np.log(100), 8)), 2)
    skills = rng.normal(0, 0.25, (16, 1)) + rng.normal(0, 0.6, (16, 200))
    logits = skills[pairs].sum(axis=1) + rng.normal(0, 0.8, (64, 1))
    combos = [(f"model-{first}", f"model-{second - 8}") for first, second in pairs]
    return _simulated(("planner", "solver"), combos, logits, prices[pairs].sum(axis=1), rng)


def equal_combos(data, rng):
    """Two simulated roles of nine that are all as good, so that any lead is luck."""
    combos = list(product([f"model-{index}" for index in range(9)], repeat=2))
    prices = np.exp(rng.uniform(0, np.log(100), 9))
    costs = np.add.outer(prices, prices).ravel()
    return _simulated(("planner", "solver"), combos, np.ones((81, 100)), costs, rng)


def _simulated(roles, combos, logits, prices, rng):
    datapoints = logits.shape[1]
    chances = 1 / (1 + np.exp(rng.normal(0, 1.8, datapoints) - logits))
    scores = (rng.random(logits.shape) < chances).astype(float)
    sizes = rng.lognormal(0, 0.4, datapoints) * rng.lognormal(0, 0.3, logits.shape)
    ids = [str(index) for index in range(datapoints)]
    return Matrix(roles, combos, ids, scores, 1e-4 * prices[:, None] * sizes)


FAMILIES = {
    "mmlu_pro parts": mmlu_part,
    "one-role parts": one_role_part,
    "two-role parts": two_role_part,
    "shuffled prices": shuffled_prices,
    "many models": many_models,
    "dearest is poor": dearest_is_poor,
    "strong interactions": strong_interactions,
}


def table_for(data: Path, name: str, seed: int) -> Matrix:
    """A family gives a new table for each seed."""
    if name in PARTS:
        return openhands_part(data, PARTS[name], np.random.default_rng(seed))
    if name in FAMILIES:
        return FAMILIES[name](data, np.random.default_rng(seed))
    return recorded(data, name)
