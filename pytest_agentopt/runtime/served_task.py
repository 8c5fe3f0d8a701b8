"""Defines what `with apply(...) as task` gives, which also gathers the task's line of the log."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter  # noqa: TID251  Production is no eval.
from typing import Any

from pytest_agentopt.runtime import task_log
from pytest_agentopt.runtime.canary import CHALLENGER
from pytest_agentopt.runtime.log import warn_once
from pytest_agentopt.wire.credentials import Credentials

_KEYS = Credentials()


class ServedTask:
    """One task in production: its `id`, the `combo` that serves it, and `score` for feedback.

    `text` is its input for the log, and may be set until the block ends.
    """

    def __init__(self, combo: Mapping[str, Any], line: "TaskLine") -> None:
        self.combo = dict(combo)
        self._line = line

    def __repr__(self) -> str:
        return f"ServedTask(id={self.id!r}, combo={self.combo!r})"

    @property
    def id(self) -> str:
        return self._line.id

    @property
    def text(self) -> str | None:
        return self._line.text

    @text.setter
    def text(self, text: str | None) -> None:
        self._line.text = text

    def score(self, score: float) -> None:
        """Log how the task did, from 0 to 1, inside its block or after it."""
        line, score = self._line, task_log.checked_score(score)
        if line.log:
            line.is_optional = False
            task_log.record_score(line.log, line.id, score)
        elif not line.is_a_trial:
            warn_once(f"{line.name}: a score was not kept, because apply() was given no log.")


class TaskLine:
    """What is known so far of one task. With no `log`, it is never written."""

    def __init__(self, name: str, log: Path | None, combo: Mapping[str, Any]) -> None:
        self.name, self.log, self.combo = name, log, combo
        self.id = task_log.new_id()
        self.event = "task"
        self.text: str | None = None
        self.error = ""  # Only its kind, as a message can quote a key or the query.
        self.details: dict[str, Any] = {}
        self.calls: list[dict[str, Any]] = []
        self.is_optional = False  # If so, it is no task unless it calls a model.
        self.is_a_trial = False
        self._began = perf_counter()

    @property
    def has_the_challenger(self) -> bool:
        return bool(self.details.get("canary", {}).get("arm") == CHALLENGER)

    def call_began(self, call: dict[str, Any]) -> None:
        self.calls.append(call)

    def call_ended(self, call: dict[str, Any]) -> None:
        """Do nothing, as the call is written with its task."""

    def take_over_from(self, outer: "TaskLine") -> None:
        """Begin inside another task. Tasks that inherit one draw of a canary share a key."""
        outer.is_optional = True
        drawn = outer.details.get("canary")
        if drawn and "canary" not in self.details and self.combo == outer.combo:
            self.details |= {"canary": drawn, "key": outer.details.get("key", outer.id)}

    def serve(self, combo: Mapping[str, Any]) -> None:
        """Note the combo that serves it. One that a canary did not pick is not compared."""
        if labels(combo) != labels(self.combo):
            self.details.pop("canary", None)
        self.combo = combo

    def start_again(self, error: str) -> None:
        """Write the attempt so far as a task that failed. The next attempt keeps the id."""
        self._write(task_log.new_id(), error)
        self.calls, self._began = [], perf_counter()

    def end(self) -> None:
        if self.calls or not self.is_optional:
            self._write(self.id, self.error)

    def _write(self, task_id: str, error: str) -> None:
        if not self.log:
            return
        seconds = round(perf_counter() - self._began, 4)
        line = {"eval": self.name, "combo": labels(self.combo), "seconds": seconds, **self.details}
        line["calls"] = list(map(dict, self.calls))  # A stream may still be read in another thread.
        if error:
            line["error"] = error
        if self.text is not None:
            line["text"] = without_keys(str(self.text))
        task_log.append(self.log, self.event, task_id, line)


class CallLines:
    """Writes each call as a line of its own, where nothing tells tasks apart."""

    def __init__(self, log: Path, details: Mapping[str, object]) -> None:
        self._log, self._details = log, details

    def call_began(self, call: dict[str, Any]) -> None:
        """Do nothing, as the call is written when it ends."""

    def call_ended(self, call: dict[str, Any]) -> None:
        line = {**self._details, "seconds": call["seconds"], "calls": [call]}
        line |= {"error": call["error"]} if "error" in call else {}
        task_log.append(self._log, "call", task_log.new_id(), line)


def labels(combo: Mapping[str, Any]) -> dict[str, str]:
    return {role: str(value) for role, value in combo.items()}


def without_keys(text: str) -> str:
    """Return the text without any key that the environment holds."""
    return _KEYS.redact(text)


def mark_the_span(name: str, combo: Mapping[str, Any], task_id: str = "") -> None:
    """Put the eval and the combo on the current span, if the app has imported OpenTelemetry."""
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span and (span := current_span()).is_recording():
        attributes = {"agentopt.eval": name, "agentopt.combo": json.dumps(labels(combo))}
        span.set_attributes(attributes | ({"agentopt.task_id": task_id} if task_id else {}))
