"""What all the calls of a run share: the cache, the budget, and what providers have said."""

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
    """Thread-safe."""

    cache: Cache
    budget: Budget
    in_flight: InFlight
    formats: Sequence[WireFormat]
    price_hooks: tuple[PriceHook, ...]
    on_unowned: Callable[[Call], None] | None

    def __post_init__(self) -> None:
        self.unused_limits = set(self.in_flight.limits)  # Names that no call has matched yet.
        self.prices = PriceBook()  # For calls with no owner: those of the latest trial.
        self.spent_usd = 0.0
        self.cannot_spend: Stop | None = None
        self.backoff = Backoff()
        self.credentials = Credentials()
        self.payers: dict[bytes, OpenCall] = {}  # By key: the call that is paying for a request.
        self.holders: set[OpenCall] = set()  # The calls that have a place under `in_flight`.
        self.background: dict[str, OpenCall] = {}  # By id: responses whose usage is still to come.
        self.strict_hosts: set[str] = set()  # Those that reject being asked for a stream's usage.
        self.answered_by: dict[Route, str] = {}  # The model that the latest reply named.
        self.explained: set[str] = set()  # Samples with a miss that has been looked into.
        self.model_hosts: set[str] = set()  # Those that a model has been called at.
        self.mends: dict[str, dict[str, dict[str, tuple[Mend, ...]]]] = {}  # By eval.
        self.workers = WorkerCalls()
        self.prompts = Prompts()
        self.warming = Warming()
        self.loading = threading.RLock()
        self.loaded: set[tuple[PriceBook, str]] = set()  # Models whose prices have been looked up.
        self.unowned_calls: list[Call] = []
        self._lock = threading.RLock()

    def claim(self, key: bytes, call: OpenCall) -> bool:
        """Makes `call` the one to pay for this request, unless another already is."""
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
        with self._lock:
            self.spent_usd += usd
        if usd:
            self.budget.charge(usd)
        if held_usd:
            self.budget.set_aside(held_usd)

    def check_spending(self) -> None:
        if self.cannot_spend:
            raise self.cannot_spend.with_traceback(None)
        self.budget.check()

    def report_unowned(self, call: Call) -> None:
        self.unowned_calls.append(call)
        if self.on_unowned:
            self.on_unowned(call)
