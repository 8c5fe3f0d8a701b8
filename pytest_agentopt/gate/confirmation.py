"""Runs a datapoint again where its first result is surprising, before that can fail a gate."""

from collections.abc import Iterable, Sequence

from pytest_agentopt.core.flakiness import has_passed
from pytest_agentopt.core.problem import Datapoint
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.gate.baseline import Baseline
from pytest_agentopt.gate.locked_run import LockedRun
from pytest_agentopt.gate.statistics.streaks import SHORTEST, StreakRule, rule_for


class Confirmation:
    """Keeps every try of each datapoint, and runs more of them as a check needs them.

    Unless it `buys`, further tries come from the cache alone.
    """

    def __init__(self, run: LockedRun, datapoints: Iterable[Datapoint], *, buys: bool) -> None:
        # These are the datapoints for which a further try gave no result.
        self.unconfirmed: set[str] = set()
        self.was_needed = False
        self._run, self._buys = run, buys
        self._datapoints = {each.id: each for each in datapoints}
        self.tries: dict[str, list[Trial]] = {}  # By datapoint, the first one included.
        self._take(run.trials)

    def must_pass(self, ids: Iterable[str]) -> tuple[list[Trial], list[str]]:
        """Run again each of these datapoints that has failed once, and return how they did.

        The first list has the second failure of each datapoint that failed twice. The other has the
        ids that have no result, or one failure and no second try.
        """
        ids = sorted(key for key in ids if key in self._datapoints)

        def failures(key: str) -> list[Trial]:
            return [each for each in self.tries.get(key, ()) if not has_passed(each)]

        self._try_again([key for key in ids if len(failures(key)) == 1], self._run.repeats.stop + 1)
        failed = [failures(key)[1] for key in ids if len(failures(key)) > 1]
        return failed, [x for x in ids if x not in self.tries or x in self.unconfirmed]

    def broken(self, baseline: Baseline, compared: Iterable[str], rule: StreakRule) -> list[str]:
        """Return the datapoints that always passed and now keep failing, if they meet `rule`.

        Once the rule is met, the result also has the other suspects that failed `SHORTEST` times
        and were not tried further.
        """
        steady = [key for key in compared if _always(baseline, key, good=True)]
        suspects = self._streaking(steady, 1, good=False)
        for length in range(2, SHORTEST + 1) if len(suspects) >= rule.datapoints else ():
            suspects = self._streaking(suspects, length, good=False)
        # The rest of the proof is bought for no more datapoints than it needs.
        proven: list[str] = []
        untried = list(suspects)
        while 0 < (needed := rule.datapoints - len(proven)) <= len(untried):
            some, untried = untried[:needed], untried[needed:]
            for length in (min(2 * SHORTEST, rule.failures), rule.failures):
                some = self._streaking(some, length, good=False)
            proven += some
        return proven + untried if len(proven) >= rule.datapoints else []

    def mended(self, baseline: Baseline, compared: Iterable[str]) -> list[str]:
        """Return the datapoints that always failed, and now pass `SHORTEST` times in a row."""
        always_failed = [key for key in compared if _always(baseline, key, good=False)]
        for length in range(1, SHORTEST + 1):
            always_failed = self._streaking(always_failed, length, good=True)
        return always_failed

    def at_least(self, key: str, tries: int) -> list[Trial]:
        """Run the datapoint until it has `tries` trials, if that works, and return them."""
        self._try_again([key], self._run.repeats.start + tries)
        return self.tries[key][:tries]

    def _streaking(self, ids: Sequence[str], length: int, *, good: bool) -> list[str]:
        """Return the ids whose first `length` tries all passed or, unless `good`, all failed.

        Further tries are run only for the datapoints whose streak is still unbroken.
        """

        def so_far(key: str) -> bool:
            return all(has_passed(each) == good for each in self.tries[key][:length])

        self._try_again([key for key in ids if so_far(key)], self._run.repeats.start + length)
        return [key for key in ids if so_far(key) and len(self.tries[key]) >= length]

    def _try_again(self, ids: Sequence[str], up_to: int) -> None:
        """Run the repeats of these datapoints that come after the run's own and before `up_to`."""
        run, wanted = self._run, range(self._run.repeats.stop, up_to)
        if ids and wanted and not run.cut_short:
            self.was_needed = True
            self._take(run.again([self._datapoints[key] for key in ids], wanted, buys=self._buys))
            got = {(key, each.repeat) for key in ids for each in self.tries[key]}
            self.unconfirmed.update(key for key in ids for at in wanted if (key, at) not in got)

    def _take(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            known = {each.repeat for each in self.tries.get(trial.datapoint, ())}
            if trial.is_evidence and trial.repeat not in known:
                self.tries.setdefault(trial.datapoint, []).append(trial)


def rule_of(baseline: Baseline, level: float) -> StreakRule:
    """Return the streak rule that holds false alarms to `level` with this baseline."""
    rows = baseline.rows.values()
    mixed = sum(len({each.is_a_pass for each in row.samples if each}) > 1 for row in rows)
    return rule_for(max(len(row.samples) for row in rows), mixed, level)


def _always(baseline: Baseline, key: str, *, good: bool) -> bool:
    """Return whether all of the datapoint's samples passed or, unless `good`, all failed."""
    return all(each and each.is_a_pass == good for each in baseline.rows[key].samples)
