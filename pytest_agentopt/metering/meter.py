"""The meter: while it is on, every call to a model gets an owner, a price and a latency."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pytest_agentopt.core.calls import Bill, Call, Stop
from pytest_agentopt.metering import interception
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.cache.prompt_prefixes import Prompts
from pytest_agentopt.metering.cache.responses import Cache
from pytest_agentopt.metering.ledger import Ledger, Scope, TrialLimits
from pytest_agentopt.metering.patches.threads import OWNER, Owner, owned_by
from pytest_agentopt.metering.prefix_warming import Warming
from pytest_agentopt.metering.pricing.price_book import PriceBook, PriceHook, Route
from pytest_agentopt.metering.rate_limits import Backoff, InFlight
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.wire.credentials import Credentials, placeholder_keys
from pytest_agentopt.wire.formats.base import WireFormat
from pytest_agentopt.wire.formats.registry import BUILT_IN, EMBEDDINGS

if TYPE_CHECKING:
    from pytest_agentopt.metering.exchange.exchange import Exchange
    from pytest_agentopt.metering.gateway import Gateway

__all__ = ["Bill", "Budget", "InFlight", "Ledger", "Meter", "PriceBook", "Scope", "TrialLimits"]


class Meter:
    """Thread-safe. Without `store_dir`, replies are shared within the run and then forgotten."""

    def __init__(
        self,
        store_dir: Path | None,
        cache: str = "on",
        budget: Budget | None = None,
        max_in_flight: Mapping[str, int] | InFlight | None = None,
        formats: Iterable[WireFormat] = (),
        price_hooks: Iterable[PriceHook] = (),
        on_unowned: Callable[[Call], None] | None = None,
    ) -> None:
        self.cache = Cache(store_dir, cache)
        self.budget = Budget() if budget is None else budget
        if not isinstance(max_in_flight, InFlight):
            max_in_flight = InFlight(max_in_flight or {})
        self.in_flight = max_in_flight
        self.unused_limits = set(self.in_flight.limits)  # Names that no call has matched yet.
        self.formats = (*map(_checked, formats), *BUILT_IN, *EMBEDDINGS)
        self.price_hooks = tuple(price_hooks)
        self.prices = PriceBook()  # For calls with no owner: those of the latest trial.
        self.spent_usd = 0.0
        self.cannot_spend: Stop | None = None
        self.backoff = Backoff()
        self.credentials = Credentials()
        self.holders: set[Exchange] = set()  # The calls that have a place under `in_flight`.
        self.strict_hosts: set[str] = set()  # Those that reject being asked for a stream's usage.
        self.background: dict[str, Exchange] = {}  # By id: responses whose usage is still to come.
        self.answered_by: dict[Route, str] = {}  # The model that the latest reply named.
        self.explained: set[str] = set()  # Samples with a miss that has been looked into.
        self.prompts = Prompts()
        self.warming = Warming()
        self.loading = threading.RLock()
        self.loaded: set[tuple[PriceBook, str]] = set()  # Models whose prices have been looked up.
        self.nobody = Ledger(self, Scope())
        self.unowned_calls: list[Call] = []
        self._on_unowned = on_unowned
        self._ledgers: set[Ledger] = set()
        self._gateway: Gateway | None = None
        self._lock = threading.RLock()
        self._exits: list[ExitStack] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if not self._exits:
                stack.callback(self._shut_down)
            if self.cache.mode == "only":
                stack.enter_context(placeholder_keys())
            interception.attach(self)
            stack.callback(interception.detach, self)
            self._exits.append(stack.pop_all())
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.pop().close()

    def open(self, scope: Scope) -> Ledger:
        ledger = Ledger(self, scope)
        self.prices = scope.prices
        self._ledgers.add(ledger)
        if scope.children:
            self.gateway()
        return ledger

    @contextmanager
    def unowned(self) -> Iterator[None]:
        """For work that serves many trials, such as a wide-scoped fixture."""
        owner = OWNER.get()
        with owner.ledger.clock.paused() if owner else nullcontext(), owned_by(Owner(self.nobody)):
            yield

    def redact(self, text: str) -> str:
        """Removes every credential seen in a request or in the environment."""
        return self.credentials.redact(text)

    def gateway(self) -> Gateway:
        with self._lock:
            if self._gateway is None:
                from pytest_agentopt.metering.gateway import Gateway

                self._gateway = Gateway()
            return self._gateway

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

    def stop_spending(self, stop: Stop, ledger: Ledger) -> None:
        self.cannot_spend = self.cannot_spend or stop
        ledger.stop = ledger.stop or self.cannot_spend

    def report_unowned(self, call: Call) -> None:
        self.unowned_calls.append(call)
        self.nobody.calls.clear()
        if self._on_unowned:
            self._on_unowned(call)

    def warn_of_stray(self, model: str) -> None:
        for ledger in list(self._ledgers):
            if ledger.clock.is_timing:
                ledger.warn(
                    f"a call to {model!r} had no owner, so a trial's cost may be too low. It "
                    "probably came from a worker thread or task that outlives one trial."
                )

    def forget(self, ledger: Ledger) -> None:
        self._ledgers.discard(ledger)
        if self._gateway:
            self._gateway.revoke(ledger)

    def _shut_down(self) -> None:
        for ledger in (*self._ledgers, self.nobody):
            for exchange in list(ledger.open_calls):
                exchange.outlive_trial()
        if self._gateway:
            self._gateway.close()
            self._gateway = None
        self.cache.close()


def _checked(wire_format: object) -> WireFormat:
    if not isinstance(wire_format, WireFormat):
        raise AgentoptError(f"a wire format must be an instance of WireFormat, not {wire_format!r}")
    return wire_format
