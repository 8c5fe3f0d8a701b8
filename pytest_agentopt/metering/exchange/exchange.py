"""Meters one call, step by step, as an HTTP transport drives it."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar

from pytest_agentopt.core import real_time
from pytest_agentopt.metering.exchange.admission import Admission
from pytest_agentopt.metering.exchange.recording import keep, put_on_tape
from pytest_agentopt.metering.exchange.settlement import settle
from pytest_agentopt.metering.exchange.state import CallState
from pytest_agentopt.metering.ledger import Owner
from pytest_agentopt.metering.rate_limits import THROTTLING, retry_after_s
from pytest_agentopt.metering.stops import Stop, StoreFailed
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.wire.blame import Fault
from pytest_agentopt.wire.formats.registry import Recognised
from pytest_agentopt.wire.outcome import CallStatus, Outcome, Recording, outcome_of
from pytest_agentopt.wire.patches import Setting
from pytest_agentopt.wire.reply import Decode, Reply

SENDING: ContextVar["MeteredCall | None"] = ContextVar("agentopt_sending", default=None)
"""The call that one HTTP stack is sending, which may itself be built on a patched one."""


class MeteredCall(CallState):
    """The meter's `wire.transports.base.Exchange`, which gives the order of its methods."""

    def __init__(self, owner: Owner, found: Recognised, content: bytes, mock: str) -> None:
        super().__init__(owner, found, content, mock)
        self.asks_for_usage = False
        self._finished = False
        self._resent = False
        self.admission = Admission(self)
        self._open()

    def admit(self) -> Recording | None:
        """Wait until the call may go on. Return a reply to replay, or None to send the request."""
        with closing(self._admit(has_siblings=False)) as sleeps:
            for seconds in sleeps:
                real_time.sleep(seconds)
        return self.recording

    async def admit_async(self) -> Recording | None:
        import asyncio

        self.blocked_thread = None
        try:
            sleep, has_siblings = asyncio.sleep, len(asyncio.all_tasks()) > 1
        except RuntimeError:  # Trio, under which httpx brings anyio.
            from anyio import sleep  # type: ignore[assignment]

            has_siblings = True
        with closing(self._admit(has_siblings)) as sleeps:
            for seconds in sleeps:
                if real_time.is_frozen():
                    real_time.sleep(seconds)
                    seconds = 0
                await sleep(seconds)
        return self.recording

    def ask_for_usage(self) -> bytes | None:
        """Return a body to send instead, if the stream would otherwise report no usage."""
        signed = self.request.headers.get("authorization", "").startswith("AWS4-")
        # A cassette would keep the extra event, and show it to an agent that runs without us.
        if signed or self.mock == "vcrpy" or self.request.host in self.run.strict_hosts:
            return None
        body = self.format.asking_for_usage(self.request)
        self.asks_for_usage = body is not None
        return None if body is None else json.dumps(body).encode()

    @contextmanager
    def sending(self) -> Iterator[None]:
        try:
            with Setting(SENDING, self):
                yield
        except BaseException as error:
            self.finish(error)
            raise

    def should_resend_as_written(self, status: int) -> bool:
        """Return whether our own addition to the request may be what the server rejected."""
        if not self.asks_for_usage or status not in (400, 422):
            return False
        self.asks_for_usage, self._resent = False, True
        self.watch.start()
        return True

    def respond(
        self, status: int, headers: Mapping[str, str], *, by_network: bool, decode: Decode | None
    ) -> Reply:
        """Take the reply's status and headers, and return the reader of its body."""
        self.came_by_network |= by_network
        if self._resent and status < 300:
            self.run.strict_hosts.add(self.request.host)
        self.reply = Reply(self.format, status, headers, decode, self.asks_for_usage)
        self.watch.hand_over()
        if self.timed and not self._finished:
            self.ledger.clock.set(self._start + self.watch.awaited_s)
        return self.reply

    def relay(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass the reply's body on to the agent, reading and timing it on the way."""
        try:
            self.watch.await_more()
            for chunk in chunks:
                if shown := self._take(chunk):
                    yield shown
                    self.watch.await_more()
        except BaseException as error:
            if held := self._break_off(error):
                yield held
            raise
        if rest := self._end():
            yield rest

    async def relay_async(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        try:
            self.watch.await_more()
            async for chunk in chunks:
                if shown := self._take(chunk):
                    yield shown
                    self.watch.await_more()
        except BaseException as error:
            if held := self._break_off(error):
                yield held
            raise
        if rest := self._end():
            yield rest

    def finish(self, error: BaseException | None = None, *, exhausted: bool = False) -> None:
        """Store, price and enter the call, once. `exhausted` says that all of it was read."""
        if not self._claim_finish():
            return
        self.watch.await_more()
        self.watch.stop()
        outcome = outcome_of(self.reply, error, exhausted=exhausted)
        outcome.sent_at, outcome.first_token_s = self.watch.sent_at, self.watch.first_token_s
        outcome.latency_s = self.watch.latency_s
        end = self._start + outcome.latency_s
        redirected = self.reply is not None and 300 <= self.reply.status < 400
        try:
            if not redirected:
                keep(self, outcome)
                self._pace(outcome)
                settle(self, outcome)
            if self.reply and (job := self.reply.reading.job) and not outcome.usage:
                self.run.background[job] = self
            if outcome.fault not in (None, Fault.REQUEST) and self.timed:
                self.ledger.retry_from[self.fingerprint.whole] = end
        finally:
            answered = outcome.status is CallStatus.OK
            counted = not redirected and outcome.status is not CallStatus.FAILED
            self._close(end, answered=answered, counted=counted)

    def dissolve(self) -> None:
        """Drop the call without a charge, because its transport makes the real calls itself."""
        if self._claim_finish():
            self._close(None, answered=False, counted=False)

    def outlive_trial(self) -> None:
        """Enter the call as it stands, because its trial is over."""
        if self.watch.unread_for_s is not None:
            self.watch.stop()  # The agent never came back for it.
            self.finish()
        elif self.is_sent and not self._finished:
            outcome = Outcome(CallStatus.INCOMPLETE, "it was still in flight when the trial ended")
            outcome.sent_at, outcome.latency_s = self.watch.sent_at, self.watch.latency_s
            self.ledger.replays.note(self.key or b"", outcome.latency_s)
            settle(self, outcome)
        self.admission.release()

    def _open(self) -> None:
        """Count the call, give it its key in the cache, and start it on the trial's clock."""
        ledger, request = self.ledger, self.fingerprint.whole
        with ledger.lock:
            ledger.count_call(self.owner.is_agent)
            self.occurrence = ledger.take_occurrence(request)
            cached = self.run.cache.mode != "off" and not (self.mock or ledger.scope.live)
            if cached and self.format.cacheable(self.request):
                self.key = self.fingerprint.key(ledger.scope.sample, self.occurrence)
            retry_of = ledger.retry_from.pop(request, None) if self.retries else None
            self._start = ledger.clock.begin_call(retry_of) if self.timed else 0.0
            ledger.open_calls[self] = None

    def _admit(self, has_siblings: bool) -> Generator[float, None, None]:
        """Yield the seconds to sleep before the call is sent, or until its replay ends.

        `has_siblings` says whether other async tasks could start a call meanwhile.
        """
        try:
            try:
                self.ledger.check()
                with self.ledger.clock.waiting():
                    self.recording = yield from self.admission.run()
                    if self.timed and not self.recording:
                        self.ledger.clock.send_call(self, self._start)
            except StoreError as error:
                self.ledger.halt(StoreFailed(str(error)))
            except Stop as stop:
                self.ledger.halt(stop)
        except BaseException:
            self._claim_finish()
            self._close(self._start, answered=False, counted=False)
            raise
        if self.recording:
            yield from self._replay(self.recording, has_siblings)
        else:
            self.watch.start()

    def _replay(self, recording: Recording, has_siblings: bool) -> Iterator[float]:
        self._claim_finish()
        self.admission.release()
        put_on_tape(self, recording)
        end = None
        try:
            settle(self, recording.outcome())
            due = self._start + recording.awaited_s
            if self.timed:
                yield from self.ledger.clock.hold_replay(
                    due, in_branch=self.owner.in_branch, has_siblings=has_siblings
                )
            end = due
        finally:
            self._close(end, answered=True, counted=True)

    def _take(self, chunk: bytes) -> bytes:
        """Read one chunk of the reply, and return the bytes to pass on now."""
        assert self.reply
        shown = self.reply.feed(chunk)
        reading = self.reply.reading
        if reading.has_output:
            self.watch.first_token()
            self.admission.answered()
        if reading.ended or reading.error:
            self._finish_unless_stopped()
        elif self.reply.is_stream and self.ledger.abandoned:
            self.ledger.check()
        if shown:
            self.watch.hand_over()
        return shown

    def _end(self) -> bytes:
        assert self.reply
        self.watch.stop()  # Reading a long reply is our work, and no part of its latency.
        rest = self.reply.end()
        self._finish_unless_stopped()
        return rest

    def _finish_unless_stopped(self) -> None:
        """Finish the call, and raise the `Stop` if this very call has stopped the run."""
        could_spend = self.run.cannot_spend is None
        self.finish(exhausted=True)
        if could_spend and self.run.cannot_spend is self.ledger.stop is not None:
            self.ledger.check()

    def _break_off(self, error: BaseException) -> bytes:
        """Finish a call that an error cut short, and return any bytes that were held back."""
        self.finish(error)
        return self.reply.release() if self.reply and isinstance(error, Exception) else b""

    def _pace(self, outcome: Outcome) -> None:
        """Tell the host's back-off whether the call was served or throttled."""
        reply, backoff = self.reply, self.run.backoff
        if outcome.status is CallStatus.OK:
            backoff.served(self.request.host)
        elif reply and reply.status in THROTTLING and outcome.status is CallStatus.FAILED:
            asked_s = retry_after_s(reply.headers, reply.body)
            self.ledger.clock.excuse(backoff.throttled(self.request.host, asked_s))

    def _claim_finish(self) -> bool:
        """Mark the call as finished, and return whether it was not so already."""
        with self.ledger.lock:
            first, self._finished = not self._finished, True
            return first

    def _close(self, end: float | None, *, answered: bool, counted: bool) -> None:
        """Free what the call holds. `counted` says whether it counts towards the limit on calls."""
        ledger = self.ledger
        self.admission.release()
        with ledger.lock:
            del ledger.open_calls[self]
            if not answered:
                ledger.return_occurrence(self.fingerprint.whole, self.occurrence)
            if not counted and self.owner.is_agent:
                ledger.count_call(-1)
        if self.timed:
            ledger.clock.end_call(self, end)
