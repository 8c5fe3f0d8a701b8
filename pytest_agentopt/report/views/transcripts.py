"""Writes what was said in every trial, as JSON Lines.

Programs read it, so keys may be added but never renamed or removed.
"""

import json
from typing import Any

from pytest_agentopt.core.calls import Call
from pytest_agentopt.report.model import RunReport
from pytest_agentopt.report.views.json_report import strict
from pytest_agentopt.wire.formats.transcript import Message


def render(run: RunReport) -> str:
    trials = (
        {
            "eval": report.problem.name,
            "combo": report.problem.space.by_role(trial.combo),
            "datapoint": trial.datapoint,
            "repeat": trial.repeat,
            "score": trial.score,
            "end": trial.end,
            "rerun_id": trial.rerun_id,
            "calls": [_call(call, run.include_outputs) for call in trial.calls],
        }
        for report in run.evals
        for trial in report.trials
    )
    return "".join(json.dumps(strict(trial)) + "\n" for trial in trials)


def _call(call: Call, include_outputs: bool) -> dict[str, Any]:
    said = call.conversation if include_outputs else None
    return {
        "role": call.role,
        "purpose": call.purpose,
        "model": call.model,
        "messages": said and [_message(each) for each in said.messages],
        "reply": said and said.reply and _message(said.reply),
        "error": (call.message or None) if said and not said.reply else None,
        "cost_usd": call.cost_usd,
        "latency_s": call.latency_s,
        "replayed": call.replayed,
    }


def _message(message: Message) -> dict[str, Any]:
    uses = [each._asdict() for each in message.tool_calls]
    return {"role": message.role, "content": message.text, "tool_calls": uses}
