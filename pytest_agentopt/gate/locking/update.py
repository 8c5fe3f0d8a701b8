"""Writes a search's conclusion, or a rebase's trials, into an eval's lock entry."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from statistics import fmean, median

from pytest_agentopt.core.problem import Combo, Problem, Space
from pytest_agentopt.core.statistics import known_mean
from pytest_agentopt.core.text import described, usd
from pytest_agentopt.core.trial import End, Ending, Trial
from pytest_agentopt.decision.fallbacks import within_tolerance
from pytest_agentopt.decision.result import Conclusion, policy_to_serve
from pytest_agentopt.gate.baseline import Baseline, BaselineRow, Rivals, baseline_from, lacks_a_cost
from pytest_agentopt.gate.changes import LATENCY_JITTER_S
from pytest_agentopt.gate.locked_run import with_checks_charged
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.locking import expectations
from pytest_agentopt.gate.locking.challenger import with_challenger, without_stale_challenger
from pytest_agentopt.gate.role_records import RoleRecord
from pytest_agentopt.gate.statistics.selection_bias import rivals_of
from pytest_agentopt.policies.fallbacks import fallbacks_for
from pytest_agentopt.runtime.lockfile import NO_ROLE
from pytest_agentopt.runtime.policy.policy_file import policy_reference
from pytest_agentopt.runtime.swap.mends import Mend
from pytest_agentopt.search.result import SearchResult

# A search rewrites a baseline for its latencies alone only if their median has moved by more than
# both this many seconds and this share.
_SEARCH_JITTER_S = 0.05
_SEARCH_JITTER_SHARE = 0.25


def entry_after_search(
    conclusion: Conclusion,
    previous: LockEntry | None,
    *,
    lock_path: Path,
    resample: Callable[[LockEntry], Baseline | None] = lambda entry: None,
) -> tuple[LockEntry | None, list[str]]:
    """Return the entry to write, or None if the search earned none, and notes for the user.

    `resample` may give a baseline of fresh samples, in place of the search's own trials. Where the
    results are as before, the old rows and fallbacks stay, so that the file does not change.
    """
    result = conclusion.search
    policy = policy_to_serve(conclusion.decision, conclusion.fitted_policy)
    problem, winner = result.problem, result.chosen
    if winner is None or result.ending is not Ending.COMPLETE:
        why = "named no winner" if result.ending is Ending.COMPLETE else "did not finish"
        return None, [f"{lock_path.name} is left as it was: the search {why}."]
    if result.unmeasured_rival:
        return None, [f"{lock_path.name} is left as it was: a rival could not be measured."]
    trials = conclusion.chosen_trials
    if flaw := _flaw(problem, trials):
        return None, [f"{lock_path.name} is left as it was: {flaw}."]

    reference = document = None
    if policy and policy.document:
        document = policy.document
        reference = policy_reference(document, problem.name, lock_path)
        trials = with_checks_charged(policy.baseline)
    entry = LockEntry(problem.labels_of(winner), None, document, policy=reference)
    entry = _with_what_swaps_showed(problem, entry, previous, result.table.trials)
    entry = _as_the_marker_has_it(problem, entry)
    old = previous.baseline if previous else None
    baseline = replace(
        _baseline_of(problem, entry, trials),
        candidates=_digest(problem.space),
        rivals=_most_rivals(rivals_of(result, winner), _luck_carried(old, trials)),
    )
    if fresh := resample(entry):
        baseline = replace(fresh, candidates=baseline.candidates)
    fallbacks = [problem.space.by_role(each) for each in fallbacks_for(result)]
    if previous and old and _same_but_for_latency(old, baseline):
        if old.candidates == baseline.candidates and _still_sound(previous, result, fallbacks):
            fallbacks = list(previous.fallbacks)
        before, now = _latency(old, median), _latency(baseline, median)
        if abs(now - before) <= max(_SEARCH_JITTER_S, _SEARCH_JITTER_SHARE * before):
            baseline = _with_rows_kept(old, baseline)
        baseline = replace(baseline, rivals=old.rivals)
    combos = [found for each in fallbacks if (found := problem.space.find(each))]
    live = [problem.space.by_role(each) for each in within_tolerance(conclusion, combos)]
    failover_only = tuple(each for each in fallbacks if each not in live)
    entry = replace(entry, baseline=baseline, fallbacks=(*fallbacks,), failover_only=failover_only)
    entry = _as_the_marker_has_it(problem, with_challenger(entry, conclusion, lock_path))
    entry = expectations.after_search(entry, previous, conclusion, trials)
    return entry, [*what_changed(previous, entry, lock_path.name), *unknown_cost_notes(trials)]


def _baseline_of(
    problem: Problem, entry: LockEntry, trials: Sequence[Trial], repeats: range | None = None
) -> Baseline:
    combo = {} if entry.is_as_it_stands else entry.combo
    policy = entry.policy.sha256 if entry.policy else ""
    return baseline_from(problem, combo, trials, policy, repeats)


def entry_after_rebase(
    problem: Problem,
    entry: LockEntry,
    trials: Sequence[Trial],
    repeats: range,
    *,
    keeps_rows: bool,
    accepts_a_fall: bool,
) -> LockEntry:
    """Return the entry with these trials as its baseline.

    With `keeps_rows`, a row stays as it was unless more than noise has changed it. With
    `accepts_a_fall`, later falls in score count from this run.
    """
    old = entry.baseline
    baseline = replace(
        _baseline_of(problem, entry, trials, repeats),
        candidates=old.candidates if old else "",
        rivals={} if repeats.start else _luck_carried(old, trials),
        challenger_rivals=old.challenger_rivals if old else {},
    )
    if old and keeps_rows and _setting(old) == _setting(baseline):
        baseline = _with_rows_kept(old, baseline)
    elif old and old.rows.keys() == baseline.rows.keys() and _same_but_for_latency(old, baseline):
        steady = abs(_latency(baseline, fmean) - _latency(old, fmean)) <= LATENCY_JITTER_S
        baseline = _with_rows_kept(old, baseline) if steady else baseline
    if old and not accepts_a_fall and (old.combo, old.policy) == (baseline.combo, baseline.policy):
        baseline = _with_chosen_scores(old, baseline)
    swaps = problem.swaps.items()
    servable = (x for x in entry.fallbacks if all(x.get(r) in s.candidates for r, s in swaps))
    fallbacks = tuple(each for each in servable if each != entry.combo)
    failover_only = tuple(each for each in entry.failover_only if each in fallbacks)
    entry = replace(entry, baseline=baseline, fallbacks=fallbacks, failover_only=failover_only)
    entry = _with_what_swaps_showed(problem, entry, entry, trials)
    entry = _as_the_marker_has_it(problem, without_stale_challenger(entry, problem))
    is_as_before = bool(old and (keeps_rows or old.rows == baseline.rows))
    return expectations.after_rebase(entry, problem, trials, is_as_before=is_as_before)


def _with_chosen_scores(old: Baseline, new: Baseline) -> Baseline:
    """Return the new baseline with the scores from when the combo was chosen, where they differ.

    An edited datapoint starts anew, since it may have been made harder on purpose.
    """
    chosen = {
        key: score
        for key, row in new.rows.items()
        if key in old.rows and old.rows[key].fingerprint == row.fingerprint
        if (score := old.chosen_scores.get(key, old.rows[key].score)) not in (None, row.score)
    }
    rivals = old.chosen_rivals if old.chosen_scores else old.rivals
    of_scores = {name: each for name, each in rivals.items() if chosen and name == "score"}
    return replace(new, chosen_scores=chosen, chosen_rivals=of_scores)


def unknown_cost_notes(trials: Sequence[Trial]) -> list[str]:
    unknown = sum(map(lacks_a_cost, trials))
    if not unknown:
        return []
    return [
        f"The baseline's cost is unknown in {unknown:,} of {len(trials):,} trials. A gate fails on "
        'that, unless the marker has gate={"max_cost_rise": None}.'
    ]


def _flaw(problem: Problem, trials: Sequence[Trial]) -> str:
    """Return why the winner's trials cannot be a baseline, or an empty string if they can."""
    ends = [trial.end for trial in trials]
    sound = sum(trial.is_evidence for trial in trials)
    if problem.deselected:
        return "the run left some datapoints out"
    if End.BROKEN in ends or End.REFUSED in ends:
        return "some of the winner's trials broke or were refused"
    if len(trials) < len(problem.datapoints) * problem.repeats:
        return "the winner was not run on every datapoint"
    if not sound or sum(trial.met_an_outage for trial in trials) >= sound:
        return "the provider failed half of the winner's trials or more"
    return ""


