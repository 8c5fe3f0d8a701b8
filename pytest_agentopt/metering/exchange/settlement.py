"""Works out a finished call's price and role, and what it means for its trial and the run."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, partial

from pytest_agentopt.core import real_time
from pytest_agentopt.core.calls import JUDGE, LOST, Call, Refusal, Unowned
from pytest_agentopt.metering.answers import Answer
from pytest_agentopt.metering.exchange.state import CallState
from pytest_agentopt.metering.exchange.transcript import conversation_of, fields_of
from pytest_agentopt.metering.ledger import Setback
from pytest_agentopt.metering.pricing.bounds import bounded, sets_no_output_limit
from pytest_agentopt.metering.pricing.tariff import Quote
from pytest_agentopt.metering.stops import BudgetSpent, OutOfFunds
from pytest_agentopt.runtime.swap.context import Part
from pytest_agentopt.runtime.swap.mends import lacks_what_the_task_needs
from pytest_agentopt.wire.blame import SHARED_CLIENT_FIX, Fault
from pytest_agentopt.wire.formats.base import Usage
from pytest_agentopt.wire.formats.fields import counts
from pytest_agentopt.wire.formats.framing import parse
from pytest_agentopt.wire.formats.registry import EMBEDDINGS
from pytest_agentopt.wire.model_names import naming, undated
from pytest_agentopt.wire.outcome import CallStatus, Outcome

_LONGEST_MESSAGE = 500
_DAY_S = 86400
_USUAL_BYTES_PER_TOKEN = 4
_REFUSALS = (Fault.MODEL, Fault.UNEXPLAINED, Fault.KEY)


def settle(exchange: CallState, outcome: Outcome) -> None:
    """Charge the call, and enter it in its trial's ledger in place of any earlier entry."""
    ledger, run, earlier = exchange.ledger, exchange.run, exchange.entered
    quote = _price(exchange, outcome)
    call = exchange.entered = _describe(exchange, outcome, quote)
    spent_usd = 0.0 if outcome.replayed else quote.known_usd - (earlier.known_usd if earlier else 0)
    if not outcome.replayed:
        run.spend(spent_usd, quote.held_usd - (earlier.held_usd if earlier else 0.0))
        _stop_if_need_be(exchange, outcome, call)
    if quote.usd is not None and quote.note:
        ledger.warn(quote.note)
    if outcome.fault is Fault.EVAL and quote.usd is None:
        ledger.warn(f"a call was sent, and its reply lost ({call.message}). {SHARED_CLIENT_FIX}")
    _track_recovery(exchange, outcome, call)
    if call.purpose == JUDGE:
        ledger.judge_unanswered = _why_unanswered(outcome, call)
    if call.status is CallStatus.OK and ledger is not ledger.nobody and not earlier:
        _keep_answer(exchange, call)
    used_usd = _against_the_trials_limit(exchange, outcome, quote)
    if not ledger.enter(call, spent_usd, used_usd, timed=exchange.timed, replacing=earlier):
        run.report_unowned(replace(call, unowned=Unowned.LATE))
    elif ledger is ledger.nobody:
        why = Unowned.STRAY if exchange.owner.is_stray else Unowned.SHARED
        run.report_unowned(replace(call, unowned=why))


