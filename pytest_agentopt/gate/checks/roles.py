"""Finds what a change did to each role's model and prompt, and the cost that those alone add.

A longer prompt or a dearer model is not luck, so that part of a rise gets no allowance for noise
and no test of significance. It is measured within the run, by pricing the run's own tokens as the
baseline's models and prompts would have had them.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from pytest_agentopt.core.calls import Rates
from pytest_agentopt.core.text import listed, usd
from pytest_agentopt.gate.pairing import Pairing
from pytest_agentopt.gate.prices import usd_at
from pytest_agentopt.gate.role_records import (
    RoleCalls,
    calls_by_role,
    changed_messages,
    cost_shares,
    fixed_chars,
    models_of,
)
from pytest_agentopt.gate.verdict import Change, NewPrompt
from pytest_agentopt.runtime.lockfile import NO_ROLE

# These thresholds are all set by hand. Fewer datapoints than this may share a change in length, or
# a text, by chance.
_FEWEST_DATAPOINTS = 5
_NEARLY_ALL = 0.9  # The share of the datapoints that must show a change in length.
_CHARS_A_TOKEN = 4  # This is at the long end for English, so it does not overstate a rise.
_SHARED_BY_CHANCE = 40  # A prompt's fixed text may grow by this many characters by chance.
_WORTH_NAMING = 0.1  # A role is named if it has more than this share of a rise in cost.
_PLACES = {"system": "system prompt", "user": "prompt"}


class RoleChanges:
    """Compares each role's calls in a run with the baseline's record of that role."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing, self._baseline = pairing, pairing.baseline
        self._pairs = pairing.by_trial
        self._by_role = calls_by_role(pair.trial for pair in self._pairs)

    @cached_property
    def certain_rise(self) -> float:
        """Return the share that new models and longer prompts add to the cost, all else equal."""
        prices, added = self._baseline.prices, 0.0
        for role, own in self._by_role.items():
            rates, longer = self._old_rates(role), self._longer_by(role)
            for call in (x for each in own for x in each.calls if rates or longer):
                added += usd_at(prices, call) - usd_at(prices, call, rates, longer)
        total = sum(pair.after.cost_range.low for pair in self._pairs if pair.after.cost_range)
        return added / (total - added) if total > added else 0.0

    def sentences(self, cost: Change | None) -> Iterator[str]:
        """Yield a sentence for each change to a role, and for the source of a rise in `cost`."""
        called_before = {role for pair in self._pairs for role in pair.before.usage}
        for role in sorted(called_before - self._by_role.keys() - {NO_ROLE}):
            if any(x.role is None for pair in self._pairs for x in pair.trial.agent_calls):
                yield f"No call has the role {role} now. If its prompt changed, update `swap`."
        for role, own in self._by_role.items():
            if old := self._replaced_model(role):
                yield f"The model of {role} changed from {old} to {listed(models_of(own))}."
            longer = self._longer_by(role)
            by = f", by {longer:+,} tokens a call" if longer else ""
            if self._baseline.role_records and role not in self._baseline.role_records:
                yield f"The baseline did not have {role}."
            elif places := [_PLACES[each] for each in self._changed_messages(role)]:
                yield f"The {' and the '.join(places)} of {role} changed{by}."
            elif longer:
                yield f"The request of {role} changed{by}."
        if cost and cost.regressed:
            yield from self._extra_dollars(cost)

    def new_prompts(self) -> Iterator[NewPrompt]:
        for role, (first, *_) in self._by_role.items():
            for message in self._changed_messages(role):
                yield NewPrompt(role, _PLACES[message], first.text(message), first.trial.rerun_id)

    def _extra_dollars(self, cost: Change) -> Iterator[str]:
        """Yield a sentence that names the roles behind a rise in cost, if there are several."""
        records, now = self._baseline.role_records, cost_shares(self._by_role)
        before, after = cost.before or 0.0, cost.after or 0.0
        extras = {
            role: share * after - (records[role].cost_share * before if role in records else 0.0)
            for role, share in now.items()
        }
        if records and len(extras) > 1 and after > before:
            named = [x for x in extras if extras[x] > _WORTH_NAMING * (after - before)]
            parts = [f"{x} ({usd(extras[x])})" for x in sorted(named, key=lambda x: -extras[x])]
            yield f"The extra cost of a trial comes from {listed(parts)}."

    def _changed_messages(self, role: str) -> list[str]:
        """Return which of the role's "system" and "user" messages have changed.

        For a new role, or one whose fixed text has only grown, this is its system prompt if it has
        one, and otherwise its user message.
        """
        record, own = self._baseline.role_records.get(role), self._unedited(role)
        if not (self._baseline.role_records and own and own[0].calls[0].conversation):
            return []
        changed = changed_messages(record, own) if record else []
        if record and (changed or self._chars_added(role) <= 0):
            return changed
        return ["system" if own[0].text("system") else "user"]

    def _replaced_model(self, role: str) -> str:
        """Return the role's one model in the baseline, if no call of the role has it now."""
        baseline, now = self._baseline, models_of(self._by_role[role])
        if record := baseline.role_records.get(role):
            old = record.models
        elif baseline.role_records or set(now) & set(baseline.prices):
            old = ()
        else:
            # A stored baseline without `role_records` names its models, but not their roles.
            called = {model for own in self._by_role.values() for model in models_of(own)}
            old = tuple(set(baseline.prices) - called or baseline.prices)
        return old[0] if len(old) == 1 and old[0] not in now else ""

    def _old_rates(self, role: str) -> Rates | None:
        """Return the baseline's price of the model that the role no longer calls, if any."""
        return next(iter(self._baseline.prices.get(self._replaced_model(role), ())), None)

    def _longer_by(self, role: str) -> int:
        """Return the input tokens that the role's first call has gained on nearly every datapoint.

        A gain is the 10th percentile of the changes, and a loss, which is negative, is the 90th.
        The call may quote an earlier reply, whose length is luck and can hide a gain. So the growth
        of its fixed text counts too, up to the 90th percentile.
        """
        changes = list(self._first_input_changes(role))
        if len(changes) < _FEWEST_DATAPOINTS:
            return 0
        least, most = np.quantile(changes, [1 - _NEARLY_ALL, _NEARLY_ALL])
        by_text = min(self._chars_added(role) / _CHARS_A_TOKEN, most)
        return int(most if most < 0 else max(least, by_text, 0))

    def _chars_added(self, role: str) -> int:
        """Return the growth of the text that all of the role's prompts share, or 0 if unclear."""
        record, own = self._baseline.role_records.get(role), self._unedited(role)
        datapoints = {each.trial.datapoint for each in own}
        if not (record and record.prompt) or len(datapoints) < _FEWEST_DATAPOINTS:
            return 0
        added = fixed_chars(own) - record.fixed_chars
        return added if added > _SHARED_BY_CHANCE else 0

    def _first_input_changes(self, role: str) -> Iterator[int]:
        """Yield the change in the first call's input tokens, once for each known datapoint."""
        record = self._baseline.role_records.get(role)
        known = dict(record.first_inputs) if record else {}
        for pair in self._pairs:
            # A row has each role's total, which is that of the first call if it made only one.
            usage = pair.before.usage
            only = next(iter(usage.values())) if len(usage) == len(self._by_role) == 1 else None
            if (own := usage.get(role, only)) and own.calls == 1 and own.input_tokens is not None:
                known.setdefault(pair.trial.datapoint, own.input_tokens)
        for each in self._unedited(role):
            if each.trial.datapoint in known and (tokens := each.calls[0].tokens):
                yield tokens.input - known.pop(each.trial.datapoint)

    def _unedited(self, role: str) -> Sequence[RoleCalls]:
        """Return the role's calls on the datapoints that are the same as in the baseline."""
        return [x for x in self._by_role[role] if x.trial.datapoint not in self._pairing.edited]
