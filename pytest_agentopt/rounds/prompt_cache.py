"""Prices a provider's prompt cache as production would meet it, whatever else the search ran.

Production gets hits on a prefix that a trial repeats, or that datapoints share. A call that had
more, because another trial sent its datapoint first, or fewer, because it was sent before the
shared prefix was warm, is given the mean hits of the calls that had neither.

A hit is an input token that the cache served. A mark is the checksum of a prompt up to one of a
fixed series of lengths, so a number of marks measures a prefix. Hits and marks are called fair if
production would have had them too.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pytest_agentopt.core.calls import AGENT, Bounds, Call, Prefixes
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.metering.cache.prefixes import CACHEABLE_CHARS, CACHEABLE_TOKENS, chars_within
from pytest_agentopt.wire.formats.base import Tokens

_CHARS_PER_TOKEN = 4  # This is a rule of thumb for English text.
_LAST_BLOCK_TOKENS = 160  # Providers cache whole blocks, so a full hit may stop this far short.
_LIFETIME_S = 300.0  # A prefix is assumed to stay cached for this long after its last use.
# These two are judgements. A prefix is common, and so always warm in production, if half of the
# datapoints send it and they are at least this many.
_FEWEST_FOR_A_COMMON_PREFIX = 3
# If this share of the datapoints have unexplained hits, an earlier run is taken to have warmed the
# cache.
_SHARE_FOR_AN_EARLIER_RUN = 0.25

_UNEXPLAINED = (
    "the provider's prompt cache served a part of a prompt that no other datapoint shares. If an "
    "earlier run put it there, this cost is too low."
)
_NO_RATES = (
    "another trial had warmed the provider's prompt cache, and without the model's rates its cost "
    "alone is not known. Give its `prices`, with cache_read."
)


@dataclass(slots=True)
class _Prefix:
    """What is known of one prefix that this run has sent."""

    datapoint: str  # This one sent it first, and pays for the miss unless the prefix is common.
    miss_usd: float
    warm_from: float
    warm_until: float
    others: set[str] | None = None  # These other datapoints sent it too.


class _PromptUse(NamedTuple):
    """A call, and how many of its prompt's marks had been sent before it."""

    trial: Trial
    call: Call
    prefixes: Prefixes
    tokens: Tokens
    by_any: int  # Any trial had sent this many.
    by_its_trial: int  # Its own trial had sent this many.
    warm: int  # This many had been answered, and had not yet expired.


class _Repricing(NamedTuple):
    """The correction to one call's cost."""

    usd: float | None  # This is added to the cost. It is None if the amount is unknown.
    # This has the last mark and the tokens of what other datapoints share.
    shared_prefix: tuple[int, int] | None
    is_doubtful: bool  # It had hits that nothing explains, and they were left in its price.