def _describe(exchange: CallState, outcome: Outcome, quote: Quote) -> Call:
    """Return the call's entry for the ledger, and warn if its model is not in the combo."""
    owner, ledger, request = exchange.owner, exchange.ledger, exchange.request
    model = exchange.route.model or outcome.model
    roles = _roles(exchange, outcome.model)
    is_aside = not owner.is_agent or exchange.format in EMBEDDINGS
    if ledger.scope.roles and not roles and not is_aside:
        ledger.warn(
            f"the agent called {model!r}, which is not in its combo. If that model should vary, "
            "take it from `combo`; if it grades, call it inside `with trial.judge():`."
        )
    is_about_cost = quote.usd is None and outcome.fault in (None, Fault.PROVIDER)
    message = quote.note if is_about_cost else outcome.message
    return Call(
        provider=exchange.route.provider,
        model=model,
        status=outcome.status,
        role=owner.role or (roles[0] if len(roles) == 1 else None),
        purpose=LOST if outcome.fault is Fault.EVAL else owner.purpose,
        tokens=outcome.usage.tokens if outcome.usage and outcome.usage_is_final else None,
        rates=quote.rates,
        cost_usd=quote.usd,
        latency_s=outcome.latency_s,
        first_token_s=outcome.first_token_s,
        replayed=outcome.replayed,
        message=ledger.run.redact(message)[:_LONGEST_MESSAGE],
        cost_bounds=quote.bounds,
        held_usd=0.0 if outcome.replayed else quote.held_usd,
        hit_token_limit=outcome.hit_token_limit,
        roles=roles,
        request=exchange.fingerprint.whole,
        endpoint=f"{request.scheme}://{request.host}{request.path}",
        sent_at=outcome.sent_at,
        not_replayed=exchange.not_replayed,
        prefixes=exchange.prefixes,
        miss_usd=quote.miss_usd,
        asked=exchange.asked,
        conversation=conversation_of(exchange),
        fields=fields_of(exchange),
        key=exchange.key or b"",
        part=exchange.swapped.part if exchange.swapped else Part.WHOLE,
    )


def _price(exchange: CallState, outcome: Outcome) -> Quote:
    """Return the call's cost, or bounds on it if its usage never came."""
    if not outcome.may_be_billed:
        return Quote(0.0)
    run, route = exchange.run, exchange.route
    if outcome.model:
        run.answered_by[route] = outcome.model
    # Without a reply, a deployment's name is priced as the model that it last stood for.
    model = outcome.model or run.answered_by.get(route, "")
    if outcome.usage and outcome.usage_is_final:
        return _quote(exchange, outcome, outcome.model, outcome.usage)
    entry = exchange.prices.tariff(route, model or route.model, run.price_hooks).entry
    quote = bounded(
        exchange.found,
        exchange.content,
        exchange.reply,
        outcome.usage,
        partial(_quote, exchange, outcome, model),
        entry.model.context_window if entry else None,
    )
    if quote.bounds is None:
        return quote
    why = outcome.message or "the provider reported none"
    if not outcome.message:
        fix = " Use a server that reports usage, or set its `prices` to 0 and use trial.add_cost."
    elif sets_no_output_limit(exchange.request.body):
        fix = " A limit on output tokens in the request would narrow its bounds."
    else:
        fix = ""
    return quote._replace(note=f"the usage of a call to {route.model!r} is unknown: {why}.{fix}")


def _quote(exchange: CallState, outcome: Outcome, model: str, usage: Usage) -> Quote:
    # Use today's price list, at the time of day when the call was made, because some providers
    # charge less at night.
    minute = real_time.timestamp() // _DAY_S * _DAY_S + outcome.sent_at % _DAY_S // 60 * 60
    when = datetime.fromtimestamp(minute, UTC)
    return exchange.prices.quote(exchange.route, model, usage, when, exchange.run.price_hooks)


