"""Sorts an agent's calls into roles.

Calls are kept apart wherever a `swap` match can tell them apart, unless they differ only by their
datapoint. Prompts are compared as sets of bigrams, which are pairs of adjacent words. The
thresholds are set by hand.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, pairwise

from pytest_agentopt.discovery.matches import functions_in, is_changeable, match_for
from pytest_agentopt.runtime.swap.matching import Asked, Match

# Two prompts may be variants of one if they share more than this part of their bigrams.
_ALIKE = 0.5
_FEW_PAIRS = 3  # This many bigrams may be shared by chance.
_Pairs = frozenset[tuple[str, str]]


@dataclass(eq=False)
class Group:
    """Calls that are taken to be one role's, and the datapoints that made them."""

    asked: list[Asked]
    datapoints: set[str]
    words: _Pairs  # The pairs of words that all of its calls' instructions have.

    def take(self, other: "Group") -> None:
        self.asked += other.asked
        self.datapoints |= other.datapoints
        self.words &= other.words


def roles_among(calls: Iterable[tuple[str, Asked]]) -> list[tuple[Match, list[Asked]]]:
    """Return each role's match and calls, given every call with its datapoint.

    Calls of the same kind are grouped first. Then variants of one prompt are joined, and last any
    groups that no match can tell apart. Roles come in the order of their first calls.
    """
    seen_in: defaultdict[Asked, set[str]] = defaultdict(set)
    for datapoint, asked in calls:
        seen_in[asked].add(datapoint)
    fixed = frozenset(x for x, times in _datapoints_with(seen_in, "system").items() if times > 1)
    in_users, size = _datapoints_with(seen_in, "user"), len(set().union(*seen_in.values()))

    def instructions(asked: Asked) -> _Pairs:
        """Return the bigrams of the user message that recur, and so look like instructions.

        Beside a system prompt, they count only if most datapoints have them.
        """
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
        unmatched = groups[matches.index(None)]
        _join(groups, unmatched, _hardest_to_tell_from(unmatched, groups))


def _datapoints_with(seen_in: Mapping[Asked, set[str]], prompt: str) -> Counter[tuple[str, str]]:
    """Count the datapoints in which each pair of words was in that kind of prompt."""
    found = {
        (x, id_) for k, ids in seen_in.items() for x in _pairs(getattr(k, prompt)) for id_ in ids
    }
    return Counter(pair for pair, _ in found)


@lru_cache(maxsize=1024)
def _pairs(prompt: str) -> _Pairs:
    """Return the prompt's bigrams, with "#" for each word that may change, such as a date."""
    words = ("#" if is_changeable(word) else word for word in prompt.split())
    return frozenset(pairwise(["", *words]))


def _kind(asked: Asked, fixed: _Pairs) -> Hashable:
    """Return a key that is equal for calls that are plainly one role's.

    `fixed` has the bigrams that the system prompts of several datapoints share.
    """
    words = _pairs(asked.system)
    # One loop may ask from two places. Without tools, the place may be all that differs.
    callers = () if asked.system and asked.tools else tuple(functions_in(asked))
    known = words & fixed if len(words & fixed) > _FEW_PAIRS else words
    return asked.model, asked.generates_text, known, frozenset(asked.tools), callers


def _closest_variants(groups: Sequence[Group], fixed: _Pairs) -> tuple[Group, Group] | None:
    """Return the two groups that look most like variants of one role, if any two do.

    They have the same model and tools, their prompts are much alike, and no datapoint called both.
    """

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


def _hardest_to_tell_from(unmatched: Group, groups: Sequence[Group]) -> Group:
    """Return the group that best takes in one for which there is no match of its own."""
    others = [each for each in groups if each is not unmatched]
    return max(
        others,
        key=lambda each: (
            match_for(unmatched.asked, each.asked) is None,
            len(unmatched.words & each.words),
        ),
    )


def _asked_by_rivals(own: Group, groups: Sequence[Group]) -> list[Asked]:
    """Return the other groups' calls that this group's match must leave out.

    Embeddings are no rivals of a role that generates text, since a match takes them only by model.
    """
    others = (asked for each in groups if each is not own for asked in each.asked)
    return [x for x in others if x.generates_text or not own.asked[0].generates_text]


def _join(groups: list[Group], *pair: Group) -> None:
    """Merge two of the groups into whichever comes first."""
    first, second = sorted(pair, key=groups.index)
    first.take(second)
    groups.remove(second)
