"""Runs a policy on datapoints. The gate, the baseline and the held-out score all come from here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_agentopt.core.calls import Bounds
from pytest_agentopt.core.problem import Datapoint
from pytest_agentopt.core.trial import Cell, Check, End, Trial
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.rounds.rounds import Rounds
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.policy.cascade import AskAnswer, RunCombo, Stage, walk
from pytest_agentopt.runtime.policy.plan import Plan


def measure_policy(
    policy: Plan,
    datapoints: Sequence[Datapoint],
    rounds: Rounds,
    phase: str = "gate",
    *,
    repeats: range | None = None,
    replay_only: bool = False,
) -> list[Trial]:
    """Run the trials that the policy reaches, a stage at a time, and return `policy_trials`.

    This may raise `Halt`.
    """
    for combo in policy.combos:
        if rounds.space.find(policy.by_role(combo)) is None:
            raise AgentoptError(
                f"the locked {policy.kind} uses {policy.by_role(combo)}, which is not one of the "
                f"eval's combos. Put it back, or search again with --agentopt-policy={policy.kind}."
            )
    asked: set[Cell] = set()
    repeats = repeats or range(rounds.repeats)
    while True:
        reached = list(_follow_all(policy, datapoints, rounds.table, repeats))
        cells = [each for each in reached if isinstance(each, Cell) and each not in asked]
        if not cells:
            return [each for each in reached if isinstance(each, Trial)]
        asked.update(cells)
        rounds.run(cells, phase, repeats=repeats, replay_only=replay_only)


def policy_trials(
    policy: Plan, datapoints: Sequence[Datapoint], table: TrialTable, repeats: range
) -> list[Trial]:
    """Return a merged trial for each datapoint and repeat that the table can follow to its end."""
    reached = _follow_all(policy, datapoints, table, repeats)
    return [each for each in reached if isinstance(each, Trial)]


def replied(trial: Trial) -> bool:
    """Return whether the agent would have given a reply in production.

    An error after an answer or a check was reported came from grading, which production does not
    do.
    """
    return trial.ran_to_its_end or bool(trial.checks) or bool(answer_of(trial))


def answer_of(trial: Trial) -> str:
    return trial.output if trial.answer is None else trial.answer


def _follow_all(
    policy: Plan, datapoints: Sequence[Datapoint], table: TrialTable, repeats: range
) -> Iterator[Trial | Cell]:
    for datapoint in datapoints:
        stages = [
            stage._replace(combo=tuple(map(policy.by_role(stage.combo).__getitem__, table.roles)))
            for stage in _stages(policy, datapoint)
        ]
        for repeat in repeats:
            yield _follow(stages, datapoint.id, repeat, table)


def _stages(policy: Plan, datapoint: Datapoint) -> Sequence[Stage]:
    """Return the stages for a datapoint. A router has one, which is the combo that it picks."""
    if policy.router is None:
        return policy.stages
    if datapoint.prompt is None:
        raise AgentoptError(
            f"the locked router needs the text of datapoint {datapoint.id!r}. "
            'Name its field in the marker: prompt="question".'
        )
    return [Stage(policy.combos[policy.router.choose_as_if_unseen(datapoint.prompt)])]


def _follow(
    stages: Sequence[Stage], datapoint: str, repeat: int, table: TrialTable
) -> Trial | Cell:
    """Walk the stages over recorded trials. Return the merged trial, or the cell to run first."""
    attempts: list[Trial] = []
    checks: list[Check] = []
    consulted: set[tuple[int, str]] = set()
    requests = walk(stages)
    value: object = None
    while True:
        try:
            request = requests.send(value)
        except StopIteration:
            break
        if isinstance(request, RunCombo):
            trial = table.by_repeat(request.combo, datapoint).get(repeat)
            if trial is None:
                return Cell(request.combo, datapoint)
            attempts.append(trial)
            if trial.score is None:
                break
            value = replied(trial)
        elif isinstance(request, AskAnswer):
            value = answer_of(attempts[-1])
        elif (check := attempts[-1].checks.get(request.name)) is not None:
            checks.append(check)
            consulted.add((len(attempts) - 1, f"check:{request.name}"))
            value = check.value
        elif attempts[-1].end is End.PASSED:
            raise AgentoptError(
                f"the locked cascade needs trial.check({request.name!r}, ...), which datapoint "
                f"{datapoint!r} did not report. Put it back, or search again."
            )
        elif attempts[-1].end is End.WRONG:
            # An assert came before the check. To escalate would be to know the expected answer.
            break
        else:
            value = None
    return _merge(attempts, checks, consulted)


def _merge(
    attempts: Sequence[Trial], checks: Sequence[Check], consulted: set[tuple[int, str]]
) -> Trial:
    """Return the last attempt, with the cost and latency of every attempt and consulted check."""
    parts: list[Trial | Check] = [*attempts, *checks]
    cost = _known_sum([each.cost_usd for each in parts])
    unknown_cost = next((each.unknown_cost for each in attempts if each.unknown_cost), "")
    if cost is None and not unknown_cost:
        unknown_cost = "a check called a model whose price is unknown. Add it to `prices`."
    return replace(
        attempts[-1],
        cost_usd=cost,
        cost_bounds=_bounds(attempts, checks) if cost is None else None,
        latency_s=_known_sum([each.latency_s for each in parts]),
        spent_usd=sum(each.spent_usd for each in attempts),
        unknown_cost=unknown_cost,
        calls=tuple(
            call
            for index, attempt in enumerate(attempts)
            for call in attempt.calls
            if not call.purpose.startswith("check:") or (index, call.purpose) in consulted
        ),
    )


def _bounds(attempts: Sequence[Trial], checks: Sequence[Check]) -> Bounds | None:
    """Return the bounds on the total cost, or None if some part of it has none."""
    ranges = [found for each in attempts if (found := each.cost_range)]
    checking = _known_sum([each.cost_usd for each in checks])
    if checking is None or len(ranges) < len(attempts):
        return None
    return Bounds(*(checking + sum(ends) for ends in zip(*ranges, strict=True)))


def _known_sum(values: Sequence[float | None]) -> float | None:
    return None if None in values else sum(value or 0.0 for value in values)
