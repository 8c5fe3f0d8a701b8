"""What is kept of a live reply: on its trial's tape, and in the store if it is fit to replay."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pytest_agentopt.core.calls import CallStatus, Fault, StoreFailed, TimedOut
from pytest_agentopt.metering.cache.responses import Recording, replayed_headers
from pytest_agentopt.metering.cache.tape import Taped
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.wire.outcome import Outcome

if TYPE_CHECKING:
    from pytest_agentopt.metering.exchange.exchange import Exchange


def keep(exchange: Exchange, outcome: Outcome, key: bytes | None, awaited_s: float) -> None:
    reply, ledger, meter = exchange.reply, exchange.ledger, exchange.ledger.meter
    if outcome.fault in (None, Fault.MODEL) and reply:
        meter.cache.set_retired(exchange.request.host, exchange.found.model, bool(outcome.fault))
    if not (reply and outcome.status is CallStatus.OK) or reply.unreadable:
        return
    body = reply.body
    headers = replayed_headers(reply.headers)
    recording = Recording(
        reply.status,
        headers,
        body,
        outcome.model,
        outcome.usage,
        outcome.sent_at,
        outcome.latency_s,
        awaited_s,
        outcome.first_token_s,
        outcome.hit_token_limit,
        outcome.is_blank,
    )
    # A background response's answer comes by polls, which a rerun would really send.
    if not reply.reading.job:
        put_on_tape(exchange, recording)
    is_late = isinstance(ledger.stop, TimedOut)
    if not key or not exchange.came_by_network or reply.is_empty or is_late:
        return
    meter.credentials.allow(outcome.model)
    if source := meter.credentials.found_in(body + " ".join(headers.values()).encode()):
        ledger.warn(f"a reply was not stored, because it holds {source}.")
        return
    ledger.replays.note(key, awaited_s)
    try:
        meter.cache.put(key, ledger.scope.sample, exchange.fingerprint, recording)
    except StoreError as error:
        meter.stop_spending(StoreFailed(str(error)), ledger)


def put_on_tape(exchange: Exchange, recording: Recording) -> None:
    if exchange.ledger.scope.taped:
        request, model = exchange.fingerprint.whole, exchange.found.model
        exchange.ledger.tape.append(Taped(request, model, exchange.parts, recording))
