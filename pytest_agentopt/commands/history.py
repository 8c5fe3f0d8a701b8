"""Keeps an eval's trials between runs, for estimates, warm starts and priors.

A stored score is never taken as a result of this run.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from statistics import fmean

from pytest_agentopt.commands.spec import CommandSettings, EvalSpec
from pytest_agentopt.core.fingerprint import fingerprint
from pytest_agentopt.core.prior import prior_from
from pytest_agentopt.core.problem import Prior, Problem
from pytest_agentopt.core.trial import Cell, End, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.store.trials import StoredTrial, TrialStore

_NOT_FOR_WARM_START = ""  # A trial that is stored under this key of a space is never replayed.


class History:
    """One eval's view of the trial store. With no store, it is empty and keeps nothing."""

    def __init__(
        self, settings: CommandSettings, problem: Problem, note: Callable[[str], None]
    ) -> None:
        self._note = note
        self._only_reads = settings.cache == "only"
        self._store: TrialStore | None = None
        if settings.cache != "off" and settings.mode != "discover":
            self._store = TrialStore(settings.store_dir, only_reads=self._only_reads)
        self._replays = settings.cache in ("on", "only")
        self._problem = problem
        self._grading_usd: list[float] = []
        space = problem.space
        candidates = {role: sorted(labels) for role, labels in space.candidates.items()}
        searching = settings.mode == "search"
        self._key = fingerprint([candidates, len(space)]) if searching else _NOT_FOR_WARM_START

    def keep(self, trial: Trial) -> None:
        """Store the trial, if it measured one of the combos."""
        measured = trial.score is not None and (trial.calls or trial.cost_usd is not None)
        if not self._store or self._only_reads or not measured or trial.end is End.PROVIDER_ERROR:
            return
        if len(trial.combo) != len(self._problem.space.roles):  # The agent as it stands.
            return
        self._grading_usd.append(trial.grading_usd)
        # What the cache cannot serve would really run, and be paid for, in a warm round.
        metered = sum(call.cost_usd or 0.0 for call in trial.agent_calls)
        replayable = trial.calls and (trial.cost_usd or 0.0) <= metered * (1 + 1e-9)
        stored = StoredTrial(
            self._key if replayable else _NOT_FOR_WARM_START,
            self._problem.space.by_role(trial.combo),
            trial.datapoint,
            trial.repeat,
            trial.score,
            trial.cost_usd,
            trial.latency_s,
        )
        with self._optional_write():
            self._store.record(self._problem.name, stored.space_key, stored)

    def warm_cells(self) -> list[Cell]:
        """Return the cells that a search can replay from the cache before it starts.

        Only searches among other candidates count, so that repeating a search repeats its path.
        """
        stored = self._stored() if self._replays else []
        return [
            cell for cell, each in stored if each.space_key not in (self._key, _NOT_FOR_WARM_START)
        ]

    def table(self) -> TrialTable:
        """Return the latest stored result of each trial that the eval still has."""
        latest = {(cell, each.repeat): each for cell, each in self._stored()}
        trials = (
            Trial(*cell, End.PASSED, each.score, each.cost_usd, each.latency_s, repeat=repeat)
            for (cell, repeat), each in latest.items()
        )
        return TrialTable(self._problem.space.roles, trials)

    def prior(self, name: str) -> Prior | None:
        """Return a prior from the named eval's latest trials, or None if it has none.

        Only the trials that have that eval's latest roles count.
        """
        stored = self._store.load(name) if self._store else []
        if not stored:
            return None
        roles = tuple(stored[-1].combo)
        latest = {
            (tuple(each.combo.values()), each.datapoint, each.repeat): each
            for each in stored
            if tuple(each.combo) == roles
        }
        trials = (Trial(*key[:2], End.PASSED, x.score, x.cost_usd) for key, x in latest.items())
        return prior_from(name, TrialTable(roles, trials))

    def grading_usd(self) -> float | None:
        """Return what judges and checks added to a trial in an earlier run, if that was kept."""
        return self._store.grading_usd(self._problem.name) if self._store else None

    def close(self) -> None:
        if self._store:
            with self._optional_write(), closing(self._store):
                if self._grading_usd:
                    self._store.record_grading(self._problem.name, fmean(self._grading_usd))

    @contextmanager
    def _optional_write(self) -> Iterator[None]:
        """Turn a failed write into a note, and stop using the store.

        This run's result does not depend on the write, and must not be lost with it.
        """
        try:
            yield
        except StoreError as error:
            self._store = None
            self._note(f"Trials were not kept for later estimates and warm starts: {error}")

    def _stored(self) -> list[tuple[Cell, StoredTrial]]:
        ids = {datapoint.id for datapoint in self._problem.datapoints}
        return [
            (Cell(combo, each.datapoint), each)
            for each in (self._store.load(self._problem.name) if self._store else ())
            if each.datapoint in ids and (combo := self._problem.space.find(each.combo)) is not None
        ]


def check_prior_evals(settings: CommandSettings, spec: EvalSpec, locked: Iterable[str]) -> None:
    """Raise an error if the marker's `prior` names an eval that is known nowhere."""
    known = [*spec.collected, *locked]
    for name in spec.prior_evals:
        with closing(History(settings, spec.problem, lambda note: None)) as history:
            if name not in known and not history.prior(name):
                raise AgentoptError(
                    f"{spec.problem.name}: the prior {name!r} is no file, and no trials of it are "
                    f"stored: {unknown_name('eval', name, known)}"
                )
