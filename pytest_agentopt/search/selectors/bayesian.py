"""Screens the combos that a Gaussian process expects most of, then eliminates among them."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from math import ceil, isfinite

import numpy as np

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.statistics import Floats
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.search.evidence import Observations
from pytest_agentopt.search.selectors.auto.panel import Coding
from pytest_agentopt.search.selectors.base import Cells, Setup
from pytest_agentopt.search.selectors.elimination.base import EliminatingSelector
from pytest_agentopt.search.selectors.options import Count

# These are set by hand. By default this share of the combos is screened, within this range.
_USUAL_FRACTION = 0.4
_USUAL_RANGE = (8, 100)
_FITS = 5  # After a random third, the rest are chosen in about this many batches.
_FINAL_Z = 0.8  # This many standard errors eliminate a combo in the final race.


class Bayesian(EliminatingSelector):
    """Bayesian optimisation over one-hot candidates. Each combo gets `screen` datapoints."""

    max_combos = 20_000

    def __init__(self, setup: Setup, *, combos: Count | None = None, screen: Count = 24) -> None:
        super().__init__(setup, _FINAL_Z)
        if find_spec("botorch") is None:
            raise AgentoptError(
                "bayesian needs BoTorch: pip install 'pytest-agentopt[bayes]'. "
                "The selector auto needs nothing more."
            )
        least, most = _USUAL_RANGE
        usual = min(max(ceil(_USUAL_FRACTION * len(self.space)), least), most)
        self._count = min(combos or usual, len(self.space))
        self._screen = screen
        self._coding = Coding(self.space)
        self.widths = [min(screen, len(self.order)), *(w for w in self.widths if w > screen)]

    def steps(self) -> Iterator[Cells]:
        untried = [self.space.combos[index] for index in self.rng.permutation(len(self.space))]
        batch = untried[: ceil(self._count / 3)]
        screened: list[Combo] = []
        while batch:
            yield self.evidence.up_to(batch, self._screen)
            screened = self.evidence.running([*screened, *batch])
            taken = set(batch)
            untried = self.evidence.running(combo for combo in untried if combo not in taken)
            size = min(ceil(self._count * 2 / 3 / _FITS), self._count - len(screened))
            batch = self._most_promising(untried, size)
        yield from self.eliminate(screened)

    def _most_promising(self, untried: Sequence[Combo], count: int) -> list[Combo]:
        """Return the untried combos with the highest expected improvement.

        With too little to fit, return the first ones, which are in random order.
        """
        rows = [row for row in self.evidence.measured() if isfinite(self._value(row))]
        values = np.array([self._value(row) for row in rows])
        if count <= 0 or len(untried) <= count or len(set(values)) < 2:
            return list(untried[:count])
        improvements = _log_expected_improvement(
            self._coding.indicators(self._coding.of([row.combo for row in rows])),
            values,
            self._coding.indicators(self._coding.of(untried)),
            seed=int(self.rng.integers(2**31)),
        )
        return [untried[index] for index in np.argsort(-improvements, kind="stable")[:count]]

    def _value(self, row: Observations) -> float:
        """Return the merit to model, less a hand-set penalty of up to 0.5 for each breach."""
        standing = row.standing()
        misses = self.objective.breaches(standing).values()
        return self.objective.merit(standing) - sum(min(miss, 1.0) for miss in misses) / 2


def _log_expected_improvement(tried: Floats, values: Floats, untried: Floats, seed: int) -> Floats:
    """Fit BoTorch's default Gaussian process, and return each untried combo's acquisition value.

    The hyperparameters maximise the marginal likelihood under BoTorch's priors. Improvement is
    measured from the best value that was observed.
    """
    with warnings.catch_warnings():
        # They are about BoTorch's own imports and retries, and a user can do nothing with them.
        warnings.simplefilter("ignore")
        import torch
        from botorch.acquisition import LogExpectedImprovement
        from botorch.exceptions import ModelFittingError
        from botorch.fit import fit_gpytorch_mll
        from botorch.models import SingleTaskGP
        from gpytorch.mlls import ExactMarginalLogLikelihood

        with torch.random.fork_rng(devices=[]), suppress(ModelFittingError):
            torch.manual_seed(seed)
            model = SingleTaskGP(torch.tensor(tried), torch.tensor(values)[:, None])
            # If this fails, the process keeps its priors' settings, which will do.
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        with torch.no_grad():
            improvement = LogExpectedImprovement(model.eval(), best_f=float(values.max()))
            chunks = torch.tensor(untried)[:, None, :].split(1000)
            return np.concatenate([improvement(chunk).numpy() for chunk in chunks])