def _luck_carried(old: Baseline | None, trials: Sequence[Trial]) -> Mapping[str, Rivals]:
    """Return the old baseline's rivals if any call was replayed, and otherwise none.

    A replay is the same lucky sample as before, where a fresh run would be a fair one.
    """
    replayed = any(call.replayed for trial in trials for call in trial.calls)
    return old.rivals if old and replayed else {}


def _most_rivals(new: Mapping[str, Rivals], old: Mapping[str, Rivals]) -> dict[str, Rivals]:
    """Return, for each quantity, whichever of the two records has more rivals."""
    return {
        name: max(new.get(name, {}), old.get(name, {}), key=lambda ranks: max(ranks, default=0))
        for name in sorted({*new, *old})
    }


def _same_but_for_latency(old: Baseline, new: Baseline) -> bool:
    """Return whether they share most datapoints, and differ on those only in latency."""
    prints = ({(key, row.fingerprint) for key, row in each.rows.items()} for each in (old, new))
    shared = [key for key, _ in set.intersection(*prints)]
    are_same = all(_timeless(old.rows[key]) == _timeless(new.rows[key]) for key in shared)
    return _setting(old) == _setting(new) and are_same and 2 * len(shared) > len(new.rows)


def _setting(baseline: Baseline) -> object:
    """Return what must be equal in two baselines for their rows to be interchangeable."""
    return baseline.combo, baseline.policy, baseline.prices, baseline.first_sample


