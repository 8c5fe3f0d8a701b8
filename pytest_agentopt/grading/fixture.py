"""Implements the `trial` fixture, which adds graders and the agent's tool calls to a recorder."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from inspect import Parameter, isawaitable, iscoroutine, isroutine, signature
from statistics import fmean
from typing import Any

from pytest_agentopt.core.trial import End, Graded, Job, Trial
from pytest_agentopt.grading.judge import Judge, NoRuling
from pytest_agentopt.metering.answers import CalledTool, called_tools
from pytest_agentopt.metering.ledger import Ledger
from pytest_agentopt.metering.recorder import TrialRecorder
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.wire.credentials import PLACEHOLDER

Grader = Judge | Callable[..., Any]
_LONGEST_TEXT = 30_000  # A spreadsheet's cell holds 32,767 characters.
_RULE = "a grader must return True, False, a grade from 0 to 1, or an object with such a `score`"


@dataclass(frozen=True)
class _Grade:
    """What one grader made of one output."""

    grader: Grader
    case: Mapping[str, Any]
    score: float
    reason: str


class TrialFixture(TrialRecorder):
    """What an eval can ask and say about the trial that it is running."""

    def __init__(
        self, job: Job, ledger: Ledger, redact: Callable[[str], str], prompt: str | None
    ) -> None:
        super().__init__(job, ledger, redact)
        self._prompt = prompt
        self._grades: list[_Grade] = []
        self._begun = 0

    @property
    def tool_calls(self) -> list[CalledTool]:
        """Return the tools that the agent's models have called so far, in order."""
        return called_tools(list(self._ledger.answers))

    def grade(self, output: Any, grader: Grader, expected: Any = None, input: Any = None) -> float:
        """Score the trial with a `Judge` or a function, and return that grader's score.

        `input` defaults to the datapoint's prompt. With several grades, the trial gets their mean.
        """
        case = self._case(output, expected, input)
        call = self._bound(grader, grader, case)
        with self.judge():
            result = call()
            if iscoroutine(result):
                result.close()
                raise self.misuse("this grader is async, so use `await trial.agrade(...)`")
            return self._take(grader, case, result)

    async def agrade(
        self, output: Any, grader: Grader, expected: Any = None, input: Any = None
    ) -> float:
        """Do the same as `grade`, without blocking the event loop. The grader may be async."""
        case = self._case(output, expected, input)
        call = self._bound(grader, getattr(grader, "eval_async", grader), case)
        with self.judge():
            result = await asyncio.to_thread(call)
            return self._take(grader, case, await result if isawaitable(result) else result)

    def finish(self, error: BaseException | None, end: End | None = None) -> Trial:
        # The eval may have caught a grader's error, and another grade must not stand in for it.
        if self._begun > len(self._grades) and not self.grading.unusable_grade:
            self.grading.unusable_grade = "a grader raised an error, and the eval went on"
        trial = super().finish(error, end)
        if self._grades:
            trial.graded = self._graded()
            if trial.score is not None and trial.score < 1 and not trial.message:
                trial.message = trial.graded.reason
        return trial

    def _case(self, output: Any, expected: Any, input: Any) -> dict[str, Any]:
        self.output(_as_text(output))
        return {
            "input": self._prompt if input is None else input,
            "expected": expected,
            "output": output,
        }

    def _bound(self, grader: Grader, function: Any, case: dict[str, Any]) -> Callable[[], Any]:
        """Return the call of the grader, after checking that it can be made."""
        self._begun += 1
        try:
            if isinstance(grader, Judge):
                is_offline = self._job.replay_only or self._ledger.run.cache.mode == "only"
                headers = grader.headers(PLACEHOLDER if is_offline else "")
                texts = {x: _as_text(y) for x, y in case.items() if y is not None or x == "output"}
                return partial(grader.ask, texts, headers, self.grading.discard_verdicts)
            return partial(function, **_arguments_for(function, case))
        except AgentoptError as error:
            raise self.misuse(str(error)) from None

    def _take(self, grader: Grader, case: dict[str, Any], result: Any) -> float:
        given = (
            result.get("score") if isinstance(result, Mapping) else getattr(result, "score", result)
        )
        is_a_judges = self.grading.asked_a_model or given is not result
        if (score := self.take_grade(given, _RULE, is_a_judges)) is None:
            raise NoRuling(self.grading.unusable_grade)
        self._grades.append(_Grade(grader, case, score, _reason_of(result)))
        self.score(fmean(each.score for each in self._grades))
        return score

    def _graded(self) -> Graded:
        grades = sorted(self._grades, key=lambda each: each.score)
        # Async graders may finish in any order, which must not change what a person is shown.
        texts = (sorted({_as_text(x.case[name]) for x in grades}) for name in ("input", "output"))
        asked, answered = (self._redact("\n\n".join(each))[:_LONGEST_TEXT] for each in texts)
        reason = self._for_report(" ".join(filter(None, (each.reason for each in grades))))
        digests = frozenset(_digest_of(each.grader) for each in grades)
        return Graded(asked, answered, reason, digests, self.grading.asked_a_model)


def _arguments_for(function: Any, case: dict[str, Any]) -> dict[str, Any]:
    """Return those of `input`, `output` and `expected` that the function takes by name."""
    try:
        known = signature(function)
        takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in known.parameters.values())
        arguments = {name: x for name, x in case.items() if takes_any or name in known.parameters}
        known.bind(**arguments)
    except (TypeError, ValueError) as error:
        raise AgentoptError(
            "a grader is a Judge, or a function that takes any of input, output and expected by "
            f"name. {function!r:.80} is neither: {error}"
        ) from None
    return arguments


def _reason_of(result: Any) -> str:
    """Return a grader's reason. The scorers of autoevals keep theirs in `metadata`."""
    fields = result if isinstance(result, Mapping) else getattr(result, "metadata", None)
    fields = fields if isinstance(fields, Mapping) else {}
    return str(
        getattr(result, "reason", "") or fields.get("reason") or fields.get("rationale") or ""
    )


def _digest_of(grader: Grader) -> str:
    """Return a digest of what the grader grades by. A function's code is not looked at."""
    if isinstance(grader, Judge):
        parts = [grader.model.name, grader.model.body, grader.rubric.split()]
    elif isroutine(grader) or isinstance(grader, partial):
        parts = []
    else:  # This is where the scorers of autoevals keep their model and their prompt.
        parts = [type(grader).__name__, *(getattr(grader, x, None) for x in ("model", "messages"))]
    plain = json.dumps(parts, sort_keys=True, default=lambda each: type(each).__name__)
    return sha256(plain.encode()).hexdigest()[:8]


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(
            dict(value) if isinstance(value, Mapping) else value,
            ensure_ascii=False,
            default=str,
            skipkeys=True,
        )
    return "" if value is None else str(value)