class PromptCache:
    """Tracks the prefixes that a run has sent, and corrects each call's cost for them."""

    def __init__(self) -> None:
        self._prefixes: dict[int, _Prefix] = {}
        self._datapoints: defaultdict[str, set[str]] = defaultdict(set)  # The keys are models.
        self._all_datapoints: set[str] = set()
        self._with_unexplained_hits: set[str] = set()
        self._fair_hits: defaultdict[object, list[int]] = defaultdict(list)
        self._settled: dict[tuple[str, float], _Repricing] = {}  # A replay is priced alike.

    def reprice(self, trials: Sequence[Trial]) -> None:
        """Correct the costs of a round's trials, in place.

        Pass all that the round ran, since even a try that was thrown away warmed the cache.
        """
        self._all_datapoints.update(trial.datapoint for trial in trials)
        seen = self._register(trials)
        fair = [self._fair_marks(each) for each in seen]
        unexplained = list(map(_is_unexplained, seen, fair))
        self._with_unexplained_hits.update(
            each.trial.datapoint
            for each, is_unexplained in zip(seen, unexplained, strict=True)
            if is_unexplained and not each.by_its_trial
        )
        enough = max(2, _SHARE_FOR_AN_EARLIER_RUN * len(self._all_datapoints))
        after_a_run = len(self._with_unexplained_hits) >= enough
        warmed = []
        for each, marks, is_unexplained in zip(seen, fair, unexplained, strict=True):
            was_warmed = each.by_any > marks or (is_unexplained and after_a_run)
            warmed.append(was_warmed)
            if not was_warmed and not _was_cold(each, marks):
                self._fair_hits[_kind(each, marks)].append(each.tokens.cache_read)
        means = {}
        for each, marks, is_unexplained, was_warmed in zip(
            seen, fair, unexplained, warmed, strict=True
        ):
            kind = _kind(each, marks)
            if kind not in means:
                hits = self._fair_hits.get(kind)
                means[kind] = sum(hits) / len(hits) if hits else None
            self._settled[_identity(each.call)] = _Repricing(
                self._correction(each, marks, was_warmed, means[kind]),
                self._shared_prefix(each),
                is_unexplained and not was_warmed,
            )
        for trial in trials:
            self._apply(trial)

    def _register(self, trials: Iterable[Trial]) -> list[_PromptUse]:
        """Note the new calls in the order sent, and return what had been sent before each."""
        calls = [(trial, call) for trial in trials for call in trial.calls if _is_cacheable(call)]
        sent_by_trial: defaultdict[int, set[int]] = defaultdict(set)
        seen, done = [], set()
        for trial, call in sorted(calls, key=lambda each: each[1].sent_at):
            assert call.prefixes
            assert call.tokens
            marks, own = call.prefixes.marks, sent_by_trial[id(trial)]
            if (identity := _identity(call)) not in self._settled and identity not in done:
                done.add(identity)
                by_any = _depth(marks, self._prefixes.__contains__)
                warm = _depth(marks[:by_any], self._is_warm_at(call.sent_at))
                by_its_trial = _depth(marks, own.__contains__)
                seen.append(
                    _PromptUse(trial, call, call.prefixes, call.tokens, by_any, by_its_trial, warm)
                )
                self._note(marks, call, trial.datapoint)
            own.update(marks)
        return seen

    def _is_warm_at(self, time: float) -> Callable[[int], bool]:
        return lambda mark: (
            self._prefixes[mark].warm_from <= time <= self._prefixes[mark].warm_until
        )

    def _note(self, marks: Iterable[int], call: Call, datapoint: str) -> None:
        """Record that the call sent these prefixes, and when that left them warm."""
        self._datapoints[call.model].add(datapoint)
        answered = call.sent_at + (call.first_token_s or call.latency_s)
        for mark in marks:
            if (prefix := self._prefixes.get(mark)) is None:
                miss_usd = call.miss_usd or 0.0
                self._prefixes[mark] = _Prefix(
                    datapoint, miss_usd, answered, answered + _LIFETIME_S
                )
                continue
            prefix.warm_from = min(prefix.warm_from, answered)
            prefix.warm_until = max(prefix.warm_until, answered + _LIFETIME_S)
            if datapoint != prefix.datapoint:
                prefix.others = prefix.others or set()
                prefix.others.add(datapoint)

    def _fair_marks(self, seen: _PromptUse) -> int:
        """Return how many of the prompt's marks production would find in the cache."""
        datapoints = len(self._datapoints[seen.call.model])
        common = max(_FEWEST_FOR_A_COMMON_PREFIX, datapoints / 2)

        def is_kept_warm_by_others(mark: int) -> bool:
            prefix = self._prefixes[mark]
            return (
                prefix.datapoint != seen.trial.datapoint or len(prefix.others or ()) + 1 >= common
            )

        return max(seen.by_its_trial, _depth(seen.prefixes.marks, is_kept_warm_by_others))

    def _correction(
        self, seen: _PromptUse, marks: int, was_warmed: bool, fair_hits: float | None
    ) -> float | None:
        """Return the dollars to add for hits that production would not get, or None if unknown.

        The amount is negative for a call that missed a prefix which production would have warm.
        """
        hits, miss_usd = seen.tokens.cache_read, seen.call.miss_usd
        if was_warmed:
            extra = hits - (_likely_hits(seen, marks) if fair_hits is None else fair_hits)
            if extra > 0:
                first = self._prefixes[seen.prefixes.marks[max(seen.by_any - 1, 0)]]
                return None if miss_usd is None else extra * max(miss_usd, first.miss_usd)
        if fair_hits and _was_cold(seen, marks):
            return min(hits - min(fair_hits, seen.tokens.input), 0) * (miss_usd or 0.0)
        return 0.0

    def _shared_prefix(self, seen: _PromptUse) -> tuple[int, int] | None:
        """Return the last mark and the tokens of a cacheable prefix that other datapoints send."""
        marks = _depth(seen.prefixes.marks, lambda mark: bool(self._prefixes[mark].others))
        if chars_within(seen.prefixes, marks) < CACHEABLE_CHARS:
            return None
        return seen.prefixes.marks[marks - 1], round(_tokens_within(seen, marks))

    def _apply(self, trial: Trial) -> None:
        """Write the corrections into the trial's calls and its cost."""
        calls = list(trial.calls)
        for at, call in enumerate(calls):
            if not _is_cacheable(call):
                continue
            usd, shared_prefix, is_doubtful = self._settled[_identity(call)]
            if is_doubtful:
                trial.warnings += (_UNEXPLAINED,)
            if usd is None:
                trial.add_to_cost(Bounds(0.0, math.inf), _NO_RATES)
            elif usd or shared_prefix:
                trial.add_to_cost(Bounds(usd, usd))
                bounds = call.cost_bounds and Bounds(*(end + usd for end in call.cost_bounds))
                calls[at] = replace(
                    call,
                    cost_usd=None if call.cost_usd is None else call.cost_usd + usd,
                    cost_bounds=bounds,
                    shared_prefix=shared_prefix,
                    warmed_usd=usd,
                )
        trial.calls = tuple(calls)


