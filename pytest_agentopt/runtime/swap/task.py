"""Tracks one task's swaps, and how far each of its roles has come."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Protocol

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.swap.candidates import Candidate, Escalate, Model
from pytest_agentopt.runtime.swap.failed_streams import ResponseFailedError
from pytest_agentopt.runtime.swap.matching import Match, Written
from pytest_agentopt.runtime.swap.mends import Mend
from pytest_agentopt.runtime.swap.step import Step
from pytest_agentopt.wire.formats.base import Json, WireFormat


class CallLog(Protocol):
    """Takes each call's entry for the task log. The entry is filled in as the reply arrives."""

    def call_began(self, call: dict[str, Any]) -> None: ...
    def call_ended(self, call: dict[str, Any]) -> None: ...


@dataclass(eq=False)
class Task:
    """One run of an agent with its swaps, such as a trial or a `with apply` block.

    Threads may share it.
    """

    name: str  # The name of its eval.
    roles: Mapping[str, tuple[Match, Candidate]]
    formats: Sequence[WireFormat]
    # This is told why a call cannot be swapped as it should be. If it returns, the call is still
    # sent.
    fail: Callable[[str], None]
    # These are the candidates' API keys, by the name of their environment variable.
    keys: Mapping[str, str] = field(default_factory=dict, repr=False)
    swaps_children: bool = False  # Whether the swaps reach into child processes.
    is_over: bool = False
    # These are kept by role and model, as `Mends` are. Tasks share them, so that each rejection is
    # met only once.
    mends: dict[str, dict[str, tuple[Mend, ...]]] = field(default_factory=dict)
    generator: FrameType | None = None  # The frame of the generator that its block is in, if any.
    # This is called with None as each call is answered, and with the error if its stream then
    # fails.
    on_stream: Callable[[ResponseFailedError | None], None] | None = None
    call_log: CallLog | None = None
    _calls: Counter[str] = field(default_factory=Counter)
    _escalated: set[str] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def role_of(self, written: Written) -> str | None:
        """Return the one role that a request matches, or None if it matches none or several."""
        roles = [role for role, (match, _) in self.roles.items() if written.fits(match)]
        if len(roles) > 1:
            self.fail(
                f"a call to {written.model} matches both {roles[0]!r} and {roles[1]!r} in swap. "
                "Add a key to one of them that tells their calls apart."
            )
        return roles[0] if len(roles) == 1 else None

    def mends_of(self, role: str, model: Model) -> tuple[Mend, ...]:
        return self.mends.get(role, {}).get(model.address, ())

    def forget_rejection(self, role: str, model: Model) -> None:
        """Note that the model's last call will be sent again with a mend. Trials override this."""

    def keep_mends(self, role: str, model: Model, mends: tuple[Mend, ...]) -> None:
        """Remember mends that have made the model answer."""
        known = self.mends_of(role, model)
        self.mends.setdefault(role, {})[model.address] = tuple(dict.fromkeys((*known, *mends)))

    def next_step(self, role: str, body: Json) -> Step:
        with self._lock:
            self._calls[role] += 1
            return Step(role, self._calls[role], body)

    def take_back(self, step: Step) -> None:
        """Uncount a call that failed. Otherwise an SDK's retries would bring on an escalation."""
        with self._lock:
            self._calls[step.role] -= 1

    def escalates(self, plan: Escalate, step: Step) -> bool:
        """Return whether this step goes to the second model. Once a role escalates, it stays so."""
        if step.role not in self._escalated and self._is_time(plan, step):
            self._escalated.add(step.role)
        return step.role in self._escalated

    def _is_time(self, plan: Escalate, step: Step) -> bool:
        if plan.after is None and plan.when is None:
            return step.is_in_trouble
        if plan.after is not None and step.number > plan.after:
            return True
        try:
            return bool(plan.when and plan.when(step))
        except Exception as error:  # An SDK would take it for a lost connection, and retry.
            self.fail(f"Escalate's when raised {error!r} at step {step.number} of {step.role}.")
            return True


def keys_for(candidates: Iterable[Candidate], stand_in: str = "") -> dict[str, str]:
    """Return the candidates' API keys by variable name. An unset one gets `stand_in`, or raises."""
    keys = {}
    for model in (model for each in candidates for model in each.models):
        if model.key_env:
            key = keys[model.key_env] = os.environ.get(model.key_env, "").strip() or stand_in
            if not (key and key.isascii() and key.isprintable()):
                problem = "holds more than a key" if key else "is not set"
                raise AgentoptError(f"{model.key_env} {problem}, and {model.name} needs its key.")
    return keys
