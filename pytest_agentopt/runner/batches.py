"""Orders a search's evals, so that a group runs together and a prior is measured before its use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_agentopt.commands.spec import EvalSpec
from pytest_agentopt.core.text import listed


def in_batches(
    specs: Sequence[EvalSpec], locked_groups: Mapping[str, str], is_narrowed: bool
) -> list[list[EvalSpec]]:
    """Return the evals in the order of running, with each group as one batch.

    `locked_groups` gives each eval's group in the lockfile. A run `is_narrowed` if its paths may
    have left some evals uncollected.
    """
    by_name = {spec.problem.name: spec for spec in specs}
    waiting = dict(by_name)

    def take(spec: EvalSpec) -> Iterator[list[EvalSpec]]:
        group = "" if spec.skipped else spec.problem.group
        batch = (
            [x for x in specs if x.problem.group == group and not x.skipped] if group else [spec]
        )
        for each in batch:
            del waiting[each.problem.name]
        for name in (name for each in batch for name in each.prior_evals):
            yield from take(waiting[name]) if name in waiting else ()
        lacks = _what_is_lacking(batch, locked_groups, is_narrowed) if group else ""
        yield [replace(each, group_lacks=lacks) for each in batch]

    return [batch for name in by_name if name in waiting for batch in take(waiting[name])]


def _what_is_lacking(
    batch: Sequence[EvalSpec], locked_groups: Mapping[str, str], is_narrowed: bool
) -> str:
    """Return why this batch is not the whole of its group, or "" if it is."""
    group, collected = batch[0].problem.group, batch[0].collected
    ran = {each.problem.name for each in batch}
    known = {**locked_groups, **collected}
    missing = [name for name in known if known[name] == group and name not in ran]
    if missing:
        gone = [name for name in missing if name not in collected]
        advice = f". If {listed(gone)} no longer exists, delete it from the lockfile" * bool(gone)
        return f"the group {group} was searched without {listed(missing)}{advice}"
    if partial := [each.problem.name for each in batch if each.why_not_locked]:
        return f"only a part of {listed(partial)}, of the group {group}, was searched"
    if len(batch) == 1 and is_narrowed and locked_groups.get(batch[0].problem.name) != group:
        return (
            f"this is the only eval of the group {group} in the paths given. Search the whole "
            "group, or take group= off the marker"
        )
    return ""
