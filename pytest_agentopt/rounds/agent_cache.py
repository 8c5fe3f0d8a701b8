"""Finds an agent that remembers replies from one trial to the next, as with `lru_cache`.

A trial that makes fewer calls than an earlier one may only have taken another path. So the earlier
one is run again: if it now leaves those calls out too, they come from a cache.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_agentopt.core.calls import Bounds, Call
from pytest_agentopt.core.problem import Space
from pytest_agentopt.core.trial import Job, Trial
from pytest_agentopt.wire.outcome import CallStatus

# An agent may leave a call out by chance, so this many reruns in a row must do so. It is a
# judgement: a call that is made half of the time is absent from all with a chance of 1 in 64.
_RERUNS_TO_BE_SURE = 6


class _FirstCalls(NamedTuple):
    """The calls to one model in the first trial that gave a role a candidate on a datapoint."""

    trial: Trial
    calls: list[Call]


class AgentCache:
    """Detects an agent's own cache, and widens the costs that it makes uncertain."""

    def __init__(self, space: Space, probe: Callable[[Job], Trial | None], processes: int) -> None:
        self._space = space
        self._probe = probe
        self._processes = processes  # Each has a cache of its own to fill.
        # The keys are (datapoint, role, label), and then the model.
        self._first: defaultdict[tuple[str, str, str], dict[str, _FirstCalls]] = defaultdict(dict)
        self._is_cached: dict[str, bool] = {}  # The keys are the models that have been checked.

    def check(self, trials: Iterable[Trial], replay_only: bool) -> None:
        """Widen the cost of each trial that a cache may have spared a call."""
        finished = [trial for trial in trials if trial.ran_to_its_end]
        for trial in finished:
            for first in self._not_repeated(trial, ambiguous_count=True):
                if (model := first.calls[0].model) not in self._is_cached:
                    self._is_cached[model] = self._leaves_out(first.trial, model, replay_only)
            self._register(trial)
        for trial in finished if any(self._is_cached.values()) else ():
            self._widen(trial)

    def _register(self, trial: Trial) -> None:
        """Remember the trial's calls, wherever it is the first to make such calls."""
        labels = self._space.by_role(trial.combo) if trial.calls else {}
        for call in _answered(trial):
            for role in call.roles or ("",):
                by_model = self._first[trial.datapoint, role, labels.get(role, "")]
                first = by_model.setdefault(call.model, _FirstCalls(trial, []))
                if first.trial is trial:
                    first.calls.append(call)

    def _not_repeated(self, trial: Trial, *, ambiguous_count: bool) -> Iterator[_FirstCalls]:
        """Yield the calls that an earlier trial made on this datapoint, and this one did not.

        With `ambiguous_count`, a call that could be either of two roles' counts for both.
        """
        if not self._first:
            return
        labels, own = self._space.by_role(trial.combo), _answered(trial)
        requests = {call.request for call in own}
        for role, label in (*labels.items(), ("", "")):
            for model, first in self._first.get((trial.datapoint, role, label), {}).items():
                if first.trial is trial or any(call.request in requests for call in first.calls):
                    continue
                theirs = self._space.by_role(first.trial.combo)
                alike = all(labels.get(r) == theirs.get(r) for r in first.calls[0].roles)
                made = sum(c.model == model and (ambiguous_count or len(c.roles) < 2) for c in own)
                if made < (len(first.calls) if alike else 1):
                    yield first

    def _leaves_out(self, trial: Trial, model: str, replay_only: bool) -> bool:
        """Run the trial again, and return whether it keeps leaving out its calls to `model`."""
        job = Job(trial.combo, trial.datapoint, trial.repeat, replay_only=replay_only)
        with_the_calls = in_a_row = 0
        while in_a_row < _RERUNS_TO_BE_SURE and with_the_calls < self._processes:
            again = self._probe(job)
            if again is None or not again.ran_to_its_end:
                return False
            if _skips(_answered(trial), _answered(again), model):
                in_a_row += 1
            else:
                with_the_calls, in_a_row = with_the_calls + 1, 0
        return in_a_row == _RERUNS_TO_BE_SURE

    def _widen(self, trial: Trial) -> None:
        """Raise the upper bound of the trial's cost by that of the calls that it was spared."""
        firsts = self._not_repeated(trial, ambiguous_count=False)
        spared = {
            id(call): call
            for each in firsts
            for call in each.calls
            if self._is_cached.get(call.model)
        }
        if calls := list(spared.values()):
            most = sum(
                call.cost_usd if call.cost_usd is not None else float("inf") for call in calls
            )
            trial.add_to_cost(
                Bounds(0.0, most),
                f"the agent remembers replies of {calls[0].model!r} from one trial to the next, so "
                "later trials look cheaper than they are. Turn its cache off in the eval.",
            )


def _answered(trial: Trial) -> list[Call]:
    return [call for call in trial.agent_calls if call.status is CallStatus.OK]


def _skips(before: Sequence[Call], now: Sequence[Call], model: str) -> bool:
    """Return whether calls to `model` are missing, and not just replaced by other requests."""
    if sum(call.model == model for call in now) >= sum(call.model == model for call in before):
        return False
    requests = {call.request for call in before}
    parting = next(
        ((b, n) for b, n in zip(before, now, strict=False) if b.request != n.request), None
    )
    return parting is None or parting[1].request in requests or parting[0].model != parting[1].model