def may_be_repriced(trial: Trial) -> bool:
    """Return whether the trial's cost may still change when its round ends."""
    return any(
        call.tokens.cache_read or call.prefixes.size >= CACHEABLE_CHARS
        for call in trial.calls
        if call.tokens and call.prefixes and _is_cacheable(call)
    )


def most_saved_by_sharing(trial: Trial) -> float:
    """Return how much less the trial would cost if other datapoints shared all of its prompts."""
    return sum(
        (call.tokens.input - call.tokens.cache_read) * (call.miss_usd or 0.0) + call.warmed_usd
        for call in trial.agent_calls
        if call.tokens and call.prefixes and call.prefixes.size >= CACHEABLE_CHARS
    )


def _is_cacheable(call: Call) -> bool:
    return call.purpose == AGENT and call.miss_usd != 0 and bool(call.prefixes and call.tokens)


def _identity(call: Call) -> tuple[str, float]:
    """Return a key that is the same for a call and its replays."""
    return call.request, call.sent_at


def _depth(marks: Sequence[int], holds: Callable[[int], bool]) -> int:
    """Return how many marks in a row, from the first, satisfy `holds`."""
    return next((at for at, mark in enumerate(marks) if not holds(mark)), len(marks))


def _kind(seen: _PromptUse, marks: int) -> object:
    """Return a key that is equal for calls that production would serve alike."""
    if marks:
        return seen.prefixes.marks[marks - 1]
    return seen.call.model, seen.prefixes.is_all_text


def _was_cold(seen: _PromptUse, marks: int) -> bool:
    """Return whether a cacheable part of the call's fair `marks` was not warm when it was sent."""
    had = max(seen.warm, seen.by_its_trial)
    return chars_within(seen.prefixes, marks) - chars_within(seen.prefixes, had) >= CACHEABLE_CHARS


def _tokens_within(seen: _PromptUse, marks: int) -> float:
    """Estimate the tokens in the first `marks`, from their share of the prompt's characters."""
    chars = chars_within(seen.prefixes, marks)
    tokens = seen.tokens.input * chars / max(seen.prefixes.size, 1)
    return tokens if seen.prefixes.is_all_text else min(tokens, chars / _CHARS_PER_TOKEN)


def _likely_hits(seen: _PromptUse, marks: int) -> float:
    """Estimate a call's fair hits where no like call shows them.

    The shared prefix ends somewhere before the next mark, so the midpoint is taken.
    """
    tokens = (_tokens_within(seen, marks) + _tokens_within(seen, marks + 1)) / 2 if marks else 0
    return 0.0 if tokens < CACHEABLE_TOKENS <= seen.tokens.cache_read else tokens


def _is_unexplained(seen: _PromptUse, marks: int) -> bool:
    """Return whether the call's hits clearly go beyond all that this run had sent before.

    The margins are judgements, which allow for error in estimating tokens from characters.
    """
    tokens, prefixes = seen.tokens, seen.prefixes
    if seen.by_any > marks or not prefixes.is_all_text or tokens.input > prefixes.size:
        return False
    explained = _tokens_within(seen, marks + 1)
    beyond, rest = tokens.cache_read - explained, tokens.input - explained
    if tokens.input - tokens.cache_read <= _LAST_BLOCK_TOKENS:
        return beyond > 2 * _LAST_BLOCK_TOKENS
    return beyond > max(CACHEABLE_TOKENS, rest / 2)
