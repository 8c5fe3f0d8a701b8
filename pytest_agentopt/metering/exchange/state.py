"""Holds what is known of one open call. Admission, recording and settlement work on it."""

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
_STEPS_TOLD_APART = 4  # A trial's calls after this many count as one step, in comparing prompts.


class CallState(ABC):
    """One call's request, owner, prices and progress."""

    def __init__(self, owner: Owner, found: Recognised, content: bytes, mock: str) -> None:
        self.owner = owner
        self.ledger = ledger = owner.ledger
        self.run = run = ledger.run
        self.found = found
        self.request, self.format, model = found
        self.content = content
        self.mock = mock  # This names the in-process mock that is in force, if any.
        routed = ROUTED.get() if ledger.swaps else None
        self.asked = routed.asked if routed else None
        # An `apply` for another eval may have swapped it, as part of the agent.
        is_own = routed and ledger.swaps and routed.task is ledger.swaps.task
        self.swapped = routed if is_own else None
        # This is its key in the cache, or None if it may not be cached.
        self.key: bytes | None = None
        self.occurrence = 0  # This numbers it among its trial's identical requests.
        self.reply: Reply | None = None
        self.recording: Recording | None = None  # This is the reply that is replayed in its place.
        self.entered: Call | None = None  # This is its entry in the ledger.
        self.not_replayed = ""  # It says how the request differs from a stored one.
        self.came_by_network = False
        # It holds a place under each of these limits of `in_flight`.
        self.places: tuple[str, ...] = ()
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
        # These are the failed calls that this one tries again.
        self.retries = [s for s in ledger.setbacks if s.prompt == self.fingerprint.prompt]
        self.timed = owner.is_agent and ledger.clock.is_timing
        self.watch = Stopwatch(ledger.clock.now if self.timed else real_time.perf_counter)
        self._thread = threading.get_ident()
        self.blocked_thread: int | None = self._thread  # This is None if it waits as an async task.

    @property
    def is_sent(self) -> bool:
        return bool(self.watch.sent_at)

    def is_stuck_behind(self, thread: int | None) -> bool:
        """Return whether this call may never end while that thread is blocked.

        That is so if the same thread made it, or if the agent has left its reply unread.
        """
        return thread == self._thread or (self.watch.unread_for_s or 0) > _UNREAD_STREAM_IS_STUCK_S

    def release_places(self) -> None:
        with self.ledger.lock:
            places, self.places = self.places, ()
        if places:
            self.run.in_flight.release(places)
            self.run.holders.discard(self)

    @abstractmethod
    def outlive_trial(self) -> None:
        """Note that the trial is over. A reply still awaited may yet be stored and charged."""

    @contextmanager
    def _loading(self) -> Iterator[None]:
        with self.ledger.clock.paused(), self.ledger.clock.waiting(), self.run.loading:
            yield
            self.run.loaded.add((self.prices, self.found.model))
