"""Serves one query with a cascade."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from math import isfinite
from typing import Any

from pytest_agentopt.runtime.combo import Combo
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.log import logger
from pytest_agentopt.runtime.policy.cascade import AskAnswer, RunCombo, comparable, walk
from pytest_agentopt.runtime.policy.plan import Plan
from pytest_agentopt.runtime.steps import Steps


@dataclass
class Tried:
    """One stage's reply to a query, with its comparable answer and its checks' values."""

    combo: Combo
    reply: Any = None
    answer: str | None = None
    checks: dict[str, float] = field(default_factory=dict)


@dataclass
class CascadeRun:
    """The state of serving one query. `served` gives the context that applies a combo's swaps."""

    plan: Plan
    agent: Callable[[dict[str, Any]], Any]
    checks: Mapping[str, Callable[[Any], Any]]
    answer: Callable[[Any], Any] | None
    served: Callable[[Mapping[str, Any]], AbstractContextManager[object]]
    tried: list[Tried] = field(default_factory=list)

    def __post_init__(self) -> None:
        for stage in self.plan.earlier:
            for tier in stage.tiers:
                if tier.check not in self.checks:
                    raise AgentoptError(
                        f"the cascade needs the check {tier.check!r}. Pass "
                        f"checks={{{tier.check!r}: function_of_the_reply}}, as the eval does."
                    )

    def reply_of(self, combo: dict[str, Any]) -> Steps[Any]:
        with self.served(combo):
            return (yield partial(self.agent, combo))

    def until_accepted(self) -> Steps[None]:
        """Run the stages in turn, until the cascade's rules accept a reply."""
        requests = walk(self.plan.stages)
        value: object = None
        while True:
            try:
                request = requests.send(value)
            except StopIteration:
                return
            if isinstance(request, RunCombo):
                value = yield from self._attempt(request.combo)
            elif isinstance(request, AskAnswer):
                value = yield from self._answer()
            else:
                value = yield from self._check(request.name)

    def through_every_stage(self) -> Steps[None]:
        """Run every stage and check. A cascade explores in this way, to see what it would miss."""
        compares = self.answer or any(stage.agreement for stage in self.plan.earlier)
        for stage in self.plan.stages:
            if not (yield from self._attempt(stage.combo)):
                continue
            if compares or isinstance(self.tried[-1].reply, str):
                yield from self._answer()
            for name in self.checks if stage.combo != self.plan.fixed else ():
                yield from self._check(name)

    def _attempt(self, combo: Combo) -> Steps[bool]:
        """Run a combo, and return whether it replied. Only the fixed combo's error is raised."""
        tried = Tried(combo)
        self.tried.append(tried)
        try:
            tried.reply = yield from self.reply_of(self.plan.typed(combo))
        except Exception:
            if combo == self.plan.fixed:
                raise
            logger.warning("%s failed: escalating", self.plan.by_role(combo), exc_info=True)
            return False
        return True

    def _answer(self) -> Steps[str | None]:
        tried = self.tried[-1]
        if self.answer is None and not isinstance(tried.reply, str | int | float | None):
            raise AgentoptError(
                f"the cascade compares answers, and the agent gave a {type(tried.reply).__name__}. "
                "Pass answer=function_of_the_reply, which gives what `trial.answer` gets."
            )
        try:
            answer = (yield partial(self.answer, tried.reply)) if self.answer else tried.reply
        except Exception:
            logger.warning("no answer could be read from a reply: escalating", exc_info=True)
            answer = None
        tried.answer = comparable(answer)
        return tried.answer

    def _check(self, name: str) -> Steps[float | None]:
        tried = self.tried[-1]
        try:
            value = float((yield partial(self.checks[name], tried.reply)))
        except Exception:
            logger.warning("the check %r failed: escalating", name, exc_info=True)
            return None
        if not isfinite(value):
            return None
        tried.checks[name] = value
        return value
