"""Runs a trial's swaps: it holds the task that rewrites calls, and says when one goes wrong."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NoReturn, Protocol

from pytest_agentopt.core.calls import calls_seen
from pytest_agentopt.core.trial import Checked
from pytest_agentopt.metering import candidate_checks
from pytest_agentopt.metering.run_state import RunState
from pytest_agentopt.metering.scope import Scope
from pytest_agentopt.metering.stops import CannotSwap, Stop
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.steps import Steps
from pytest_agentopt.runtime.swap.candidates import Model
from pytest_agentopt.runtime.swap.install import install
from pytest_agentopt.runtime.swap.matching import Asked, Written
from pytest_agentopt.runtime.swap.mends import Mends
from pytest_agentopt.runtime.swap.task import Task, keys_for
from pytest_agentopt.wire.credentials import PLACEHOLDER
from pytest_agentopt.wire.transports.base import Outgoing


class _SwapLedger(Protocol):
    """What swaps need of a `Ledger`, which this module cannot import without a circle."""

    run: RunState
    scope: Scope

    def halt(self, stop: Stop) -> NoReturn: ...
    def purpose(self, purpose: str) -> AbstractContextManager[None]: ...
    def forget_rejection(self, role: str) -> None: ...


class _TrialTask(Task):
    """A swap task that keeps its trial's ledger up to date."""

    ledger: _SwapLedger

    def forget_rejection(self, role: str, model: Model) -> None:
        """Drop the rejected call from the trial, because production will have the mend."""
        self.ledger.forget_rejection(role)


class TrialSwaps:
    """One trial's swaps. A *mend* is a change to a request that its candidate had rejected."""

    def __init__(self, ledger: _SwapLedger) -> None:
        install()
        self._ledger = ledger
        self._run, self._scope = run, scope = ledger.run, ledger.scope
        locked = {role: dict(by_model) for role, by_model in scope.mends.items()}
        mends = run.mends.setdefault(scope.name, locked)
        self.task = task = _TrialTask(scope.name, scope.swaps, run.formats, self._fail, mends=mends)
        task.ledger = ledger
        self.checked: list[Checked] = []
        self._unchecked = list(scope.checks)
        self._seen: list[Asked] = []
        by_user = any("user" in match for match, _ in scope.swaps.values())
        self._notes_user = by_user or scope.notes_what_is_asked

    def note(self, written: Written) -> Asked:
        """Note one of the agent's calls before it is matched, and return its description."""
        if not self._seen:  # Keys are read at the first call, because a fixture may set one.
            stand_in = PLACEHOLDER if self._run.cache.mode == "only" else ""
            try:
                self.task.keys = keys_for((x for _, x in self.task.roles.values()), stand_in)
            except AgentoptError as error:
                self._ledger.halt(CannotSwap(str(error)))
        self._run.credentials.learn(written.request)
        longest = self._scope.longest_prompt
        asked = written.asked(self._run.redact, longest, with_user=self._notes_user)
        self._seen.append(asked)
        return asked

    def check_candidates(self, request: Outgoing, written: Written) -> Steps[None]:
        """If this is the first call of a role that discovery asks about, try its candidates."""
        for check in [each for each in self._unchecked if written.fits(dict(each.match))]:
            self._unchecked.remove(check)
            with self._ledger.purpose(candidate_checks.PURPOSE):
                found = yield from candidate_checks.run(check, request, written)
            self.checked += (x._replace(problem=self._run.redact(x.problem)) for x in found)

    @property
    def mends(self) -> Mends:
        """Return the mends of this trial's candidates, by role and model."""
        found = {
            role: {x.address: own for x in plan.models if (own := self.task.mends_of(role, x))}
            for role, (_, plan) in self.task.roles.items()
        }
        return {role: by_model for role, by_model in found.items() if by_model}

    def role_that_fits(self, written: Written) -> str | None:
        return next((role for role, (x, _) in self.task.roles.items() if written.fits(x)), None)

    def _fail(self, problem: str) -> NoReturn:
        self._ledger.halt(CannotSwap(f"{problem} {calls_seen(self._seen)}"))


def new_mends_in_words(used: Mends, locked: Mends) -> Iterator[str]:
    """Yield a warning for each model whose mends differ from the lockfile's."""
    for role, by_model in used.items():
        for model, mends in by_model.items():
            if mends != locked.get(role, {}).get(model):
                yield (
                    f"{model} rejected the request of {role}, and took it with "
                    f"{', '.join(map(str, mends))}. A search or a rebase locks that mend."
                )
