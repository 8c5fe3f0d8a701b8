"""Finds what the provider's prompt cache saves, and what more it could save."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.text import count, listed, percent, usd
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.metering.cache.prefixes import CACHEABLE_TOKENS
from pytest_agentopt.report.analysis.findings.finding import Finding
from pytest_agentopt.wire.formats.base import Tokens

_MOST_PREFIXES_NAMED = 3
_MOST_PREFIXES_KEPT = 50
_LEAST_WASTE = 0.05  # Waste is reported from this share of the cost up. It is a judgement.


def hit_rates(trials: Sequence[Trial]) -> Iterator[Finding]:
    """Report the share of input tokens that the cache served, overall and by shared prefix."""
    used = _calls_with_tokens(trials)
    read, sent = sum(t.cache_read for *_, t in used), sum(t.input for *_, t in used)
    if read and sent:
        text = f"The provider's prompt cache served {percent(read / sent, 0)} of input tokens."
    elif len(used) > 1 and sent >= CACHEABLE_TOKENS * len(used):
        text = (
            f"The provider reported no prompt-cache hits, on prompts of {sent // len(used):,} "
            "tokens on average."
        )
    else:
        return
    prefixes = _shared_prefixes(used)
    rates = (
        f"{percent(each['hit_rate'], 0)} for about {each['tokens']:,} tokens that "
        f"{count(each['datapoints'], 'datapoint')} send to {each['model']}"
        for each in prefixes
    )
    if prefixes:
        text += f" Hit rate by shared prefix: {listed(rates, _MOST_PREFIXES_NAMED)}."
    data = {"hit_rate": read / sent, "input_tokens": sent, "cache_read_tokens": read}
    shown = {**data, "prefixes": prefixes[:_MOST_PREFIXES_KEPT]}
    yield Finding("prompt_cache", text, shown, brief=bool(read or prefixes))


def wasted_cache(trials: Sequence[Trial]) -> Iterator[Finding]:
    """Report the costliest place where a changing value keeps fixed text out of the cache.

    The fixed text's tokens are estimated from its share of the prompt's characters. A call's saving
    is capped at what its cache misses really cost.
    """
    total = sum(trial.cost_range.low for trial in trials if trial.cost_range)
    wasted: defaultdict[tuple[str, str], float] = defaultdict(float)
    places: defaultdict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)
    for _, call, tokens in _calls_with_tokens(trials):
        if (prefixes := call.prefixes) and prefixes.stranded and call.miss_usd:
            fixed = tokens.input * prefixes.stranded / prefixes.size
            missed_usd = (tokens.input - tokens.cache_read) * call.miss_usd + call.warmed_usd
            wasted[call.model, prefixes.changes_in] += min(fixed * call.miss_usd, missed_usd)
            places[call.model, prefixes.changes_in].append((prefixes.changes_at, fixed))
    for (model, part), amount in Counter(wasted).most_common(1):
        if total and amount >= _LEAST_WASTE * total:
            at, fixed = sorted(places[model, part])[len(places[model, part]) // 2]
            each = amount / len(trials)
            yield Finding(
                "prompt_cache_wasted",
                f"A value that changes near the start of the prompt to {model} (in {part}, within "
                f"its first {at + 1:,} characters) keeps about {fixed:,.0f} fixed tokens out of "
                f"the provider's prompt cache. Moving it after them would save about {usd(each)} a "
                f"trial ({percent(amount / total, 0)} of the cost).",
                {"model": model, "part": part, "tokens": round(fixed), "saving_usd": each},
            )


def _calls_with_tokens(trials: Sequence[Trial]) -> list[tuple[str, Call, Tokens]]:
    """Return the datapoint, call and tokens of each of the agent's calls whose usage is known."""
    return [(t.datapoint, c, c.tokens) for t in trials for c in t.agent_calls if c.tokens]


def _shared_prefixes(used: Sequence[tuple[str, Call, Tokens]]) -> list[dict[str, Any]]:
    """Describe each prefix that several datapoints send, with the most tokens at stake first."""
    groups: defaultdict[int, list[tuple[str, str, int, int]]] = defaultdict(list)
    for datapoint, call, tokens in used:
        if call.shared_prefix:
            mark, size = call.shared_prefix
            groups[mark].append((datapoint, call.model, size, min(tokens.cache_read, size)))
    found: list[dict[str, Any]] = []
    for group in groups.values():
        datapoints, models, sizes, hits = zip(*group, strict=True)
        if len(set(datapoints)) > 1 and sum(sizes):
            found.append(
                {
                    "model": models[0],
                    "tokens": sum(sizes) // len(group),
                    "datapoints": len(set(datapoints)),
                    "calls": len(group),
                    "hit_rate": sum(hits) / sum(sizes),
                }
            )
    return sorted(found, key=lambda each: -each["tokens"] * each["calls"])
