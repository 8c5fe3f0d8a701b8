"""Defines the meter. While it is on, every call to a model gets an owner, a price and a latency."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pytest_agentopt.core.calls import Call
from pytest_agentopt.metering import interception
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.cache.responses import Cache
from pytest_agentopt.metering.ledger import Ledger
from pytest_agentopt.metering.pricing.price_book import PriceHook
from pytest_agentopt.metering.rate_limits import InFlight
from pytest_agentopt.metering.run_state import RunState
from pytest_agentopt.metering.scope import Scope
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.swap.matching import Written
from pytest_agentopt.wire.credentials import placeholder_keys
from pytest_agentopt.wire.formats.base import WireFormat
from pytest_agentopt.wire.formats.registry import BUILT_IN, EMBEDDINGS

if TYPE_CHECKING:
    from pytest_agentopt.wire.gateway import Gateway


class Meter(RunState):
    """Meters the process's model calls inside a `with` block. It is thread-safe.

    Without `store_dir`, replies are shared within the run and then forgotten.
    """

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
        if not isinstance(max_in_flight, InFlight):
            max_in_flight = InFlight(max_in_flight or {})
        responses, budget = Cache(store_dir, cache), budget or Budget()
        formats = (*map(_checked, formats), *BUILT_IN, *EMBEDDINGS)
        super().__init__(responses, budget, max_in_flight, formats, (*price_hooks,), on_unowned)
        self.nobody = Ledger(self, Scope())  # This ledger takes the calls that no trial owns.
        self._ledgers: set[Ledger] = set()
        self._gateway: Gateway | None = None
        self._exits: list[ExitStack] = []  # There is one for each nested `with` block.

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
        """Return a new ledger for one trial. The caller must close it."""
        ledger = Ledger(self, scope, self.nobody, self._forget, interception.watch_while_running)
        if scope.children:
            ledger.redirect = self._started_gateway().redirect
        self.prices = scope.prices
        self._ledgers.add(ledger)
        return ledger

    def note_stray(self, stray: Written) -> None:
        """Tell every running trial of a call with no owner, since it may belong to any of them."""
        for ledger in list(self._ledgers):
            if ledger.clock.is_timing:
                ledger.note_stray(stray)

    def _started_gateway(self) -> Gateway:
        from pytest_agentopt.wire.gateway import Gateway  # It imports httpx.

        with self._lock:
            self._gateway = self._gateway or Gateway()
            return self._gateway

    def _forget(self, ledger: Ledger) -> None:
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
        self.workers.close()
        self.cache.close()


def _checked(wire_format: object) -> WireFormat:
    if not isinstance(wire_format, WireFormat):
        raise AgentoptError(f"a wire format must be an instance of WireFormat, not {wire_format!r}")
    return wire_format
