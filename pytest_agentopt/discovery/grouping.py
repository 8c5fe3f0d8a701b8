"""Sorts calls into roles: apart wherever a match can keep them so, but not by their datapoint."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, pairwise

from pytest_agentopt.discovery.matches import functions_in, is_changeable, match_for
from pytest_agentopt.runtime.swap.matching import Asked, Match

_ALIKE = 0.5
_FEW_PAIRS = 3  # So many pairs of words may be shared by chance.
_Pairs = frozenset[tuple[str, str]]


@dataclass(eq=False)
class Group:
    asked: list[Asked]
    datapoints: set[str]
    words: _Pairs  # The pairs of words that all of its calls' instructions have.

    def take(self, other: "Group") -> None:
        self.asked += other.asked
        self.datapoints |= other.datapoints
        self.words &= other.words


def roles_among(calls: Iterable[tuple[str, Asked]]) -> list[tuple[Match, list[Asked]]]:
    """Takes each call with its datapoint. Roles come in the order of their first calls."""
    seen_in: defaultdict[Asked, set[str]] = defaultdict(set)
    for datapoint, asked in calls:
        seen_in[asked].add(datapoint)
    fixed = frozenset(x for x, times in _datapoints_with(seen_in, "system").items() if times > 1)
    in_users, size = _datapoints_with(seen_in, "user"), len(set().union(*seen_in.values()))

    def instructions(asked: Asked) -> _Pairs:
        """Beside a system prompt, a user's words count only if most datapoints have them."""
        least = max(size / 2, 1) if asked.system else 1
        own = frozenset(pair for pair in _pairs(asked.user) if in_users[pair] > least)
        return own if len(own) > _FEW_PAIRS else frozenset()

    by_kind: dict[Hashable, Group] = {}
    for asked, datapoints in seen_in.items():
        group = Group([asked], datapoints, _pairs(asked.system) | instructions(asked))
        kind = _kind(asked, fixed), instructions(asked)
        if (first := by_kind.setdefault(kind, group)) is not group:
            first.take(group)
    fixed = fixed.union(*map(instructions, seen_in))
    groups = list(by_kind.values())
    while variants := _closest_variants(groups, fixed):
        _join(groups, *variants)
    while True:
        matches = [match_for(each.asked, _asked_by_rivals(each, groups)) for each in groups]
        if None not in matches or len(groups) == 1:
            return [(match or {}, each.asked) for match, each in zip(matches, groups, strict=True)]
        vague = groups[matches.index(None)]
        _join(groups, vague, _hardest_to_tell_from(vague, groups))


def _datapoints_with(seen_in: Mapping[Asked, set[str]], prompt: str) -> Counter[tuple[str, str]]:
    """Count the datapoints in which each pair of words was in that kind of prompt."""
    found = {
        (x, id_) for k, ids in seen_in.items() for x in _pairs(getattr(k, prompt)) for id_ in ids
    }
    return Counter(pair for pair, _ in found)


@lru_cache(maxsize=1024)
def _pairs(prompt: str) -> _Pairs:
    words = ("#" if is_changeable(word) else word for word in prompt.split())
    return frozenset(pairwise(["", *words]))


def _kind(asked: Asked, fixed: _Pairs) -> Hashable:
    words = _pairs(asked.system)
    # One loop may ask from two places. Without tools, the place may be all that differs.
    callers = () if asked.system and asked.tools else tuple(functions_in(asked))
    known = words & fixed if len(words & fixed) > _FEW_PAIRS else words
    return asked.model, asked.generates_text, known, frozenset(asked.tools), callers


def _closest_variants(groups: Sequence[Group], fixed: _Pairs) -> tuple[Group, Group] | None:
    """Two whose prompts are much alike, and that no datapoint called both: one role's variants."""

    def likeness(pair: tuple[Group, Group]) -> float:
        one, other = pair
        first, second = one.asked[0], other.asked[0]
        if one.datapoints & other.datapoints or first.model != second.model:
            return 0.0
        if set(first.tools) != set(second.tools):
            return 0.0
        most = max(len(one.words & fixed), len(other.words & fixed), 6)
        return 1.0 if one.words == other.words != set() else len(one.words & other.words) / most

    best = max(combinations(groups, 2), key=likeness, default=None)
    return best if best and likeness(best) > _ALIKE else None


def _hardest_to_tell_from(vague: Group, groups: Sequence[Group]) -> Group:
    others = [each for each in groups if each is not vague]
    return max(
        others,
        key=lambda each: (
            match_for(vague.asked, each.asked) is None,
            len(vague.words & each.words),
        ),
    )


def _asked_by_rivals(own: Group, groups: Sequence[Group]) -> list[Asked]:
    """A match takes no embedding, unless it names that model."""
    others = (asked for each in groups if each is not own for asked in each.asked)
    return [x for x in others if x.generates_text or not own.asked[0].generates_text]


def _join(groups: list[Group], *pair: Group) -> None:
    first, second = sorted(pair, key=groups.index)
    first.take(second)
    groups.remove(second)
