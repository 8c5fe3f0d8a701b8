"""Defines a cascade's stages, and the one walk through them that production and the gate share."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from pytest_agentopt.runtime.combo import Combo


class Tier(NamedTuple):
    """One check of a stage's reply, with its two thresholds.

    A value of `accept_at` or more accepts the reply, and one under `escalate_below` goes on to the
    next stage. A value in between is left to the next tier. If there is none, it escalates too.
    """

    check: str
    escalate_below: float
    accept_at: float


class Stage(NamedTuple):
    """One combo of a cascade, and the rules for accepting its reply.

    With neither `agreement` nor `tiers`, a stage only gives later ones an answer to match. The last
    stage is always accepted.
    """

    combo: Combo
    agreement: bool = False  # Accept an answer that an earlier stage gave too.
    tiers: tuple[Tier, ...] = ()


class RunCombo(NamedTuple):
    """Run this combo. Send back whether it gave a reply."""

    combo: Combo


class AskAnswer(NamedTuple):
    """Send back the latest reply's answer."""


class AskCheck(NamedTuple):
    """Send back what this check says of the latest reply, or `None` if it could not say."""

    name: str


Walk = Generator[RunCombo | AskAnswer | AskCheck, Any, None]
"""Ends when the latest attempt is the one to serve."""


def walk(stages: Sequence[Stage]) -> Walk:
    """Yield what a cascade needs done for one query, until the latest reply is the one to serve."""
    answers: set[str] = set()
    for index, stage in enumerate(stages[:-1]):
        if not (yield RunCombo(stage.combo)):
            continue
        if any(later.agreement for later in stages[index:]):
            answer = comparable((yield AskAnswer()))
            if stage.agreement and answer and answer in answers:
                return
            answers.add(answer)
        for tier in stage.tiers:
            value = yield AskCheck(tier.check)
            if value is not None and value >= tier.accept_at:
                return
            if value is None or not value >= tier.escalate_below:
                break
    yield RunCombo(stages[-1].combo)


def comparable(answer: object) -> str:
    """Return an answer in a form that ignores letter case and spacing. No answer gives ""."""
    return "" if answer is None else " ".join(str(answer).casefold().split())
