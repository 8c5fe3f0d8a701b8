"""Makes an eval's datapoints from its dataset and its parametrized cases."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_agentopt.core.datasets.load import field_of, load_dataset
from pytest_agentopt.core.fingerprint import as_text, fingerprint, ids_from_content
from pytest_agentopt.core.problem import Datapoint
from pytest_agentopt.rounds.ordering import opening_of
from pytest_agentopt.runner.collect.marker import Marker
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

_PROMPT_FIELDS = ("prompt", "question", "query", "input", "text")
_PLUMBING = ("combo", "anyio_backend", "_asyncio_loop_factory")
_LONGEST_CASE_ID = 60
_ONLY_CASE = "case"
_TRUTH = dict.fromkeys(["true", "yes", "y", "x", "1", "1.0"], True)
_TRUTH |= dict.fromkeys(["false", "no", "n", "", "0", "0.0", "nan"], False)


class Case(NamedTuple):
    """A case ties a datapoint to the collected item and the arguments that run it."""

    datapoint: Datapoint
    collected: pytest.Function
    params: Mapping[str, object]  # Its anchor sets these on top of the collected item's.
    values: Mapping[str, object]  # These are the eval's arguments, by name.


class _Found(NamedTuple):
    """This is a case whose category and prompt are not known yet."""

    id: str
    fingerprint: str
    values: Mapping[str, object]
    collected: pytest.Function
    params: Mapping[str, object]


def make_cases(marker: Marker, collected: Sequence[pytest.Function]) -> list[Case]:
    """Return a case for each pair of a dataset's row and one of pytest's parametrized items."""
    found = list(_find(marker, collected, collected[0].path.parent))
    if marker.dataset is None:  # Copies of a case all stay, as copies of a row do.
        ids = ids_from_content(each.id for each in found)
        found = [
            each._replace(id=id) if each.id == each.fingerprint else each
            for each, id in zip(found, ids, strict=True)
        ]
    for id, count in Counter(each.id for each in found).items():
        if count > 1:
            raise AgentoptError(f"{count} cases have the id {id!r}. Give each an id of its own.")
    categories = _column(found, "slice_by", marker.slice_by)
    usual = (name for name in _PROMPT_FIELDS if isinstance(_field(found[0], name), str))
    prompts = _column(found, "prompt", marker.prompt or next(usual, None))
    return [
        Case(
            Datapoint(each.id, each.fingerprint, category, prompt, opening_of(each.values)),
            each.collected,
            each.params,
            each.values,
        )
        for each, category, prompt in zip(found, categories, prompts, strict=True)
    ]


def must_pass_ids(marker: Marker, cases: Sequence[Case]) -> frozenset[str]:
    """Return the datapoints that `must_pass` names, by their ids or by a true-or-false field."""
    given = marker.gate.must_pass
    # A row stands for all the cases that it is run with.
    names = [(case.datapoint.id, as_text(_field(case, "id"))) for case in cases]
    known = dict.fromkeys(name for each in names for name in each if name)
    if isinstance(given, str) and given not in known:
        flags = _column(cases, "must_pass", given)
        if odd := [each for each in flags if (each or "").lower() not in _TRUTH]:
            raise AgentoptError(f"must_pass: {given} must be true or false, not {odd[0]!r:.40}")
        marked = (x for x, flag in zip(names, flags, strict=True) if _TRUTH[(flag or "").lower()])
        return frozenset(id for id, _ in marked)
    wanted = {given} if isinstance(given, str) else given
    for id in sorted(wanted - known.keys()):
        raise AgentoptError(f"must_pass: {unknown_name('datapoint', id, known)}")
    return frozenset(each[0] for each in names if not wanted.isdisjoint(each))


def _find(marker: Marker, collected: Sequence[pytest.Function], base: Path) -> Iterator[_Found]:
    rows = None if marker.dataset is None else load_dataset(marker.dataset, base)
    skipped = _PLUMBING if rows is None else (*_PLUMBING, "datapoint")
    for item in collected:
        values = {name: each for name, each in item.callspec.params.items() if name not in skipped}
        if any(type(each).__name__ == "NotSetType" for each in values.values()):
            raise AgentoptError("its parametrize list is empty, so it has no datapoints")
        content = fingerprint(values, item.config.rootpath)
        case_id = _case_id(item.callspec.id, values, content)
        if rows is None:
            yield _Found(case_id, content, values, item, {})
            continue
        for row in rows:
            yield _Found(
                row.id if len(collected) == 1 else f"{row.id}-{case_id}",
                fingerprint([row.fingerprint, content]) if values else row.fingerprint,
                {**values, "datapoint": row.value},
                item,
                {"datapoint": row.value},
            )


def _case_id(pytest_id: str, values: Mapping[str, object], content: str) -> str:
    """Return pytest's own id, unless that counts positions and would shift when a case is added."""
    positional = any(re.search(rf"(^|-){re.escape(name)}\d+(-|$)", pytest_id) for name in values)
    if not positional and len(pytest_id) <= _LONGEST_CASE_ID:
        return pytest_id or _ONLY_CASE
    own_ids = [as_text(field_of(value, "id")) for value in values.values()]
    return (own_ids[0] or content) if len(own_ids) == 1 else content


def _field(case: Case | _Found, name: str) -> object:
    """Return the case's argument of that name, or else that field of one of its arguments."""
    found = (field_of(holder, name) for holder in (case.values, *case.values.values()))
    return next((each for each in found if each is not None), None)


def _column(cases: Sequence[Case | _Found], argument: str, field: str | None) -> list[str | None]:
    """Return each case's `field` as text. `argument` is the marker key to blame if none has it."""
    if field is None:
        return [None] * len(cases)
    values = [_field(case, field) for case in cases]
    if all(value is None for value in values):
        holders = (cases[0].values, *cases[0].values.values())
        valid = [str(name) for each in holders if isinstance(each, Mapping) for name in each]
        raise AgentoptError(f"{argument}: {unknown_name('field', field, valid)}")
    return [(as_text(value) or str(value or "")).strip() or None for value in values]