def _timeless(row: BaselineRow) -> object:
    """Return the row without its latencies, in a form that can be compared."""
    return row.fingerprint, [each and each._replace(latency_s=0) for each in row.samples]


def _with_rows_kept(before: Baseline, now: Baseline) -> Baseline:
    """Return the new baseline with the old rows wherever only noise has changed them.

    A new cost is usually taken for noise. But an agent whose rows mostly repeat exactly has no
    noise in cost, so there a new cost is a change.
    """

    def results(row: BaselineRow) -> object:
        known = (x and (x.score, x.passed, x.cost_usd is None, {*x.metrics}) for x in row.samples)
        return row.fingerprint, list(known)

    old, new = before.rows, now.rows
    shared = old.keys() & new.keys()
    repeats_itself = 2 * sum(_timeless(old[key]) == _timeless(new[key]) for key in shared)
    essence = _timeless if repeats_itself > len(shared) else results
    kept = {key: old[key] for key in shared if essence(old[key]) == essence(new[key])}
    records = {
        role: was if (was := before.role_records.get(role)) and _holds(was, x, kept) else x
        for role, x in now.role_records.items()
    }
    return replace(now, rows={**new, **kept}, role_records=records)


def _holds(old: RoleRecord, new: RoleRecord, kept: Container[str]) -> bool:
    """Return whether a role's old record still describes the role and the rows that are kept."""
    is_same = (old.models, old.prompt, old.fixed_chars) == (new.models, new.prompt, new.fixed_chars)
    return is_same and all(key in kept for key in old.first_inputs)


def _latency(baseline: Baseline, middle: Callable[[list[float]], float]) -> float:
    return middle([each.latency_s for each in baseline.samples if each.latency_s] or [0.0])


def _still_sound(
    previous: LockEntry, result: SearchResult, proposed: Sequence[Mapping[str, str]]
) -> bool:
    """Return whether the locked fallbacks can stay in place of the proposed ones.

    Another seed measures other runners-up, which is no reason to change them. Each must still be a
    candidate that was not refused, and must not be clearly worse than all of the proposed ones.
    """
    space = result.problem.space
    summaries = {each.combo: each for each in result.combos}

    def score_range(combo: Combo | None) -> tuple[float, float]:
        summary = summaries.get(combo) if combo else None
        return (summary and summary.score_interval) or (0.0, 1.0)

    bar = min((score_range(space.find(each))[0] for each in proposed), default=0.0)
    return all(
        space.find(each)
        and score_range(space.find(each))[1] >= bar
        and not any(pair in result.refused for pair in each.items())
        for each in previous.fallbacks
    ) and bool(previous.fallbacks or not proposed)