def _against_the_trials_limit(exchange: CallState, outcome: Outcome, quote: Quote) -> float:
    """Return the USD that the call counts towards its trial's limit.

    An answer with no usage is estimated from the request's size and the number of events. The upper
    bound is not used, because a trial must not score 0 for what it may never have spent.
    """
    if quote.bounds is None or outcome.usage or outcome.fault or not exchange.reply:
        return quote.known_usd
    likely = counts(len(exchange.content) // _USUAL_BYTES_PER_TOKEN, exchange.reply.events)
    return _quote(exchange, outcome, outcome.model, Usage(likely)).known_usd


def _stop_if_need_be(exchange: CallState, outcome: Outcome, call: Call) -> None:
    """Stop the run if the account has no funds, or if a candidate has no price under a budget."""
    ledger, run = exchange.ledger, exchange.run
    if outcome.fault is Fault.FUNDS:
        why = f"the account at {call.provider} can pay for no more ({call.message})"
        ledger.stop_the_run(OutOfFunds(why))
    # A budget counts a model with no price as the dearest there is. That will do for an occasional
    # call, but a candidate would soon use the budget up.
    is_candidate = call.roles or not (ledger.scope.roles or ledger.scope.swaps)
    has_no_price = call.cost_usd is None and call.cost_bounds is None and exchange.reply
    if has_no_price and is_candidate and run.budget.limit_usd is not None:
        ledger.stop_the_run(BudgetSpent(f"the budget cannot be held: {call.message}"))


def _roles(exchange: CallState, reported: str) -> tuple[str, ...]:
    """Return the roles whose candidate the call's model could be."""
    scope, owner, model = exchange.ledger.scope, exchange.owner, exchange.route.model
    if exchange.swapped and exchange.swapped.role:
        return (exchange.swapped.role,)
    if not owner.is_agent or not scope.roles:
        return ()
    roles = _naming(tuple(scope.roles.items()), model, reported)
    if not roles and exchange.format not in EMBEDDINGS:
        roles = tuple(role for role, name in scope.roles.items() if name is None)
    return (owner.role,) if owner.role in roles else roles


@lru_cache(maxsize=4096)
def _naming(
    combo: tuple[tuple[str, str | None], ...], model: str, reported: str
) -> tuple[str, ...]:
    """Return the roles that name the model that was asked for, or else the one that answered."""
    named = {role: name for role, name in combo if name is not None}
    spellings = model, reported, undated(reported or model)
    return next(filter(None, (naming(each, named) for each in spellings)), ())


def _keep_answer(exchange: CallState, call: Call) -> None:
    if reply := exchange.reply or exchange.recording:
        place = exchange.fingerprint.whole, exchange.occurrence
        answer = Answer(call, exchange.content, reply.headers, reply.body, *place)
        with exchange.ledger.lock:
            exchange.ledger.answers.append(answer)


def _why_unanswered(outcome: Outcome, call: Call) -> str:
    """Return why a judge's call was blank or rejected, or "" if it was neither."""
    if call.status is CallStatus.OK and outcome.is_blank and outcome.usage:
        why = "the token limit cut it" if call.hit_token_limit else "it may have been filtered"
        return f"an empty reply: {why}"
    return call.message if call.status is CallStatus.REJECTED else ""


def _cannot_do_the_task(exchange: CallState) -> bool:
    """Return whether a swapped-in model rejected the call for lack of a feature that it needs.

    Such a candidate is dropped as an unknown model is, because its zeros would not be a score.
    """
    asked, reply = exchange.asked, exchange.reply
    if not (exchange.swapped and asked and reply) or asked.model == exchange.found.model:
        return False
    error = parse(reply.body) or reply.body.decode(errors="replace")
    return lacks_what_the_task_needs(error, exchange.request.body)


def _track_recovery(exchange: CallState, outcome: Outcome, call: Call) -> None:
    """Note a failed call as a setback, or clear the setbacks that this call has recovered from.

    The agent has recovered from a setback once a later call gets the same prompt answered.
    """
    ledger, fault = exchange.ledger, outcome.fault
    if ledger is ledger.nobody or not (fault or exchange.retries):
        return
    message = ledger.run.redact(outcome.message)[:_LONGEST_MESSAGE]
    is_stale = call.status in (CallStatus.REJECTED, CallStatus.REFUSED) and (
        ledger.replays.forget_if_stale(exchange.content, outcome.message)
    )
    if is_stale:
        fault, message = Fault.PROVIDER, f"a replayed reply has expired: {message}"
    elif fault is Fault.REQUEST and _cannot_do_the_task(exchange):
        fault = Fault.MODEL
    with ledger.lock:
        if fault and fault is not Fault.REQUEST:
            refusal = (
                Refusal(call.model, call.roles, message, fault) if fault in _REFUSALS else None
            )
            prompt, of_judge = exchange.fingerprint.prompt, call.purpose == JUDGE
            ledger.setbacks.append(Setback(prompt, call.model, fault, message, refusal, of_judge))
        elif not fault and (exchange.reply or outcome.replayed):
            retried = set(map(id, exchange.retries))
            ledger.setbacks = [each for each in ledger.setbacks if id(each) not in retried]
