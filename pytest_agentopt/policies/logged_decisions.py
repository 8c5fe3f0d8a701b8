"""Reads a task log from production, for a policy to be fitted on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

from pytest_agentopt.policies.log_lines import bad_line, fraction, records_in

_MOST_DECISIONS_USED = 20_000
Labels = frozenset[tuple[str, str]]
"""A combo as (role, label) pairs: a log outlives the order of an eval's roles."""


@dataclass
class LoggedAttempt:
    """The answer and the checks' values at one stage of a cascade."""

    answer: str | None
    checks: dict[str, float]


@dataclass
class LoggedDecision:
    """One query in production: what served it, and the scores that came back."""

    eval_name: str
    text: str
    served: Labels
    explored: bool  # Whether a router picked at random, or a cascade ran every stage.
    chances: dict[Labels, float]  # A router's probability for each of its combos.
    attempts: dict[Labels, LoggedAttempt]  # The stages that a cascade ran.
    scores: dict[Labels, float] = field(default_factory=dict)

    def score_of_attempt(self, combo: Labels) -> float:
        """Return the combo's own score, or else the score of an equal answer, or else 0."""
        scores, answer = self.scores, self.attempts[combo].answer
        alike = (
            scores[other]
            for other, attempt in self.attempts.items()
            if other in scores and answer and attempt.answer == answer
        )
        return scores.get(combo, next(alike, 0.0))


@dataclass
class DecisionLog:
    """The decisions of a log that have an outcome or a correction."""

    decisions: list[LoggedDecision]
    torn_lines: int  # How many lines a crash cut short.

    def usable(self, roles: Iterable[str], eval_name: str | None) -> list[LoggedDecision]:
        """Return this eval's latest decisions.

        Evals may share a log. A decision by a policy with no name counts if it has the same roles.
        """
        wanted = set(roles)
        own = [
            each
            for each in self.decisions
            if {role for role, _ in each.served} == wanted
            and (not eval_name or each.eval_name in ("", eval_name))
        ]
        return own[-_MOST_DECISIONS_USED:]


def read_log(path: Path) -> DecisionLog:
    decisions: dict[str, LoggedDecision] = {}
    feedback: list[tuple[str, bool, Labels | None, float]] = []
    torn = 0
    for number, record in records_in(path):
        if record is None:
            torn += 1
            continue
        try:
            if record["event"] == "decision":
                decisions[record["id"]] = _decision(record)
            elif record["event"] not in ("task", "call"):
                feedback.extend(_feedback(record))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise bad_line(path, number, error) from error
    # Feedback is applied last, since logs from several machines may be joined in any order.
    # The sort is stable, and puts corrections last so that they override outcomes.
    for decision_id, _, combo, score in sorted(feedback, key=itemgetter(1)):
        if decision := decisions.get(decision_id):
            decision.scores[combo or decision.served] = score
    return DecisionLog([each for each in decisions.values() if each.scores], torn)


def _decision(record: Mapping[str, Any]) -> LoggedDecision:
    if not isinstance(record["text"], str):
        raise TypeError("text is not a string")
    return LoggedDecision(
        eval_name=record["eval"],
        text=record["text"],
        served=_labels(record["combo"]),
        explored=bool(record["explored"]),
        chances={
            _labels(each["combo"]): fraction(each["probability"])
            for each in record.get("options", ())
        },
        attempts={
            _labels(each["combo"]): LoggedAttempt(
                each["answer"],
                {name: float(value) for name, value in each["checks"].items()},
            )
            for each in record.get("attempts", ())
        },
    )


def _feedback(record: Mapping[str, Any]) -> Iterator[tuple[str, bool, Labels | None, float]]:
    """Yield (decision id, whether it is a correction, combo, score) for each score in a record.

    A combo of None is the one that was served. A correction scores that one, and gives 1 to the
    combo that it names as needed.
    """
    is_correction = {"outcome": False, "correction": True}[record["event"]]
    combo = _labels(record["combo"]) if record.get("combo") else None
    yield record["id"], is_correction, None if is_correction else combo, fraction(record["score"])
    if is_correction and combo:
        yield record["id"], True, combo, 1.0


def _labels(by_role: Mapping[str, str]) -> Labels:
    return frozenset(by_role.items())
