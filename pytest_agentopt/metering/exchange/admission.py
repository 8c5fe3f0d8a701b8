"""Takes a request past all that stands before the network: the cache, queues and the budget.

It is written once for sync and async callers. It yields the seconds to sleep, and they sleep.
"""

from collections.abc import Generator, Iterator

from pytest_agentopt.core import real_time
from pytest_agentopt.metering.cache.prefixes import CACHEABLE_CHARS
from pytest_agentopt.metering.exchange.state import CallState
from pytest_agentopt.metering.exchange.transcript import fields_of
from pytest_agentopt.metering.rate_limits import FirstSend
from pytest_agentopt.metering.stops import CacheMiss
from pytest_agentopt.wire.formats.transcript import messages_in
from pytest_agentopt.wire.model_names import naming
from pytest_agentopt.wire.outcome import Recording

_FIRST_POLL_S = 0.002
_SLOWEST_POLL_S = 0.02
_SWEEP_EVERY_S = 0.5
_LONGEST_WAIT_FOR_ANOTHER_PROCESS_S = 300.0  # It may be suspended, or in a debugger.


class Admission:
    """One call's way to a replay or to the network, and the places that it holds on the way."""

    def __init__(self, call: CallState) -> None:
        self._call = call
        self._ledger = call.ledger
        self._run = call.run
        self._first_send: FirstSend | None = None
        self._poll_s = _FIRST_POLL_S
        self._next_sweep_at = 0.0

    def run(self) -> Generator[float, None, Recording | None]:
        """Return the reply to replay, or None once the request may be sent."""
        call, scope, model = self._call, self._ledger.scope, self._call.found.model
        if scope.playback:
            if recording := scope.playback.find(call.fingerprint.whole, model, call.parts):
                return recording
            raise CacheMiss("the trial did not make this request before")
        if scope.reproduction and call.key:
            fields, messages = fields_of(call), messages_in(call.request.body)
            if recording := scope.reproduction.find(self._run.cache, model, fields, messages):
                return recording
        if scope.replay_only or self._run.cache.mode == "only":
            if call.key and (recording := self._recall()):
                return recording
            raise CacheMiss(self._explain_miss())
        if call.key:
            if recording := (yield from self._share(call.key)):
                return recording
            self._look_into_miss()
        yield from self._let_the_prefix_warm()
        yield from self._queue()
        return None

    def answered(self) -> None:
        """Let the calls go on that wait for this one to warm the provider's prompt cache."""
        if self._first_send:
            self._first_send.answered()

    def release(self) -> None:
        self.answered()
        if self._call.key:
            self._run.release(self._call.key, self._call)
        self._call.release_places()

    def _recall(self) -> Recording | None:
        call = self._call
        assert call.key
        return self._ledger.replays.find(call.key, call.found, call.parts, call.occurrence)

    def _share(self, key: bytes) -> Generator[float, None, Recording | None]:
        """Wait while another call pays for the same request, and return the stored reply if any."""
        give_up_at = real_time.monotonic() + _LONGEST_WAIT_FOR_ANOTHER_PROCESS_S
        while not self._run.claim(key, self._call):
            payer = self._run.payers.get(key)
            if not (payer and payer.is_sent) and (recording := self._recall()):
                return recording
            if (
                payer.is_stuck_behind(self._call.blocked_thread)
                if payer
                else real_time.monotonic() > give_up_at
            ):
                break
            yield from self._pause()
        return self._recall()

    def _look_into_miss(self) -> None:
        """Note how the request differs from what an earlier run stored.

        This is done only at a sample's first miss, which is the likely cause of the others.
        """
        call, run, sample = self._call, self._run, self._ledger.scope.sample
        if self._ledger.replays.were_stored and sample not in run.explained:
            run.explained.add(sample)
            call.not_replayed = self._ledger.replays.what_changed(call.fingerprint, call.parts)

    def _let_the_prefix_warm(self) -> Iterator[float]:
        call, warming = self._call, self._run.warming
        if call.prefixes.size < CACHEABLE_CHARS or not call.tariff.rewards_a_warm_cache:
            return
        while not (first_send := warming.claim(call.prefixes, self._ledger)):
            yield from self._pause()
        self._first_send = first_send

    def _queue(self) -> Iterator[float]:
        """Wait for the host's back-off and for a place in flight, checking the budget meanwhile."""
        run, names = self._run, self._limited_names()
        while True:
            run.check_spending()
            if run.backoff.remaining_s(self._call.request.host) <= 0:
                if not names:
                    return
                if run.in_flight.acquire(names):
                    self._call.places = names
                    run.holders.add(self._call)
                    run.check_spending()  # The call that gave up this place has been charged.
                    return
                self._free_stuck_places()
            yield from self._pause()

    def _free_stuck_places(self) -> None:
        """Take places from calls that cannot end while this one waits, to avoid a deadlock."""
        if real_time.monotonic() >= self._next_sweep_at:
            self._next_sweep_at = real_time.monotonic() + _SWEEP_EVERY_S
            for holder in list(self._run.holders):
                if holder.is_stuck_behind(self._call.blocked_thread):
                    holder.release_places()

    def _pause(self) -> Iterator[float]:
        yield self._poll_s
        self._poll_s = min(1.5 * self._poll_s, _SLOWEST_POLL_S)
        self._ledger.check()

    def _limited_names(self) -> tuple[str, ...]:
        """Return the limits on calls in flight that name this call's provider, host or model."""
        limits = self._run.in_flight.limits
        if not limits:
            return ()
        request, route = self._call.request, self._call.route
        provider = route.seller or self._call.format.vendor
        places = {provider, request.host.lower(), request.hostname}
        if provider == "aws":
            places.add("bedrock")
        elif provider == "google":
            places.update(("gemini", "vertex"))
        names = tuple(
            name for name in limits if name.lower() in places or naming(route.model, {name: name})
        )
        self._run.unused_limits.difference_update(names)
        return names

    def _explain_miss(self) -> str:
        call = self._call
        if self._ledger.scope.replay_only:
            return "the call is not in the cache"  # Expected, and too common to look into.
        if call.mock:
            why = f"calls under {call.mock} are never cached"
        elif call.key is None:
            why = "it depends on state that the provider holds"
        elif self._run.cache.is_retired(call.request.host, call.found.model):
            why = "the provider has since said that there is no such model"
        else:
            why = self._ledger.replays.why_none(call.fingerprint, call.parts)
        return (
            f"the cache has no reply for a call to {call.route.model!r}: {why}. "
            "Run once with --agentopt-cache=on, and a key, to store it."
        )
