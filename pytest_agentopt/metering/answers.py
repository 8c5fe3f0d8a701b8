"""Keeps the replies that a running trial has had, for its eval and its graders to look at."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pytest_agentopt.core.calls import AGENT, Call
from pytest_agentopt.runtime.swap.context import Part
from pytest_agentopt.wire.formats.conversation import streamed_tool_calls
from pytest_agentopt.wire.reply import events_in


class Answer(NamedTuple):
    """An answered call, with its request and its reply as they were on the wire."""

    call: Call
    request: bytes
    headers: Mapping[str, str]
    body: bytes
    fingerprint: str
    occurrence: int  # This numbers it among the trial's identical requests.


class CalledTool(NamedTuple):
    """A tool that one of the agent's models has called."""

    name: str
    arguments: Any  # They are parsed from JSON, or are left as text if they do not parse.
    role: str | None


def called_tools(answers: Iterable[Answer]) -> list[CalledTool]:
    """Return the tool calls that reached the agent, which those of a discarded draft never did."""
    kept: list[Answer] = []
    for answer in (each for each in answers if each.call.purpose == AGENT):
        role = answer.call.role
        drafts = [x for x in kept if x.call.part is Part.DRAFT and x.call.role == role]
        if answer.call.part is Part.REDO and drafts:
            kept = [each for each in kept if each is not drafts[-1]]
        kept.append(answer)
    return [
        CalledTool(tool.name, tool.arguments, answer.call.role)
        for answer in kept
        for tool in streamed_tool_calls(events_in(answer.headers, answer.body))
    ]
