"""Reads an eval's swaps from its marker, and converts them to and from the lockfile's form."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.plain_yaml import OneLine
from pytest_agentopt.runtime.swap.candidates import Candidate, Draft, Escalate, Model, name_of
from pytest_agentopt.runtime.swap.matching import Match, read_match

_KINDS: dict[str, type[Candidate]] = {"model": Model, "escalate": Escalate, "draft": Draft}


class Swap(NamedTuple):
    """One role's swap: which calls are the role's, and the candidates that can serve them."""

    match: Match
    candidates: Mapping[str, Candidate]  # By label.

    def as_plain(self) -> dict[str, Any]:
        candidates = {label: plain_candidate(each) for label, each in self.candidates.items()}
        return {"match": OneLine(self.match), "candidates": candidates}

    @classmethod
    def from_plain(cls, role: str, plain: object) -> "Swap":
        if not isinstance(plain, dict) or not isinstance(plain.get("candidates"), dict):
            raise AgentoptError(f"the swap of {role!r} needs 'match' and 'candidates'.")
        candidates = {label: _candidate(each) for label, each in plain["candidates"].items()}
        return cls(read_match(role, plain.get("match")), candidates)


Swaps = Mapping[str, Swap]
"""Each swapped role's `Swap`, by the role's name."""


@dataclass(frozen=True)
class NamedFunction:
    """Stands for an `Escalate`'s `when`, which cannot be stored or sent to another process."""

    __name__: str

    def __call__(self, step: object) -> bool:
        raise AgentoptError(f"only the name of the function {self.__name__} is known here.")


def read_swaps(given: object, models: Mapping[str, Mapping[str, object]]) -> dict[str, Swap]:
    """Check the marker's `swap`, which is `given`, and return each swapped role's `Swap`.

    `models` has each role's candidates by label.
    """
    if given is True and len(models) != 1:
        raise AgentoptError(
            f"swap=True is for one role, and models has {len(models)}. Say which calls are whose, "
            "as --agentopt-discover prints it."
        )
    matches: Any = dict.fromkeys(models, True) if given is True else given or {}
    for role in matches:
        if role not in models:
            raise AgentoptError(f"swap: {unknown_name('role', role, models)}")
    swaps = {}
    for role, by_label in models.items():
        if role in matches:
            candidates = {label: _swappable(role, each) for label, each in by_label.items()}
            swaps[role] = Swap(read_match(role, matches[role]), candidates)
        elif special := next((x for x in by_label.values() if isinstance(x, Candidate)), None):
            kind = type(special).__name__
            raise AgentoptError(f"{kind}(...) changes requests, so {role!r} must be in swap.")
    for one, other in _overlapping(swaps):
        raise AgentoptError(
            f"swap: every call of {one!r} would also be one of {other!r}. Add a key to {other!r}."
        )
    return swaps


def as_stored(swaps: Swaps) -> dict[str, Swap]:
    """Return the swaps as a lockfile would give them back, with names in place of functions."""
    return {role: Swap.from_plain(role, swap.as_plain()) for role, swap in swaps.items()}


def _overlapping(swaps: Swaps) -> Iterator[tuple[str, str]]:
    """Yield each pair of roles in which every call of the first would also match the second."""
    for one, narrow in swaps.items():
        for other, wide in swaps.items():
            # A role that names its model may be for embeddings, which no other would match.
            is_aside = "embed" in narrow.match.get("model", "") and "model" not in wide.match
            if one != other and wide.match.items() <= narrow.match.items() and not is_aside:
                yield one, other


def _swappable(role: str, given: object) -> Candidate:
    if not isinstance(given, str | Candidate):
        raise AgentoptError(
            f"{role!r} is in swap, so its candidates are names, Model, Escalate or Draft, "
            f"not {type(given).__name__}."
        )
    return Model(str.__str__(given)) if isinstance(given, str) else given


def plain_candidate(value: object) -> Any:
    """Return a candidate, or one of its fields, as a lockfile holds it."""
    if isinstance(value, tuple):
        return list(value)
    if not isinstance(value, Candidate):
        return name_of(value) if callable(value) else value
    given = {name: plain_candidate(part) for name, part in vars(value).items() if part}
    return given["name"] if len(given) == 1 else OneLine({type(value).__name__.lower(): given})


def _candidate(plain: object) -> Candidate:
    """Return the candidate that a lockfile's data stands for. This undoes `plain_candidate`."""
    if isinstance(plain, str):
        return Model(plain)
    if not (isinstance(plain, dict) and len(plain) == 1):
        raise AgentoptError(f"a candidate is a name, or one of: {', '.join(_KINDS)}.")
    [(kind, given)] = plain.items()
    if kind not in _KINDS or not isinstance(given, dict):
        raise AgentoptError(unknown_name("kind of candidate", kind, _KINDS))
    arguments: dict[str, Any] = {}
    known = {each.name: each.type for each in fields(_KINDS[kind])}
    for name, value in given.items():
        if name not in known:
            raise AgentoptError(unknown_name("key", name, known))
        arguments[name] = _candidate(value) if known[name] == str | Model else value
    if "when" in arguments:
        arguments["when"] = NamedFunction(str(arguments["when"]))
    try:
        return _KINDS[kind](**arguments)
    except TypeError:
        raise AgentoptError(f"{kind!r} lacks the name of a model.") from None
