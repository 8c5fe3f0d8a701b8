"""What is known of one call while it is open. Admission, recording and settlement work on it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import Call
from pytest_agentopt.metering.cache.request_key import Fingerprint, parts_of
from pytest_agentopt.metering.exchange.stopwatch import Stopwatch
from pytest_agentopt.metering.ledger import Owner
from pytest_agentopt.metering.pricing.price_book import Route
from pytest_agentopt.runtime.swap.context import ROUTED
from pytest_agentopt.wire.formats.registry import Recognised
from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.reply import Reply

_UNREAD_STREAM_IS_STUCK_S = 1.0
_STEPS_TOLD_APART = 4


class CallState(ABC):
    def __init__(self, owner: Owner, found: Recognised, content: bytes, mock: str) -> None:
        self.owner = owner
        self.ledger = ledger = owner.ledger
        self.run = run = ledger.run
        self.found = found
        self.request, self.format, model = found
        self.content = content
        self.mock = mock  # The in-process mock that is in force, if any.
        routed = ROUTED.get() if ledger.swaps else None
        self.asked = routed.asked if routed else None
        # An `apply` for another eval may have swapped it, as part of the agent.
        is_own = routed and ledger.swaps and routed.task is ledger.swaps.task
        self.swapped = routed if is_own else None
        self.key: bytes | None = None  # In the cache, if it may be there.
        self.occurrence = 0  # Among its trial's identical requests.
        self.reply: Reply | None = None
        self.recording: Recording | None = None  # What is replayed in its place.
        self.entered: Call | None = None
        self.not_replayed = ""
        self.came_by_network = False
        self.places: tuple[str, ...] = ()  # Those that it holds under the run's `in_flight`.
        self.prices = run.prices if ledger is ledger.nobody else ledger.scope.prices
        # No call is timed while prices load.
        with nullcontext() if (self.prices, model) in run.loaded else self._loading():
            self.route = Route.of(self.request, model, self.format.seller(self.request))
            self.tariff = self.prices.tariff(self.route, model, run.price_hooks)
        self.parts = parts_of(self.request.body)
        self.fingerprint = Fingerprint.of(self.request, model, self.parts, ledger.scope.ignored)
        self.prefixes = run.prompts.mark(
            self.parts,
            served_by=f"{self.request.host} {model}",
            step=(model, owner.purpose, min(len(ledger.calls), _STEPS_TOLD_APART)),
            datapoint=ledger.scope.sample.rpartition("#")[0],
        )
        self.retries = [s for s in ledger.setbacks if s.prompt == self.fingerprint.prompt]
        self.timed = owner.is_agent and ledger.clock.is_timing
        self.watch = Stopwatch(ledger.clock.now if self.timed else real_time.perf_counter)
        self._thread = threading.get_ident()
        self.blocked_thread: int | None = self._thread  # None if it waits as a task.

    @property
    def is_sent(self) -> bool:
        return bool(self.watch.sent_at)

    def is_stuck_behind(self, thread: int | None) -> bool:
        """Whether this call cannot be counted on to end while that thread is blocked."""
        return thread == self._thread or (self.watch.unread_for_s or 0) > _UNREAD_STREAM_IS_STUCK_S

    def release_places(self) -> None:
        with self.ledger.lock:
            places, self.places = self.places, ()
        if places:
            self.run.in_flight.release(places)
            self.run.holders.discard(self)

    @abstractmethod
    def outlive_trial(self) -> None:
        """The trial is over. A reply that is still awaited may yet be stored and charged."""

    @contextmanager
    def _loading(self) -> Iterator[None]:
        with self.ledger.clock.paused(), self.ledger.clock.waiting(), self.run.loading:
            yield
            self.run.loaded.add((self.prices, self.found.model))
