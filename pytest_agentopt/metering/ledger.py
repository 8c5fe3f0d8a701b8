"""Keeps one trial's account: which calls are its own, what it may use, and its bill."""

from __future__ import annotations

import math
import threading
from bisect import insort
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from numbers import Number
from typing import NamedTuple, NoReturn, cast

from pytest_agentopt.core.calls import AGENT, Bounds, Call, Refusal
from pytest_agentopt.core.text import decimal
from pytest_agentopt.core.trial import Checked
from pytest_agentopt.metering.answers import Answer
from pytest_agentopt.metering.budget import ROUNDING_USD
from pytest_agentopt.metering.cache.replays import Replays
from pytest_agentopt.metering.cache.tape import Taped
from pytest_agentopt.metering.clock import TrialClock
from pytest_agentopt.metering.run_state import OpenCall, RunState
from pytest_agentopt.metering.scope import Scope
from pytest_agentopt.metering.stops import CannotSwap, LimitPassed, Stop, TimedOut
from pytest_agentopt.metering.swaps import TrialSwaps, new_mends_in_words
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.swap.context import APPLIED, TRIAL
from pytest_agentopt.runtime.swap.matching import Written
from pytest_agentopt.runtime.swap.mends import Mends
from pytest_agentopt.wire.blame import Fault
from pytest_agentopt.wire.outcome import CallStatus
from pytest_agentopt.wire.patches import Setting

NO_CALL = (
    "no model call was seen. If the agent runs in a child process, set children=True on the "
    "marker; otherwise report what it costs with trial.add_cost(usd)."
)
_IN_A_WORKER = (
    "a model was called in a `multiprocessing` worker, where calls are neither metered nor "
    "swapped. Use threads, or report their cost with trial.add_cost(usd)."
)
_OUTLIVES_ITS_TRIAL = (
    "came from a thread or task that outlives the trial that started it, such as a queue's worker. "
    "Start that worker in each trial, as with a function-scoped fixture, or use a thread pool."
)


def not_metered(endpoint: str) -> str:
    """Return the message for a paid endpoint whose cost the meter cannot read."""
    return f"calls to {endpoint} are not metered. Report their cost with trial.add_cost(usd)."


@dataclass(slots=True)
class Bill:
    """Everything that metering knows about one finished trial."""

    calls: tuple[Call, ...] = ()
    cost_usd: float | None = None  # This covers the agent's calls and `add_cost`.
    spent_usd: float = 0.0  # This is the known part of what was paid, judges included.
    unknown_cost: str = ""  # It says why `cost_usd` is None, and gives the fix.
    latency_s: float = 0.0  # It leaves out judges and our own waits. Replays count as recorded.
    failure: str = ""  # This is a provider's failure that the agent did not recover from.
    refusal: Refusal | None = None  # This is a refusal that the agent did not recover from.
    judge_failure: str = ""  # It says why a judge's call never got an answer.
    stop: Stop | None = None  # It is kept even if the agent swallowed it.
    warnings: tuple[str, ...] = ()
    added_usd: Mapping[str, float] = field(default_factory=dict)  # This sums `add_cost` by purpose.
    cost_bounds: Bounds | None = None
    failed_models: frozenset[str] = frozenset()  # These models had a call fail for good.
    own_fault: str = ""  # It says how the eval's own code broke a call that was never answered.
    unseen: str = ""  # It describes a sign that the trial paid for calls that were not metered.
    started_child: bool = False  # Whether it started a process that is not metered.
    mends: Mends = field(default_factory=dict)
    checked: tuple[Checked, ...] = ()


class Setback(NamedTuple):
    """A call that failed through no fault of the agent.

    It is dropped from the ledger once a later call gets the same prompt answered.
    """

    prompt: str
    model: str
    fault: Fault
    message: str
    refusal: Refusal | None
    of_judge: bool


class Owner(NamedTuple):
    """The trial that the running code belongs to, and the role and purpose of its calls."""

    ledger: Ledger
    role: str | None = None
    purpose: str = AGENT
    in_branch: bool = False  # Whether the code runs in a thread that the trial's clock counts.
    is_stray: bool = False  # Whether the code is outside every trial and every `unowned` block.

    @property
    def eval_name(self) -> str:
        return self.ledger.scope.name

    @property
    def is_agent(self) -> bool:
        return self.purpose == AGENT

    @property
    def swaps(self) -> TrialSwaps | None:
        return self.ledger.swaps if self.is_agent else None


