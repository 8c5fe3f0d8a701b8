"""Finds the first place where two trials differ: in a prompt, a tool's result or a reply."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from typing import NamedTuple

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.text import listed
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.wire.formats.transcript import Message
from pytest_agentopt.wire.outcome import CallStatus

MADE_UP = re.compile(
    r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*\d)[0-9a-f]{8,}(?:\.\d+)?"
)
"""Matches times, UUIDs and long hex ids, which differ between any two runs of an agent."""

_PLACES = {"system": "the system prompt", "user": "the prompt", "tool": "a tool's result"}
_NOTHING = "(nothing)"


class Parting(NamedTuple):
    """The first difference between two trials' conversations."""

    place: str  # Where it is, in words, such as "the prompt in call 2 (solver)".
    first: str  # The text that the first trial has there.
    second: str
    # An earlier difference that looks like an id or a time. It may be chance, or be the cause.
    lookalike: "Parting | None" = None

    def around(self, length: int) -> tuple[str, str]:
        """Return about `length` characters of each text, from shortly before they differ."""
        pairs = enumerate(zip_longest(self.first, self.second))
        same = next((at for at, (one, other) in pairs if one != other), 0)
        start = max(0, same - length // 4) if same > length // 2 else 0

        def cut(text: str) -> str:
            return (
                "..." * bool(start) + text[start:][:length] + "..." * (len(text) > start + length)
            )

        return cut(self.first), cut(self.second)

    def on_one_line(self, length: int) -> tuple[str, str]:
        """Return `around` on single lines. If only the spacing differs, show it as escapes."""
        first, second = (" ".join(each.split()) for each in self.around(length))
        if self.first.split() == self.second.split():
            first, second = map(repr, self.around(length))
        return first, second


def spoken(message: Message | None) -> str:
    """Return a message as text, with a line for each of its tool calls."""
    if message is None:
        return _NOTHING
    uses = (f"{name}({arguments})" for name, arguments in message.tool_calls)
    return "\n".join(filter(None, [message.text, *uses]))


def shape_of(messages: Iterable[Message | None]) -> tuple[tuple[str, str], ...]:
    """Return a value that is equal for messages that differ only in ids and times."""
    return tuple((x.role if x else "", MADE_UP.sub("#", spoken(x))) for x in messages)


def is_transcribed(trial: Trial) -> bool:
    return all(call.conversation for call in trial.calls)


def first_parting(first: Trial, second: Trial) -> Parting | None:
    """Return where two trials first differ, or None if they differ only in ids and times."""
    ours, theirs = _answered(first), _answered(second)
    # Calls that overlap end in any order, so each is first set against its equal.
    left = {at: _call_shape(call) for at, call in enumerate(theirs)}
    unmatched = []
    for number, call in enumerate(ours, start=1):
        shape = _call_shape(call)
        if (at := next((at for at, each in left.items() if each == shape), None)) is None:
            unmatched.append((number, call))
        else:
            del left[at]
    if not unmatched and not left:
        return None
    if not unmatched:
        extra = theirs[min(left)]
        return Parting(
            f"{_name(min(left) + 1, extra)}, which only one made", _NOTHING, _reply(extra)
        )
    number, call = unmatched[0]
    if not left:
        return Parting(f"{_name(number, call)}, which only one made", _reply(call), _NOTHING)
    alike = [at for at in left if left[at][0] == _call_shape(call)[0]]
    alike = alike or [at for at in left if theirs[at].role == call.role]
    return _difference_within(_name(number, call), call, theirs[min(alike or left)])


def _answered(trial: Trial) -> list[Call]:
    """Return the trial's calls without the failures that were retried. A last failure stays."""
    last = trial.calls[-1] if trial.calls else None
    return [x for x in trial.calls if x.status is not CallStatus.FAILED or x is last]


def _call_shape(call: Call) -> tuple[object, object]:
    """Return the shapes of a call's request and of its reply."""
    messages, reply = call.conversation or ((), None)
    return shape_of(messages), shape_of([reply])


def _name(number: int, call: Call) -> str:
    whose = call.role or (call.purpose if call.purpose != "agent" else "")
    return f"call {number} ({whose})" if whose else f"call {number}"


def _reply(call: Call) -> str:
    reply = call.conversation.reply if call.conversation else None
    return spoken(reply) if reply or not call.message else f"({call.message})"


def _difference_within(name: str, one: Call, other: Call) -> Parting:
    """Return the first message in which two calls differ, or else their two replies."""
    ours, theirs = (x.conversation.messages if x.conversation else () for x in (one, other))
    for mine, yours in zip_longest(ours, theirs):
        if shape_of([mine]) != shape_of([yours]):
            place = _PLACES.get((mine or yours).role, "the conversation so far")
            return Parting(f"{place} in {name}", spoken(mine), spoken(yours))
    edited = next(((x, y) for x, y in zip(ours, theirs, strict=True) if x != y), None)
    place = "what looks like an id or a time"
    lookalike = Parting(place, spoken(edited[0]), spoken(edited[1])) if edited else None
    fields = sorted({field for field, _ in {*one.fields} ^ {*other.fields}})
    causes = [f"asked {one.model}, then {other.model}"] if one.model != other.model else []
    causes += [f"with another {listed(fields)}"] if fields else []
    if causes:
        return Parting(f"the reply of {name}, {', '.join(causes)}", _reply(one), _reply(other))
    same = "to the same request" + (f" but for {lookalike.place}" if lookalike else "")
    return Parting(f"the reply of {name}, {same}", _reply(one), _reply(other), lookalike)
