"""Compares the models that trials called with the candidates that they were given.

A candidate need not be a model's name: it may be an alias, a deployment or a client. So a missing
name proves nothing alone. Another candidate's model in its place does, and so does an agent that
behaves the same whichever candidate it gets.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_agentopt.core.calls import Call, calls_seen
from pytest_agentopt.core.problem import Combo, Problem
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.wire.model_names import naming, spell_one_model, words_in, words_of_model

_FIX = "Build the agent in each trial, with the model that its combo gives."


class _TrialCalls(NamedTuple):
    """A trial's calls, sorted by the roles that they can be put down to."""

    trial: Trial
    calls: list[Call]
    sure: frozenset[str]  # It certainly called the models of these roles.
    shared: frozenset[str]  # It called the models of these roles, but perhaps for another role.
    strays: frozenset[str]  # It called these models, which belong to no role.


def why_not_called(
    problem: Problem,
    trials: Iterable[Trial],
    *,
    usual_models: Collection[str] = (),
    usual_roles: Container[str] = (),
) -> str:
    """Return why the trials say nothing of some candidate, or "" if there is no such sign.

    `usual_models` and `usual_roles` are those that a baseline's trials called.
    """
    trials = list(trials)
    if why := _why_unmatched(problem, trials):
        return why
    seen = list(_seen(problem, trials, usual_models))
    others = {*problem.space.params, *problem.swaps}
    roles = [role for role in problem.space.roles if seen and role not in others]
    return next(
        filter(None, (_RoleEvidence(problem, role, seen).why(usual_roles) for role in roles)), ""
    )


def _why_unmatched(problem: Problem, trials: Sequence[Trial]) -> str:
    """Return a message if no call matched some swapped role, or ""."""
    calls = [call for trial in trials for call in trial.agent_calls] if problem.swaps else []
    called = {role for call in calls for role in call.roles}
    for role, swap in problem.swaps.items():
        if role not in called and any(trial.is_evidence for trial in trials):
            in_a_child = _mostly_start_children(trials)
            fix = "set children=True on the marker, " * in_a_child + "correct its entry in swap"
            return (
                f"No call matched {role}: {json.dumps(swap.match, ensure_ascii=False)}. Either "
                f"{fix}, or add datapoints that need it. "
                + calls_seen(call.asked for call in calls if call.asked)
            )
    return ""


def _mostly_start_children(trials: Sequence[Trial]) -> bool:
    """Return whether most trials start a process. One may be an SDK describing the machine."""
    return 2 * sum(trial.started_child for trial in trials) > len(trials)


def _seen(
    problem: Problem, trials: Iterable[Trial], usual: Collection[str]
) -> Iterator[_TrialCalls]:
    """Yield the calls of each trial that ran to its end and made any."""
    known: dict[tuple[Combo, str, tuple[str, ...]], tuple[str, ...]] = {}

    def roles_of(combo: Combo, call: Call) -> tuple[str, ...]:
        if (key := (combo, call.model, call.roles)) not in known:
            pairs = problem.space.by_role(combo).items()
            names = {pair[0]: name for pair in pairs if (name := problem.model_names.get(pair))}
            known[key] = tuple(x for x in call.roles if x in names or x in problem.swaps) or tuple(
                x for x, name in names.items() if x not in problem.swaps and _is(name, call.model)
            )
        return known[key]

    for trial in trials:
        calls = trial.agent_calls
        if calls and trial.ran_to_its_end:
            owners = [(call.model, roles_of(trial.combo, call)) for call in calls]
            yield _TrialCalls(
                trial,
                calls,
                frozenset(roles[0] for _, roles in owners if len(roles) == 1),
                frozenset(role for _, roles in owners for role in roles),
                frozenset(model for model, roles in owners if not roles and model not in usual),
            )


