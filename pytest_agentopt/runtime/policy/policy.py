"""Defines `Policy`, with which production chooses a combo for each query and logs the result."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from random import Random, SystemRandom
from typing import Any

from pytest_agentopt.runtime import task_log
from pytest_agentopt.runtime.applying import one_task, serving
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically
from pytest_agentopt.runtime.locked import from_lock
from pytest_agentopt.runtime.lockfile import LockedChoice
from pytest_agentopt.runtime.policy.plan import Plan, from_document, to_document
from pytest_agentopt.runtime.policy.policy_file import read_document, read_policy
from pytest_agentopt.runtime.policy.serving import CascadeRun
from pytest_agentopt.runtime.served_task import TaskLine, without_keys
from pytest_agentopt.runtime.steps import Steps, take, take_async

_MOST_EXPLORATION = 0.5
# A reference holds its file's digest, so a changed policy is never served from this cache.
_read_once = lru_cache(maxsize=32)(read_policy)


@dataclass(frozen=True)
class Routing:
    """A policy's decision for one query."""

    id: str  # This names the decision to `record` and `correct`.
    combo: dict[str, Any]
    explored: bool = False  # Whether it departed from the policy at random, to gather data.
    reply: Any = None  # What the agent returned. Only `run` sets this.


@dataclass(frozen=True)
class Policy:
    """A router, a cascade or one fixed combo. Threads and tasks may share it."""

    _plan: Plan = field(repr=False)
    name: str = ""
    why: str = ""  # From `fit_router`: what it expects to save, or why it does not route.
    _log: Path | None = field(default=None, repr=False)
    _explore: float = field(default=0.0, repr=False)
    _random: Random = field(default_factory=Random, repr=False, compare=False)
    _entry: LockedChoice | None = field(default=None, repr=False, compare=False)

    @property
    def kind(self) -> str:
        """Return "router", "cascade" or "fixed"."""
        return self._plan.kind

    def choose(self, text: str) -> dict[str, Any]:
        """Return the combo for this query, as a mapping of role to label."""
        return self.decide(text).combo

    def decide(self, text: str) -> Routing:
        """Choose as `choose` does, and also return the id that an outcome or a correction needs."""
        _check_text(text)
        decision, details = self._decided(text, task_log.new_id())
        if self._log:
            line = {"eval": self.name, "combo": self._labels(decision.combo), **details}
            task_log.append(self._log, "decision", decision.id, line | {"text": without_keys(text)})
        return decision

    def _decided(self, text: str, task_id: str) -> tuple[Routing, dict[str, object]]:
        """Return the decision for a query, and what the log says of it."""
        plan = self._plan
        if plan.earlier:
            raise AgentoptError(
                "a cascade chooses as it sees the answers. Call `run(text, agent)` instead."
            )
        combos = plan.combos
        preferred = combos[plan.router.choose(text) if plan.router else 0]
        others = [combo for combo in combos if combo != preferred]
        explore = self._explore if others else 0.0
        explored = self._draw(explore)
        combo = self._random.choice(others) if explored else preferred
        chances = {each: explore / len(others) for each in others} | {preferred: 1 - explore}
        options = [{"combo": plan.by_role(each), "probability": chances[each]} for each in combos]
        details = {"policy": plan.kind, "explored": explored, "probability": chances[combo]}
        return Routing(task_id, plan.typed(combo), explored), {**details, "options": options}

    def run(
        self,
        text: str,
        agent: Callable[[dict[str, Any]], Any],
        *,
        checks: Mapping[str, Callable[[Any], Any]] | None = None,
        answer: Callable[[Any], Any] | None = None,
    ) -> Routing:
        """Serve a query with `agent(combo)`, whatever the policy's kind.

        `checks` and `answer` get a reply, and give what the eval gave `trial.check` and
        `trial.answer`. Only a cascade calls them.
        """
        with one_task(self.name, self._log, None) as line:
            return take(self._serve(text, agent, checks, answer, line), "arun")

    async def arun(
        self,
        text: str,
        agent: Callable[[dict[str, Any]], Any],
        *,
        checks: Mapping[str, Callable[[Any], Any]] | None = None,
        answer: Callable[[Any], Any] | None = None,
    ) -> Routing:
        """Do the same as `run`, where any of the functions may be async."""
        with one_task(self.name, self._log, None) as line:
            return await take_async(self._serve(text, agent, checks, answer, line))

    def with_log(
        self, path: str | PathLike[str], *, explore: float = 0.0, seed: int | None = None
    ) -> "Policy":
        """Return a copy that logs its decisions to `path`, and explores with this probability."""
        if not 0 <= explore <= _MOST_EXPLORATION:
            raise AgentoptError(
                f"explore is a probability from 0 to {_MOST_EXPLORATION}, such as 0.02, "
                f"not {explore!r}."
            )
        log = Path(path).absolute()
        task_log.check_writable(log)
        # Forked workers would all repeat the draws of a seeded generator.
        random = SystemRandom() if seed is None else Random(seed)
        return replace(self, _log=log, _explore=explore, _random=random)

    def record(
        self, decision: Routing | str, score: float, *, combo: Mapping[str, Any] | None = None
    ) -> None:
        """Log how the served reply did, from 0 to 1. With `combo`, log how that one's reply did."""
        self._log_feedback("outcome", decision, score, combo)

    def correct(
        self,
        decision: Routing | str,
        score: float = 0.0,
        *,
        combo: Mapping[str, Any] | None = None,
    ) -> None:
        """Log a person's score, which overrides any outcome, and the combo that was needed."""
        self._log_feedback("correction", decision, score, combo)

    def save(self, path: str | PathLike[str]) -> None:
        write_atomically(Path(path), json.dumps(to_document(self._plan)) + "\n")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Policy":
        return cls(from_document(read_document(Path(path)), str(path)))

    def _serve(
        self,
        text: str,
        agent: Callable[[dict[str, Any]], Any],
        checks: Mapping[str, Callable[[Any], Any]] | None,
        answer: Callable[[Any], Any] | None,
        line: TaskLine,
    ) -> Steps[Routing]:
        line.is_optional, was_optional = True, line.is_optional  # A misuse is no task.
        _check_text(text)
        served_by = serving(self.name, self._entry, map(self._plan.typed, self._plan.combos))
        run = CascadeRun(self._plan, agent, checks or {}, answer, served_by)
        line.is_optional = was_optional
        if self._log:
            line.event, line.text = "decision", text
        if self.kind != "fixed":
            line.details.pop("canary", None)  # A canary compares two fixed combos.
        if not self._plan.earlier:
            decision, details = self._decided(text, line.id)
            if self._entry and line.has_the_challenger:
                decision = replace(decision, combo=self._entry.typed(line.combo))
            line.serve(self._labels(decision.combo))
            line.details |= details
            return replace(decision, reply=(yield from run.reply_of(dict(decision.combo))))
        explored = self._draw(self._explore)
        probability = self._explore if explored else 1 - self._explore
        line.details |= {"policy": self.kind, "explored": explored, "probability": probability}
        try:
            yield from run.through_every_stage() if explored else run.until_accepted()
        finally:
            line.serve(self._plan.by_role(run.tried[-1].combo))
        line.details["attempts"] = [
            {"combo": self._plan.by_role(each.combo), "checks": each.checks}
            | ({"answer": each.answer} if self._log else {})
            for each in run.tried
        ]
        served = run.tried[-1]
        return Routing(line.id, self._plan.typed(served.combo), explored, served.reply)

    def _draw(self, probability: float) -> bool:
        return probability > 0 and self._random.random() < probability

    def _log_feedback(
        self, event: str, decision: Routing | str, score: float, combo: Mapping[str, Any] | None
    ) -> None:
        if not self._log:
            raise AgentoptError(
                "this policy keeps no log. Use the one that `with_log(path)` gives."
            )
        if not isinstance(decision, Routing | str):
            raise AgentoptError("give the decision that `decide` or `run` returned, or its id.")
        details: dict[str, object] = {"score": task_log.checked_score(score)}
        if combo is not None:
            details["combo"] = self._labels(combo)
        decision_id = decision if isinstance(decision, str) else decision.id
        task_log.append(self._log, event, decision_id, details)

    def _labels(self, combo: Mapping[str, Any]) -> dict[str, str]:
        """Return each role's label, for a combo whose values have their own types."""
        roles = self._plan.roles
        if not isinstance(combo, Mapping) or set(combo) != set(roles):
            raise AgentoptError(f"a combo maps each of {', '.join(roles)} to a label: {combo!r}")
        labels = {(role, repr(value)): label for (role, label), value in self._plan.values.items()}
        return {role: labels.get((role, repr(combo[role])), str(combo[role])) for role in roles}


def _check_text(text: object) -> None:
    if not isinstance(text, str):
        raise AgentoptError(f"a policy takes the query's text, not a {type(text).__name__}.")


def load_policy(name: str, path: str | PathLike[str] | None = None) -> Policy:
    """Return the policy that is locked for the eval `name`. `path` is as for `locked`.

    Where none is locked, it always gives the fixed combo, so code that calls it keeps working
    when a later search finds that the policy no longer pays.
    """
    return from_lock(name, path, "load_policy", partial(_policy_of, name))


def _policy_of(name: str, entry: LockedChoice, lock_path: Path) -> Policy:
    if entry.policy:
        return Policy(_read_once(entry.policy, lock_path), name, _entry=entry)
    plan = Plan(tuple(entry.combo), tuple(entry.combo.values()), values=entry.values)
    return Policy(plan, name, _entry=entry)
