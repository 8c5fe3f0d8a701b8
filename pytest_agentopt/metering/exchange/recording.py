"""Keeps a live reply: on its trial's tape, and in the store if it is fit to replay."""

from pytest_agentopt.core.secrets import holds_a_key
from pytest_agentopt.metering.cache.tape import Taped
from pytest_agentopt.metering.exchange.state import CallState
from pytest_agentopt.metering.stops import StoreFailed, TimedOut
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.wire.blame import Fault
from pytest_agentopt.wire.outcome import CallStatus, Outcome, Recording


def keep(exchange: CallState, outcome: Outcome) -> None:
    """Store the reply, unless it failed, is empty, came too late or holds a secret."""
    reply, ledger, run, key = exchange.reply, exchange.ledger, exchange.run, exchange.key
    if outcome.fault in (None, Fault.MODEL) and reply:
        run.cache.set_retired(exchange.request.host, exchange.found.model, bool(outcome.fault))
    if not (reply and outcome.status is CallStatus.OK) or reply.unreadable:
        return
    recording = Recording.of(reply, outcome, exchange.watch.awaited_s)
    # A background response's answer comes by polls, which a rerun would really send.
    if not reply.reading.job:
        put_on_tape(exchange, recording)
    is_late = isinstance(ledger.stop, TimedOut)
    if not key or not exchange.came_by_network or reply.is_empty or is_late:
        return
    run.credentials.allow(outcome.model)
    whole = recording.body + " ".join(recording.headers.values()).encode()
    # A masked reply would be replayed as another answer, so one with a secret is not kept at all.
    has_a_shape = not reply.is_stream and holds_a_key(whole.decode(errors="replace"))
    if source := run.credentials.found_in(whole) or "what looks like a secret" * has_a_shape:
        ledger.warn(f"a reply was not stored, because it holds {source}.")
        return
    ledger.replays.note(key, recording.awaited_s)
    try:
        run.cache.put(key, ledger.scope.sample, exchange.fingerprint, recording)
    except StoreError as error:
        ledger.stop_the_run(StoreFailed(str(error)))


def put_on_tape(exchange: CallState, recording: Recording) -> None:
    """Add the reply to the trial's tape, from which the check for shared state reruns it."""
    if exchange.ledger.scope.taped:
        request, model = exchange.fingerprint.whole, exchange.found.model
        exchange.ledger.tape.append(Taped(request, model, exchange.parts, recording))