OWNER = cast("ContextVar[Owner | None]", TRIAL)  # Swaps read the same variable.
owned_by = partial(Setting, OWNER)


class Ledger:
    """Collects one trial's calls, enforces its limits, and draws up its `Bill` when it closes."""

    def __init__(
        self,
        run: RunState,
        scope: Scope,
        nobody: Ledger | None = None,
        on_close: Callable[[Ledger], None] = lambda ledger: None,
        on_abandon: Callable[[Ledger], None] = lambda ledger: None,
    ) -> None:
        """`nobody` is the ledger for calls with no owner. If it is None, this is that ledger."""
        self.run = run
        self.scope = scope
        self.nobody = nobody or self
        # This gives a child process an environment in which its calls are metered, if the scope
        # asks for that.
        self.redirect: Callable[..., dict[str, str]] | None = None
        self.clock = TrialClock()
        self.stop: Stop | None = None
        self.abandoned = False
        self.closed = False
        # It is re-entrant, because the garbage collector closes streams.
        self.lock = threading.RLock()
        self.calls: list[Call] = []
        self.answers: list[Answer] = []
        self.tape: list[Taped] = []
        self.open_calls: dict[OpenCall, None] = {}
        self.setbacks: list[Setback] = []
        # This has the trial's time at which each request's last try failed.
        self.retry_from: dict[str, float] = {}
        # For each purpose, this tells of a paid call whose cost cannot be read.
        self.unmetered: dict[str, str] = {}
        # These are the paths of other POST requests, by host and purpose. They count as paid if
        # that host turns out to serve models.
        self.other_posts: dict[tuple[str, str], str] = {}
        self.started_child = False
        self.judge_unanswered = ""  # It says why a judge's latest call was rejected or blank.
        self.replays = Replays(run.cache, scope.sample, scope.limits.seconds)
        has_swaps = scope.swaps or scope.notes_what_is_asked
        self.swaps = TrialSwaps(self) if has_swaps else None
        self._worker_calls_before = run.workers.count
        self._stray = ""  # It says why a call that may be this trial's is on no bill.
        self._on_close = on_close
        self._on_abandon = on_abandon
        self._asked_of_frameworks: set[int] = set()
        self._free_occurrences: dict[str, list[int]] = {}
        self._warnings: dict[str, None] = {}
        self._added: dict[str, float] = {}
        self._spent_usd = 0.0
        self._used_usd = 0.0  # This counts towards the limit, and includes replays.
        self._used_calls = 0
        self._untimed_s = 0.0  # This is the latency of calls made while the clock was off.
        self._entered = 0
        self._bill: Bill | None = None

    @property
    def elapsed_s(self) -> float:
        """Return the latency so far, for enforcing a deadline. It is safe in a signal handler."""
        return self.clock.elapsed_s + self._untimed_s

    @property
    def waited_s(self) -> float:
        """Return the real time spent in our queues, plus the waits that providers asked for."""
        return self.clock.waited_s

    @property
    def is_running(self) -> bool:
        return self._entered > 0

    @contextmanager
    def owning(self) -> Iterator[None]:
        """Make this trial the owner of the calls inside the block."""
        with self.lock:
            self._entered += 1
        try:
            with owned_by(self._owner()):
                yield
        finally:
            with self.lock:
                self._entered -= 1
            if self.abandoned:
                self._on_abandon(self)

    @contextmanager
    def unowned(self) -> Iterator[None]:
        """Keep the block's calls and time off every trial, as for a wide-scoped fixture."""
        owner = OWNER.get()
        with owner.ledger.clock.paused() if owner else nullcontext(), owned_by(Owner(self.nobody)):
            yield

    def timing(self) -> AbstractContextManager[None]:
        """Count the time inside the block as the trial's latency."""
        return self.clock.timing()

    @contextmanager
    def purpose(self, purpose: str) -> Iterator[None]:
        """Charge the block's calls to a judge or a check. They are neither swapped nor timed."""
        owner = self._owner()._replace(purpose=purpose)
        with owned_by(owner), Setting(APPLIED, ()), self.clock.paused():
            yield

    def role(self, name: str) -> AbstractContextManager[None]:
        return owned_by(self._owner()._replace(role=name))

    def add_cost(self, usd: float) -> None:
        """Add a cost that HTTP does not show, and raise a `Stop` if the trial may not go on."""
        is_number = isinstance(usd, Number) and not isinstance(usd, bool | complex)
        if not is_number or not 0 <= float(usd) < math.inf:
            raise AgentoptError(f"trial.add_cost needs a number of USD, 0 or more, not {usd!r}")
        usd, purpose = float(usd), self._owner().purpose
        try:
            self.check()
            self.run.budget.check()
        except Stop as stop:
            self.halt(stop)
        finally:  # The money is gone either way.
            self.run.spend(usd)
            with self.lock:
                self._added[purpose] = self._added.get(purpose, 0.0) + usd
                self._spent_usd += usd
                if purpose == AGENT:
                    self._use(usd)

    def abandon(self, stop: Stop) -> None:
        """Give up on a trial whose code may still be running. Its next call raises a `Stop`."""
        self.stop = self.stop or stop
        self.abandoned = True
        self._on_abandon(self)

    def close(self) -> Bill:
        """End the trial, and return its bill. Calling this again returns the same bill."""
        if self._bill is None:
            for exchange in list(self.open_calls):
                exchange.outlive_trial()
            with self.lock:
                self._check_seconds()
                self.closed = True
                self._bill = self._total()
            if isinstance(self.stop, TimedOut):
                self.replays.forget_slowest()
            if self.swaps:
                self.swaps.task.is_over = True
            self._on_close(self)
        return self._bill

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    def note_stray(self, stray: Written) -> None:
        """Note a call with no owner. It may have been made for this trial."""
        self._stray = f"a call to {stray.model!r} had no owner. It {_OUTLIVES_ITS_TRIAL}"
        if self.swaps and (role := self.swaps.role_that_fits(stray)):
            why = f"a call of {role!r} could not be given its candidate. It {_OUTLIVES_ITS_TRIAL}"
            self.stop = self.stop or CannotSwap(why)

    def forget_rejection(self, role: str) -> None:
        """Take this role's latest rejected call off the bill, because it will be sent mended."""
        with self.lock:
            own = (x for x in self.calls[::-1] if x.status is CallStatus.REJECTED)
            if rejected := next((call for call in own if role in call.roles), None):
                self.calls = [call for call in self.calls if call is not rejected]
                self.count_call(-1)

    def halt(self, stop: Stop) -> NoReturn:
        """Raise the trial's first `Stop`, which is `stop` unless there was an earlier one."""
        self.stop = self.stop or stop
        raise self.stop.with_traceback(None)

    def stop_the_run(self, stop: Stop) -> None:
        """Stop this trial, and every later paid call of the run."""
        self.run.cannot_spend = self.run.cannot_spend or stop
        self.stop = self.stop or self.run.cannot_spend

    def check(self) -> None:
        """Raise the trial's `Stop`, if it has been stopped or has run out of time."""
        self._check_seconds()
        if self.stop:
            self.halt(self.stop)

    def count_call(self, change: int) -> None:
        """Add `change` to the number of calls, or stop the trial if that would pass its limit."""
        limit = self.scope.limits.calls
        with self.lock:
            if limit is not None and self._used_calls + change > limit:
                self.halt(LimitPassed(f"the trial passed its limit of {limit} calls"))
            self._used_calls += change

    def first_asks(self, request: int) -> bool:
        """Return whether the trial is asking a framework's cache for this for the first time."""
        with self.lock:
            is_first = request not in self._asked_of_frameworks
            self._asked_of_frameworks.add(request)
            return is_first

    def take_occurrence(self, request: str) -> int:
        """Number a trial's identical requests, so that each gets a reply of its own."""
        with self.lock:
            free = self._free_occurrences.setdefault(request, [0])
            if len(free) == 1:  # The last stands for all that were never taken.
                free.append(free[0] + 1)
            return free.pop(0)

    def return_occurrence(self, request: str, occurrence: int) -> None:
        """Free a failed call's number for its retry, because a later run will look there."""
        with self.lock:
            insort(self._free_occurrences[request], occurrence)

    def discard(self, answer: Answer) -> None:
        """Take a reply out of the cache, and let the next like request take its place there."""
        with self.lock:
            self.answers = [each for each in self.answers if each is not answer]
            self.return_occurrence(answer.fingerprint, answer.occurrence)
        if answer.call.key:
            self.run.cache.forget(answer.call.key)

    def enter(
        self, call: Call, spent_usd: float, used_usd: float, *, timed: bool, replacing: Call | None
    ) -> bool:
        """Add a finished call. Return False if the bill has already been drawn up without it."""
        with self.lock:
            if self.closed:
                return False
            if replacing:
                self.calls = [each for each in self.calls if each is not replacing]
            if self is not self.nobody:
                self.calls.append(call)
            self._spent_usd += spent_usd
            if call.purpose == AGENT:
                self._use(used_usd)
                if not timed and not replacing:
                    self._untimed_s += call.latency_s
            return True

    def _owner(self) -> Owner:
        owner = OWNER.get()
        return owner if owner and owner.ledger is self else Owner(self)

    def _use(self, usd: float) -> None:
        """Count `usd` towards the trial's limit, and mark the trial as stopped past that."""
        self._used_usd += usd
        limit = self.scope.limits.usd
        if limit is not None and self._used_usd > limit + ROUNDING_USD:
            self.stop = self.stop or LimitPassed(
                f"the trial passed its limit of ${decimal(limit)}: "
                f"it cost ${decimal(self._used_usd, 4)}"
            )

    def _check_seconds(self) -> None:
        limit = self.scope.limits.seconds
        if limit is not None and not self.closed and self.elapsed_s > limit:
            self.stop = self.stop or TimedOut(f"the trial passed its limit of {limit:g} s")

    def _total(self) -> Bill:
        """Draw up the bill. The cost is None if any part of the agent's cost is not known."""
        own = [call for call in self.calls if call.purpose == AGENT]
        inexact = [call for call in own if call.cost_usd is None]
        unseen = {purpose: x for purpose, x in self._unmetered() if purpose not in self._added}
        mends = self.swaps.mends if self.swaps else {}
        self._warnings |= dict.fromkeys(new_mends_in_words(mends, self.scope.mends))
        for purpose in unseen.keys() - {AGENT}:
            self.warn(unseen[purpose])
        unbounded = next((call.message for call in inexact if not call.cost_bounds), "")
        if not unbounded and AGENT not in self._added:
            unbounded = unseen.get(AGENT) or self._stray or ("" if own else NO_CALL)
        unknown = unbounded or (inexact[0].message if inexact else "")
        if unknown and self.calls and self.scope.limits.usd is not None:
            self.warn("max_trial_cost cannot be held while a call's cost is unknown.")
        cost = math.fsum([self._added.get(AGENT, 0.0), *(call.known_usd for call in own)])
        slack = sum(call.cost_bounds.high - call.known_usd for call in inexact if call.cost_bounds)
        of_agent = {each.fault: each for each in self.setbacks if not each.of_judge}
        failure = of_agent.get(Fault.PROVIDER)
        own_fault = {each.fault: each for each in self.setbacks}.get(Fault.EVAL)
        of_judges = (each.message for each in self.setbacks if each.of_judge)
        return Bill(
            calls=tuple(self.calls),
            cost_usd=None if unknown else cost,
            spent_usd=self._spent_usd,
            unknown_cost=unknown,
            latency_s=self.elapsed_s,
            failure=failure.message if failure else "",
            refusal=next((each.refusal for each in self.setbacks if each.refusal), None),
            judge_failure=next(of_judges, self.judge_unanswered),
            stop=self.stop,
            warnings=tuple(self._warnings),
            added_usd=dict(self._added),
            cost_bounds=Bounds(cost, cost + slack) if inexact and not unbounded else None,
            failed_models=frozenset(each.model for each in self.setbacks),
            own_fault=own_fault.message if own_fault else "",
            unseen=next(iter(unseen.values()), ""),
            started_child=self.started_child and not self._added,
            mends=mends,
            checked=tuple(self.swaps.checked) if self.swaps else (),
        )

    def _unmetered(self) -> Iterator[tuple[str, str]]:
        """Yield each sign of a paid call whose cost was not read, with its purpose."""
        for (host, purpose), path in list(self.other_posts.items()):
            if host in self.run.model_hosts:
                yield purpose, not_metered(path)
        if self.run.workers.count > self._worker_calls_before:
            yield AGENT, _IN_A_WORKER
        yield from self.unmetered.items()
