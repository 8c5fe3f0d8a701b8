"""Everything that stands between a request and the network: the cache, queues and the budget.

Written once for sync and async callers: it yields the seconds to sleep, and they do the sleeping.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import CacheMiss
from pytest_agentopt.metering.cache.prompt_prefixes import CACHEABLE_CHARS
from pytest_agentopt.metering.cache.responses import Recording
from pytest_agentopt.metering.prefix_warming import FirstSend
from pytest_agentopt.wire.model_names import naming

if TYPE_CHECKING:
    from pytest_agentopt.metering.exchange.exchange import Exchange

_FIRST_POLL_S = 0.002
_SLOWEST_POLL_S = 0.02
_SWEEP_EVERY_S = 0.5
_LONGEST_WAIT_FOR_ANOTHER_PROCESS_S = 300.0  # It may be suspended, or in a debugger.


class Admission:
    def __init__(self, exchange: Exchange, key: bytes | None) -> None:
        self._exchange = exchange
        self._ledger = exchange.ledger
        self._meter = exchange.ledger.meter
        self._key = key
        self._places: tuple[str, ...] = ()
        self._first_send: FirstSend | None = None
        self._poll_s = _FIRST_POLL_S
        self._next_sweep_at = 0.0

    def run(self) -> Generator[float, None, Recording | None]:
        """Returns the reply to replay, or None once the request may be sent."""
        if playback := self._ledger.scope.playback:
            exchange = self._exchange
            request, model = exchange.fingerprint.whole, exchange.found.model
            if recording := playback.find(request, model, exchange.parts):
                return recording
            raise CacheMiss("the trial did not make this request before")
        if self._ledger.scope.replay_only or self._meter.cache.mode == "only":
            if self._key and (recording := self._exchange.recall()):
                return recording
            raise CacheMiss(self._explain_miss())
        if self._key and (recording := (yield from self._share(self._key))):
            return recording
        if self._key:
            self._look_into_miss()
        yield from self._let_the_prefix_warm()
        yield from self._queue()
        return None

    def answered(self) -> None:
        if self._first_send:
            self._first_send.answered()

    def release(self) -> None:
        self.answered()
        if self._key:
            self._meter.cache.release(self._key, self._exchange)
        self.release_places()

    def release_places(self) -> None:
        with self._ledger.lock:
            places, self._places = self._places, ()
        if places:
            self._meter.in_flight.release(places)
            self._meter.holders.discard(self._exchange)

    def _share(self, key: bytes) -> Generator[float, None, Recording | None]:
        cache = self._meter.cache
        give_up_at = real_time.monotonic() + _LONGEST_WAIT_FOR_ANOTHER_PROCESS_S
        while not cache.claim(key, self._exchange):
            leader = cache.leader(key)
            if not (leader and leader.is_sent) and (recording := self._exchange.recall()):
                return recording
            if (
                leader.is_stuck_behind(self._exchange)
                if leader
                else real_time.monotonic() > give_up_at
            ):
                break
            yield from self._pause()
        return self._exchange.recall()

    def _look_into_miss(self) -> None:
        """Once for each datapoint, at its first miss, which is the likely cause of the others."""
        exchange, meter, sample = self._exchange, self._meter, self._ledger.scope.sample
        if self._ledger.replays.were_stored and sample not in meter.explained:
            meter.explained.add(sample)
            replays = self._ledger.replays
            exchange.not_replayed = replays.what_changed(exchange.fingerprint, exchange.parts)

    def _let_the_prefix_warm(self) -> Iterator[float]:
        exchange, warming = self._exchange, self._meter.warming
        if exchange.prefixes.size < CACHEABLE_CHARS or not exchange.tariff.rewards_a_warm_cache:
            return
        while not (first_send := warming.claim(exchange.prefixes, self._ledger)):
            yield from self._pause()
        self._first_send = first_send

    def _queue(self) -> Iterator[float]:
        meter, names = self._meter, self._limited_names()
        while True:
            meter.check_spending()
            if meter.backoff.remaining_s(self._exchange.request.host) <= 0:
                if not names:
                    return
                if meter.in_flight.acquire(names):
                    self._places = names
                    meter.holders.add(self._exchange)
                    meter.check_spending()  # The call that gave up this place has been charged.
                    return
                self._free_stuck_places()
            yield from self._pause()

    def _free_stuck_places(self) -> None:
        if real_time.monotonic() >= self._next_sweep_at:
            self._next_sweep_at = real_time.monotonic() + _SWEEP_EVERY_S
            for holder in list(self._meter.holders):
                if holder.is_stuck_behind(self._exchange):
                    holder.admission.release_places()

    def _pause(self) -> Iterator[float]:
        yield self._poll_s
        self._poll_s = min(1.5 * self._poll_s, _SLOWEST_POLL_S)
        self._ledger.check()

    def _limited_names(self) -> tuple[str, ...]:
        limits = self._meter.in_flight.limits
        if not limits:
            return ()
        request, route = self._exchange.request, self._exchange.route
        provider = route.seller or self._exchange.format.vendor
        places = {provider, request.host.lower(), request.hostname}
        if provider == "aws":
            places.add("bedrock")
        elif provider == "google":
            places.update(("gemini", "vertex"))
        names = tuple(
            name for name in limits if name.lower() in places or naming(route.model, {name: name})
        )
        self._meter.unused_limits.difference_update(names)
        return names

    def _explain_miss(self) -> str:
        exchange = self._exchange
        if self._ledger.scope.replay_only:
            return "the call is not in the cache"  # Expected, and too common to look into.
        if exchange.mock:
            why = f"calls under {exchange.mock} are never cached"
        elif self._key is None:
            why = "it depends on state that the provider holds"
        elif self._meter.cache.is_retired(exchange.request.host, exchange.found.model):
            why = "the provider has since said that there is no such model"
        else:
            why = self._ledger.replays.why_none(exchange.fingerprint, exchange.parts)
        return (
            f"the cache has no reply for a call to {exchange.route.model!r}: {why}. "
            "Run once with --agentopt-cache=on, and a key, to store it."
        )