class _RoleEvidence:
    """What the trials show about whether the agent uses one role's candidate."""

    def __init__(self, problem: Problem, role: str, seen: Sequence[_TrialCalls]) -> None:
        self._role = role
        self._at = problem.space.roles.index(role)
        self._seen = seen
        self._priced = problem.list_prices
        labels = problem.space.candidates[role]
        self._names = {x: name for x in labels if (name := problem.model_names.get((role, x)))}
        with_it = [each for each in seen if role in each.sure]
        # These candidates were certainly called.
        self._called = {self._label(each) for each in with_it}
        # These models are called beside the role's own, so they do not stand in for it.
        self._helpers = frozenset().union(*(each.strays for each in with_it))
        self._without = [each for each in seen if role not in each.shared]

    def why(self, usual_roles: Container[str]) -> str:
        """Return why the role's candidates seem not to be used, or ""."""
        may_be_unseen = self._may_be_called_unseen()
        if not self._without or (may_be_unseen and self._makes_a_difference(by_model=False)):
            return ""
        if why := self._replaced_by_a_rival():
            return why
        if len(self._called) > 1 or may_be_unseen:
            return ""
        if len({self._label(each) for each in self._seen}) == 1:
            return self._replaced_by_a_stranger(usual_roles)
        return self._ignored()

    def _may_be_called_unseen(self) -> bool:
        """Return whether the role's model may be called in a way that is not metered."""
        trials = [each.trial for each in self._without]
        if any(trial.added_usd is not None or trial.unseen for trial in trials):
            return True
        return _mostly_start_children(trials)

    def _replaced_by_a_rival(self) -> str:
        """Return a message if the agent was given one candidate and called another, or ""."""
        # This maps (the candidate given, the one called) to the datapoints on which that happened.
        stand_ins: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for each in self._without:
            rivals = [self._candidate_for(model) for model in each.strays - self._helpers]
            for rival in rivals if all(rivals) and self._label(each) in self._priced else ():
                stand_ins[self._label(each), rival].add(each.trial.datapoint)
        for (label, rival), datapoints in stand_ins.items():
            # An agent may send easy datapoints to a fixed model, which is also a candidate.
            varied_on = {
                each.trial.datapoint
                for each in self._seen
                if self._role in each.sure and self._label(each) != rival
            }
            never = label not in self._called and (not varied_on or varied_on & datapoints)
            if never or (rival, label) in stand_ins:
                return f"Given {self._role}={label}, the agent called {self._names[rival]}. {_FIX}"
        return ""

    def _replaced_by_a_stranger(self, usual_roles: Container[str]) -> str:
        """Return a message if another model always ran in place of the only one tried, or ""."""
        label = self._label(self._seen[0])
        is_a_model = label in self._priced and label in self._names
        if not is_a_model or len(self._without) < len(self._seen):
            return ""
        if self._role not in usual_roles and any(each.shared for each in self._seen):
            return ""  # The agent takes its combo, and had no need of this role.
        words = words_of_model(self._names[label])
        strays = {c.model: c for each in self._seen for c in each.calls if c.model in each.strays}
        if not strays or any(words <= words_in(c.model) or not c.rates for c in strays.values()):
            return ""  # It may be a deployment of that model.
        return f"Given {self._role}={label}, the agent called {_listed(strays)} instead. {_FIX}"

    def _ignored(self) -> str:
        """Return a message if the agent does the same whichever candidate it gets, or ""."""
        strays = {model for each in self._without for model in each.strays}
        if self._called and not self._called & set(map(self._candidate_for, strays)):
            return ""
        are_models = all(self._label(each) in self._priced for each in self._seen)
        differs = self._makes_a_difference(by_model=are_models)
        if differs or (differs is None and (len(strays) > 1 or self._called or not are_models)):
            return ""
        if not strays:
            return (
                f"No trial called a candidate for {self._role}, so nothing tells them apart. Use "
                "it in the agent, add datapoints that need it, or give it one candidate."
            )
        return f"Whatever the {self._role}, the agent called {_listed(strays)}. {_FIX}"

    def _makes_a_difference(self, *, by_model: bool) -> bool | None:
        """Return whether combos that differ in this role alone behave differently.

        The result is None if there are no two such combos. With `by_model`, only the models that
        they call are compared.
        """
        alike: defaultdict[Hashable, defaultdict[str, set[Hashable]]]
        alike = defaultdict(lambda: defaultdict(set))
        for each in self._seen:
            trial, label = each.trial, self._label(each)
            others = trial.combo[: self._at] + trial.combo[self._at + 1 :]
            if by_model:
                alike[others][label] |= {(call.endpoint, call.model) for call in each.calls}
            else:  # A prompt or a parser changes a request, or only the result.
                behaviour = alike[others, trial.datapoint, trial.repeat][label]
                behaviour.add((trial.score, trial.added_usd))
                behaviour.update((call.model, call.request) for call in each.calls)
        rows = [list(by_label.values()) for by_label in alike.values() if len(by_label) > 1]
        return any(each != row[0] for row in rows for each in row) if rows else None

    def _label(self, seen: _TrialCalls) -> str:
        return seen.trial.combo[self._at]

    def _candidate_for(self, model: str) -> str:
        return next((label for label, name in self._names.items() if _is(name, model)), "")


def _is(name: str, model: str) -> bool:
    """Return whether a candidate's `name` stands for the `model` that a call named."""
    return bool(naming(model, {name: name})) or spell_one_model(name, model)


def _listed(models: Iterable[str]) -> str:
    return ", ".join(sorted(models)[:5])
