"""Withdraws a challenger, or undoes the last switch. It runs no trials, so it is instant."""

from dataclasses import replace
from pathlib import Path

from pytest_agentopt.core.text import described, listed
from pytest_agentopt.gate.lockfile import LockEntry, read_lock, update_lock
from pytest_agentopt.gate.locking.challenger import without_challenger
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.served_task import labels

_NOTHING = {
    "challenger": "no challenger to withdraw",
    "switch": "no switch to undo",
    None: "no challenger to withdraw, and no switch to undo",
}


def roll_back(path: Path, name: str | None, step: str | None) -> list[str]:
    """Roll back one eval with the rest of its group, and return what was done.

    `step` is "challenger" or "switch". By default it is the first of these that there is.
    """
    evals = read_lock(path).evals
    if name is not None and name not in evals:
        raise AgentoptError(f"{path}: {unknown_name('eval', name, evals)}")
    if name is not None:
        group = evals[name].group
        evals = {x: each for x, each in evals.items() if x == name or each.group == group != ""}
    due = {
        "challenger": [x for x, entry in evals.items() if entry.challenger is not None],
        "switch": [x for x, entry in evals.items() if entry.expected.previous is not None],
    }
    taken = step or ("challenger" if due["challenger"] else "switch")
    if not (names := due[taken]):
        raise AgentoptError(f"{path} has {_NOTHING[step]}{f' for {name}' if name else ''}.")
    if len({evals[each].group or (each,) for each in names}) > 1:
        raise AgentoptError(f"say which eval to roll back, with --eval: {listed(names, 12)}")
    undo = without_challenger if taken == "challenger" else _before_the_switch
    entries = {each: undo(evals[each]) for each in names}
    update_lock(path, entries)
    said = []
    for each, entry in entries.items():
        was = evals[each]
        gone = was.challenger or {} if taken == "challenger" else was.combo
        what = f"the {was.policy.kind}" if was.policy and not entry.policy else described(gone)
        said.append(f"{each}: withdrew {what}. Every task gets {described(entry.combo)}.")
    said.append(f"Ship {path.name}. Running services pick it up with no restart.")
    rebase = "The gate needs a baseline of that combo. Run: pytest --agentopt-rebase"
    return [*said, rebase] if taken == "switch" else said


def _before_the_switch(entry: LockEntry) -> LockEntry:
    """Return the entry that serves the previous combo, with no policy and no challenger."""
    previous = entry.expected.previous or {}
    combo = labels(previous)
    values = {(role, str(x)): x for role, x in previous.items() if not isinstance(x, str)}
    before = replace(
        without_challenger(entry),
        combo=combo,
        policy=None,
        values={**entry.values, **values},
        expected=replace(entry.expected, previous=None, accepted=None),
    )
    for role, swap in ({} if before.is_as_it_stands else entry.swaps).items():
        if combo.get(role) not in swap.candidates:
            raise AgentoptError(
                f"cannot return to {described(combo)}, as the candidates of {role!r} have changed "
                "since. Restore the lockfile from version control."
            )
    # What was just withdrawn must not come back in an outage.
    kept = () if before.is_as_it_stands else entry.fallbacks
    fallbacks = tuple(each for each in kept if each not in (combo, entry.combo))
    failover_only = tuple(each for each in entry.failover_only if each in fallbacks)
    return replace(before, fallbacks=fallbacks, failover_only=failover_only)