def _digest(space: Space) -> str:
    candidates = sorted((role, sorted(labels)) for role, labels in space.candidates.items())
    return sha256(ascii(candidates).encode()).hexdigest()[:8]


def _with_what_swaps_showed(
    problem: Problem, entry: LockEntry, previous: LockEntry | None, trials: Sequence[Trial]
) -> LockEntry:
    """Add the mends that the candidates need, and the models that the agent asks for."""
    known = [*(x.mends for x in trials if x.mends), previous.mends if previous else {}]
    mends: dict[str, dict[str, tuple[Mend, ...]]] = {}
    for role, swap in problem.swaps.items():
        for model in (x.address for each in swap.candidates.values() for x in each.models):
            # Every process extends the locked mends in the same way, so the longest list has all.
            if own := max((each.get(role, {}).get(model, ()) for each in known), key=len):
                mends.setdefault(role, {})[model] = own
    asked: dict[str, set[str]] = {}
    for call in (x for trial in trials for x in trial.agent_calls if x.asked):
        role = next((each for each in call.roles if each in problem.swaps), NO_ROLE)
        asked.setdefault(role, set()).add(call.asked.model)  # type: ignore[union-attr]
    own_models = {role: sorted(asked[role]) for role in sorted(asked)}
    if previous and problem.swaps and not own_models:  # The agent ran as it stands.
        return replace(entry, mends=mends, own_models=previous.own_models)
    return replace(entry, mends=mends, own_models=own_models)


def _as_the_marker_has_it(problem: Problem, entry: LockEntry) -> LockEntry:
    """Return the entry with the marker's swaps, group and typed parameter values."""
    combos = (entry.combo, *entry.fallbacks, entry.challenger or {})
    pairs = {pair for each in combos for pair in each.items()}
    values = {pair: x for pair, x in problem.values.items() if pair in pairs}
    swaps, children = problem.swaps, problem.children and bool(problem.swaps)
    return replace(entry, values=values, swaps=swaps, children=children, group=problem.group)


def what_changed(previous: LockEntry | None, entry: LockEntry, file: str) -> Iterator[str]:
    """Yield a sentence for each way in which the entry differs from the previous one."""
    if previous == entry:
        yield f"{file} is unchanged: the search found what was locked."
        return
    if previous is None or previous.is_as_it_stands != entry.is_as_it_stands:
        yield f"{file}: locked {described({} if entry.is_as_it_stands else entry.combo)}."
    elif previous.combo == entry.combo or entry.is_as_it_stands:
        yield f"{file}: kept the locked combo."
    else:
        swaps = (
            f"{role} {previous.combo.get(role, '(none)')} -> {entry.combo.get(role, '(none)')}"
            for role in {**entry.combo, **previous.combo}
            if previous.combo.get(role) != entry.combo.get(role)
        )
        yield f"{file}: changed {', '.join(swaps)}."
    before = previous or LockEntry({})
    if entry.policy != before.policy:
        if entry.policy:
            yield f"Locked the {entry.policy.kind} in {entry.policy.file}. Commit that file too."
        elif before.policy:
            yield (
                f"Unlocked the {before.policy.kind}. Only a search with "
                f"--agentopt-policy={before.policy.kind} in which it pays keeps it."
            )
    if before.baseline and entry.baseline and before.baseline.rows != entry.baseline.rows:
        yield f"The baseline was {_figures(before.baseline)}, and is {_figures(entry.baseline)}."
    if entry.mends and entry.mends != before.mends:
        yield "It has the mends of rejected fields, so that production makes no failing call."
    if previous and tuple(previous.fallbacks) != tuple(entry.fallbacks):
        yield "The fallback combos that it lists for failover changed."


def _figures(baseline: Baseline) -> str:
    samples = baseline.samples
    score = known_mean([sample.score for sample in samples])
    cost = known_mean([sample.cost_usd for sample in samples])
    return (
        f"{'unscored' if score is None else f'{score:.1%}'} "
        f"at {'an unknown cost' if cost is None else usd(cost)} "
        f"on {len(baseline.rows):,} datapoints"
    )
