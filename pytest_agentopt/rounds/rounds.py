"""Turns cells into finished trials, through whatever executes them.

Searches, gates and policies all buy their trials here, so they share one rule for retries,
refusals and outages, and see results in an order that does not depend on concurrency.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.problem import Combo, Datapoint, Space
from pytest_agentopt.core.trial import Cell, End, Ending, Halt, Job, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.rounds.agent_cache import AgentCache
from pytest_agentopt.rounds.control_trials import ControlTrials
from pytest_agentopt.rounds.ordering import Ordering
from pytest_agentopt.rounds.prompt_cache import PromptCache, may_be_repriced
from pytest_agentopt.rounds.stop_rules import StopRules, UnmeteredSpend

Execute = Callable[[Iterator[Job], Callable[[Job, Trial], None]], None]
"""It draws jobs one at a time, hands each back with its trial, and returns when all are back."""

# These thresholds are set by hand. A failed trial is tried again after each of these pauses.
RETRY_PAUSES_S = (0.5, 2.0)
_REFUSALS_BEFORE_A_CONTROL = 5  # A round pauses to look into this many unexplained refusals.
# An outage is as many provider failures in a row as there are combos, within this range.
_OUTAGE_STREAK_RANGE = (20, 200)
_EXTRA_PHASES = ("samples", "confirmation")  # No combo's means include these trials.
# A trial that ends in one of these ways ends the whole run.
_ENDINGS = {
    End.OUT_OF_BUDGET: Ending.BUDGET,
    End.OUT_OF_FUNDS: Ending.ACCOUNT,
    End.UNCACHED: Ending.UNCACHED,
    End.INTERRUPTED: Ending.INTERRUPTED,
    End.FATAL: Ending.ERROR,
}


@dataclass
class Round:
    """The totals of one batch of trials."""

    number: int
    # This is "warm", "search", "current", "baseline", "holdout", "gate", "policy", "pilot",
    # "discover", or one of `_EXTRA_PHASES`.
    phase: str
    combos: int = 0
    trials: int = 0
    spent_usd: float = 0.0
    cost_usd: float = 0.0  # The known part of what it would have cost with no cache.


@dataclass(eq=False)
class Rounds:
    """Runs one eval's trials a round at a time, and keeps them in `table`."""

    space: Space
    execute: Execute
    _: KW_ONLY
    repeats: int = 1
    # It gets each trial once its cost is final, at the latest as its round ends.
    on_trial: Callable[[Trial], None] = lambda trial: None
    # Datapoints with the same number share costly fixtures, and so are run together.
    groups: Mapping[str, int] | None = None
    pause: Callable[[float], None] = real_time.sleep
    datapoints: Sequence[Datapoint] = ()
    has_budget: bool = False
    processes: int = 1  # The trials are spread over this many processes.
    on_progress: Callable[[], None] = lambda: None  # It is called whenever a trial is kept.

    def __post_init__(self) -> None:
        self.table = TrialTable(self.space.roles)
        self.history: list[Round] = []
        self.halt: Halt | None = None  # Once this is set, no more trials are run.
        # These calls have an unknown cost, and belong to trials that the table lacks.
        self.discarded_calls: list[Call] = []
        self._ordering = Ordering(self.datapoints, self.groups or {})
        self._controls = ControlTrials([each.id for each in self.datapoints], self.probe)
        self._rules = rules = StopRules(self.space, self._controls.has_answered)
        self.refused, self.broken, self.stopped = rules.refused, rules.broken, rules.stopped
        self._prompt_cache = PromptCache()
        self._agent_cache = AgentCache(self.space, self.probe, self.processes)
        self._unmetered = UnmeteredSpend(self.space) if self.has_budget else None
        # This has the round's jobs in the order asked, with None until they finish.
        self._finished: dict[Job, Trial | None] = {}
        # This has the round's trials that made calls, kept or not.
        self._with_calls: list[Trial] = []
        self._awaiting_cost: list[Trial] = []
        self._failed: dict[Job, Trial] = {}  # These wait to be tried again.
        self._open_refusals = 0
        self._spent_on_failed_tries: dict[Job, float] = {}
        self._failure_streak: list[Trial] = []
        self._as_it_stands: Rounds | None = None

    @property
    def spent_usd(self) -> float:
        return sum(each.spent_usd for each in self.whole_history)

    @property
    def whole_history(self) -> list[Round]:
        """These rounds, and those of the agent as it stands."""
        return self.history + (self._as_it_stands.history if self._as_it_stands else [])

    def of(self, combo: Combo) -> "Rounds":
        """Return the rounds that run this combo.

        The empty combo is the agent as it stands. It has rounds of its own, so that its faults stop
        no search.
        """
        if combo or not self.space.roles:
            return self
        if self._as_it_stands is None:
            self._as_it_stands = replace(self, space=Space({}))
            self._as_it_stands.discarded_calls = self.discarded_calls
        return self._as_it_stands

    def run(
        self,
        cells: Iterable[Cell],
        phase: str,
        *,
        replay_only: bool = False,
        repeats: range | None = None,
    ) -> list[Trial]:
        """Run one round, and return its new trials in the order asked. May raise `Halt`.

        Trials that the table has are not run again. With `replay_only` nothing is spent, and a
        trial that the cache cannot serve is left out. `repeats` numbers the samples of each cell.
        """
        this = Round(len(self.history) + 1, phase)
        self.history.append(this)
        jobs = self._jobs(
            self._ordering.arrange(cells), repeats or range(self.repeats), replay_only
        )
        with self._halting():
            while not self.halt and (first := next(jobs, None)):
                self.execute(self._until_trouble(first, jobs), self._record)
                self._retry_failed()
                self._check_rejections()
        trials = [trial for trial in self._finished.values() if trial]
        self._finished = {}
        self._settle_costs(trials, replay_only)
        for trial in trials:
            self.table.add(trial)
        this.trials, this.combos = len(trials), len({trial.combo for trial in trials})
        this.cost_usd = sum(trial.cost_usd or 0.0 for trial in trials)
        if self.halt:
            raise self.halt
        if not this.trials and not this.spent_usd:
            self.history.pop()
        return trials

    @contextmanager
    def _halting(self) -> Iterator[None]:
        """Keep an interrupt or a `Halt` in `halt`, so that the round can still be recorded."""
        try:
            yield
        except KeyboardInterrupt:
            self.halt = Halt(Ending.INTERRUPTED, "interrupted")
        except Halt as halt:
            self.halt = halt

    def _settle_costs(self, trials: Sequence[Trial], replay_only: bool) -> None:
        """Take out of the round's costs what other trials did to them through caches."""
        ran, self._with_calls = self._with_calls, []
        self._prompt_cache.reprice(ran)
        with self._halting():
            self._agent_cache.check(trials, replay_only)
        waiting, self._awaiting_cost = self._awaiting_cost, []
        with self._halting():
            for trial in waiting:
                self.on_trial(trial)

    def _jobs(self, cells: Iterable[Cell], repeats: range, replay_only: bool) -> Iterator[Job]:
        """Yield a job for each repeat that is needed, and reserve its place in the results."""
        for combo, datapoint in cells:
            done = self.table.by_repeat(combo, datapoint)
            for repeat in repeats:
                job = Job(combo, datapoint, repeat, False, replay_only)
                if repeat not in done and job not in self._finished and not self.stopped(combo):
                    self._finished[job] = None
                    yield job

    def _until_trouble(self, first: Job, jobs: Iterator[Job]) -> Iterator[Job]:
        """Yield jobs until the run halts, or failures have to be looked into."""
        yield first
        while not self._has_trouble() and (job := next(jobs, None)):
            yield job

    def _has_trouble(self) -> bool:
        return (
            self.halt is not None
            or self._open_refusals >= _REFUSALS_BEFORE_A_CONTROL
            or self._controls.has_a_run_of_rejections
            or self._looks_like_outage()
        )

    def _retry_failed(self) -> None:
        """Try the failed trials again, and halt if what looked like an outage has not ended."""
        suspected = self._looks_like_outage()
        streak = self._failure_streak
        # Waiting does not end a refusal.
        pauses = RETRY_PAUSES_S if len(self._failed) > self._open_refusals else (0.0,)
        for tries, seconds in enumerate(pauses, start=1):
            if self.halt or not self._failed:
                break
            self.pause(seconds)
            failed, self._failed = self._failed, {}
            last_try = tries == len(pauses)
            answering = self._controls.answering([*failed.values()]) if last_try else frozenset()
            jobs = (
                job._replace(last_try=last_try, answering=answering)
                for job in failed
                if not self.halt and not self.stopped(job.combo)
            )
            self.execute(jobs, self._record_retry)
        self._open_refusals = 0
        if suspected and self._failure_streak is streak and not self.halt:
            self.halt = Halt(
                Ending.OUTAGE,
                f"the provider failed {len(streak)} trials in a row: {streak[-1].message}",
            )

    def _check_rejections(self) -> None:
        """Halt if the provider rejects every request, as with a spend cap in unfamiliar words.

        The rejected trials are dropped, since they say nothing of their combos.
        """
        blameless, why = self._controls.rejected_whatever_was_asked()
        if blameless:
            dropped = set(map(id, blameless))
            self._finished = {j: t for j, t in self._finished.items() if id(t) not in dropped}
            self.halt = self.halt or Halt(Ending.ACCOUNT, why)

    def probe(self, job: Job) -> Trial | None:
        """Run a trial that is paid for but not kept. Return None if the run has to stop."""
        trials: list[Trial] = []
        if not self.halt:
            self.execute(iter([job._replace(is_probe=True)]), lambda _, trial: trials.append(trial))
        for trial in trials:
            self._account_for(trial)
            self._discard(trial)
            if trial.end in _ENDINGS and trial.end is not End.UNCACHED:
                self.halt = Halt(_ENDINGS[trial.end], trial.message)
        return trials[0] if trials and trials[0].end not in _ENDINGS else None

    def _looks_like_outage(self) -> bool:
        """Return whether a long run of provider failures cannot be blamed on one candidate."""
        shortest, longest = _OUTAGE_STREAK_RANGE
        streak = self._failure_streak
        if len(streak) < shortest or len(streak) < min(len(self.space), longest):
            return False
        return all(
            len(labels) == 1 or any(each.combo[role] != streak[0].combo[role] for each in streak)
            for role, labels in enumerate(self.space.candidates.values())
        )

    def _record(self, job: Job, trial: Trial) -> None:
        """Take in a job's first try, which alone counts towards a run of failures."""
        if trial.was_failed_by_a_provider:
            self._failure_streak.append(trial)
        elif trial.deserves_another_try:
            self._open_refusals += 1
        self._record_retry(job, trial)

    def _record_retry(self, job: Job, trial: Trial) -> None:
        """Take in any try, and either queue it for another, halt on it, or keep it."""
        self._account_for(trial)
        self._controls.learn(trial)
        first_try = job._replace(last_try=False, answering=frozenset())
        trial.spent_usd += self._spent_on_failed_tries.pop(first_try, 0.0)
        if trial.deserves_another_try and not job.last_try:
            self._spent_on_failed_tries[first_try] = trial.spent_usd
            self._failed[job] = trial
            self._discard(trial)
        elif trial.end is End.UNCACHED and job.replay_only:
            return
        elif trial.end in _ENDINGS:
            self.halt = self.halt or Halt(_ENDINGS[trial.end], trial.message)
            self._discard(trial)
        else:
            self._keep(first_try, trial)

    def _account_for(self, trial: Trial) -> None:
        """Count a try's spend and calls, whether or not it will be kept."""
        self.history[-1].spent_usd += trial.spent_usd
        if trial.calls:
            self._with_calls.append(trial)
            self._ordering.learn(trial)

    def _discard(self, trial: Trial) -> None:
        """Note the calls of unknown cost in a try that is not kept, so that they are reported."""
        self.discarded_calls += [call for call in trial.calls if call.cost_usd is None]

    def _keep(self, job: Job, trial: Trial) -> None:
        """Make the trial a result of this round, and apply the rules for stopping."""
        this = self.history[-1]
        trial.round, trial.is_extra = this.number, this.phase in _EXTRA_PHASES
        this.trials += 1
        self._finished[job] = trial
        halt = self._rules.learn(trial, is_search=this.phase in ("search", "current"))
        self.halt = self.halt or halt
        if self._failure_streak and trial.is_evidence:
            self._failure_streak = []
        if self._unmetered and (why := self._unmetered.why_to_stop(trial)):
            self.halt = self.halt or Halt(Ending.BUDGET, f"the budget cannot be held: {why}")
        if may_be_repriced(trial):
            self._awaiting_cost.append(trial)
        else:
            self.on_trial(trial)
        self.on_progress()
