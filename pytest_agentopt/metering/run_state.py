"""Holds what all the calls of a run share: the cache, the budget, and what providers have said."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.secrets import masked
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.cache.prefixes import Prompts
from pytest_agentopt.metering.cache.responses import Cache
from pytest_agentopt.metering.pricing.price_book import PriceBook, PriceHook, Route
from pytest_agentopt.metering.rate_limits import Backoff, InFlight, Warming
from pytest_agentopt.metering.stops import Stop
from pytest_agentopt.metering.worker_calls import WorkerCalls
from pytest_agentopt.runtime.swap.mends import Mend
from pytest_agentopt.wire.credentials import Credentials
from pytest_agentopt.wire.formats.base import WireFormat


class OpenCall(Protocol):
    """A call that has not ended, as the calls that wait for it and its ledger see it."""

    @property
    def is_sent(self) -> bool: ...
    def is_stuck_behind(self, thread: int | None) -> bool: ...
    def release_places(self) -> None: ...
    def outlive_trial(self) -> None: ...


@dataclass(eq=False)
class RunState:
    """The part of the meter that calls and ledgers use. It is thread-safe."""

    cache: Cache
    budget: Budget
    in_flight: InFlight
    formats: Sequence[WireFormat]
    price_hooks: tuple[PriceHook, ...]
    on_unowned: Callable[[Call], None] | None

    def __post_init__(self) -> None:
        self.unused_limits = set(self.in_flight.limits)  # No call has matched these names yet.
        self.prices = PriceBook()  # The latest trial's prices serve for calls with no owner.
        self.spent_usd = 0.0
        self.cannot_spend: Stop | None = None  # Once this is set, it stops every paid call.
        self.backoff = Backoff()
        self.credentials = Credentials()
        self.payers: dict[bytes, OpenCall] = {}  # This has the call that is paying for each key.
        self.holders: set[OpenCall] = set()  # These calls have a place under `in_flight`.
        # These are the background responses whose usage is still to come, by id.
        self.background: dict[str, OpenCall] = {}
        self.strict_hosts: set[str] = set()  # These reject being asked for a stream's usage.
        # This has the model that each route's latest reply named.
        self.answered_by: dict[Route, str] = {}
        self.explained: set[str] = set()  # These samples have had a cache miss explained.
        self.model_hosts: set[str] = set()  # A model has been called at each of these.
        # These are kept by eval, role and model.
        self.mends: dict[str, dict[str, dict[str, tuple[Mend, ...]]]] = {}
        self.workers = WorkerCalls()
        self.prompts = Prompts()
        self.warming = Warming()
        self.loading = threading.RLock()  # This is held while prices are first looked up.
        self.loaded: set[tuple[PriceBook, str]] = set()  # These models' prices have been looked up.
        self.unowned_calls: list[Call] = []
        self._lock = threading.RLock()

    def claim(self, key: bytes, call: OpenCall) -> bool:
        """Make `call` the one to pay for this request. Return False if another already is."""
        with self._lock:
            is_free = key not in self.payers and self.cache.locks.claim(key)
            if is_free:
                self.payers[key] = call
            return is_free

    def release(self, key: bytes, call: OpenCall) -> None:
        with self._lock:
            if self.payers.get(key) is call:
                del self.payers[key]
                self.cache.locks.release(key)

    def redact(self, text: str) -> str:
        """Remove every key that a request or the environment has, and all that looks like one."""
        return masked(self.credentials.redact(text))

    def spend(self, usd: float, held_usd: float = 0.0) -> None:
        """Charge `usd` to the run, and set `held_usd` aside for what may also have been spent."""
        with self._lock:
            self.spent_usd += usd
        if usd:
            self.budget.charge(usd)
        if held_usd:
            self.budget.set_aside(held_usd)

    def check_spending(self) -> None:
        """Raise a `Stop` if the run may not pay for another call."""
        if self.cannot_spend:
            raise self.cannot_spend.with_traceback(None)
        self.budget.check()

    def report_unowned(self, call: Call) -> None:
        self.unowned_calls.append(call)
        if self.on_unowned:
            self.on_unowned(call)
