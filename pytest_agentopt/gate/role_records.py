"""Records each role in a baseline, so that a gate with no store can say what changed.

A record has no text. A prompt is known by digests of the start and the end that all its calls
share.
"""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from os.path import commonprefix
from typing import NamedTuple

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.wire.outcome import CallStatus

# A text of fewer characters is shared by chance, and its digest would give it away.
_SHORTEST_PART = 8
_DATAPOINTS_KEPT = 12  # A record has the input tokens of this many datapoints.
_MOST_UNNAMED_ROLES = 6
_MESSAGES = ("system", "user")


class RoleRecord(NamedTuple):
    """What a baseline keeps of one role."""

    models: tuple[str, ...]
    cost_share: float  # Its share of the known cost of all calls.
    # The length and digest of each fixed part, such as "system start". It is empty if the run kept
    # no transcripts.
    prompt: Mapping[str, str]
    fixed_chars: int  # The length of those parts together.
    first_inputs: Mapping[str, int]  # The input tokens of its first call, on a few datapoints.


class RoleCalls(NamedTuple):
    """One role's answered calls in one trial."""

    trial: Trial
    calls: list[Call]

    def text(self, message: str) -> str:
        """Return the system prompt or the first user message of the first call."""
        said = self.calls[0].conversation
        return next((x.text for x in said.messages if x.role == message), "") if said else ""


def calls_by_role(trials: Iterable[Trial]) -> dict[str, list[RoleCalls]]:
    """Return each role's answered calls, trial by trial.

    Calls with no role are told apart by their first message, and are named "call 1", "call 2" and
    so on within each trial.
    """
    found: dict[str, list[RoleCalls]] = {}
    for trial in trials:
        own: dict[str, list[Call]] = {}
        numbers: dict[object, int] = {}
        for call in trial.agent_calls:
            if call.status is CallStatus.OK:
                opening = call.conversation.messages[:1] if call.conversation else call.model
                number = numbers.setdefault(call.role or opening, len(numbers) + 1)
                role = call.role or f"call {min(number, _MOST_UNNAMED_ROLES)}"
                own.setdefault(role, []).append(call)
        for role, calls in own.items():
            found.setdefault(role, []).append(RoleCalls(trial, calls))
    return found


def records_of(trials: Iterable[Trial]) -> dict[str, RoleRecord]:
    by_role = calls_by_role(each for each in trials if each.is_evidence)
    shares = cost_shares(by_role)
    return {role: _record(by_role[role], shares[role]) for role in sorted(by_role)}


def cost_shares(by_role: Mapping[str, Sequence[RoleCalls]]) -> dict[str, float]:
    usd = {
        role: sum(x.known_usd for each in own for x in each.calls) for role, own in by_role.items()
    }
    total = sum(usd.values()) or 1.0
    return {role: each / total for role, each in usd.items()}


def models_of(own: Sequence[RoleCalls]) -> tuple[str, ...]:
    return tuple(sorted({call.model for each in own for call in each.calls}))


def fixed_parts(own: Sequence[RoleCalls]) -> dict[str, str]:
    """Return the text with which each message starts, and ends, in all of these calls."""
    parts = {}
    for message in _MESSAGES:
        texts = [each.text(message) for each in own]
        parts[f"{message} start"] = commonprefix(texts)  # noqa: RUF071 - These are not paths.
        parts[f"{message} end"] = commonprefix([text[::-1] for text in texts])[::-1]  # noqa: RUF071
    return {name: text for name, text in parts.items() if len(text) >= _SHORTEST_PART}


def fixed_chars(own: Sequence[RoleCalls]) -> int:
    """Return how many characters of their prompts all of these calls share.

    A message that is the same throughout is both its start and its end, and counts once.
    """
    parts = fixed_parts(own)
    return sum(
        min(
            len(parts.get(f"{message} start", "")) + len(parts.get(f"{message} end", "")),
            *(len(each.text(message)) for each in own),
        )
        for message in _MESSAGES
    )


def changed_messages(record: RoleRecord, own: Sequence[RoleCalls]) -> list[str]:
    """Return the messages of which most calls now lack a part that all of the baseline's had."""

    def has(each: RoleCalls, part: str, kept: str) -> bool:
        (message, end), length = part.split(), int(kept.split()[0])
        text = each.text(message)
        return _described(text[:length] if end == "start" else text[-length:]) == kept

    own = [each for each in own if each.calls[0].conversation]
    lost = (x for x in record.prompt.items() if 2 * sum(has(y, *x) for y in own) < len(own))
    return list(dict.fromkeys(part.split()[0] for part, _ in lost))


def place_in_order(datapoint: str, commit: str = "") -> bytes:
    """Return the key by which a gate orders its datapoints, whatever their order in the file."""
    return sha256(f"gate {commit}{datapoint!a}".encode()).digest()


def _record(own: Sequence[RoleCalls], cost_share: float) -> RoleRecord:
    inputs = {x.trial.datapoint: x.calls[0].tokens.input for x in own[::-1] if x.calls[0].tokens}
    # Keep the datapoints that come first in a gate's order, which an early stop has still run.
    first = sorted(inputs, key=place_in_order)[:_DATAPOINTS_KEPT]
    return RoleRecord(
        models_of(own),
        round(cost_share, 3),
        {name: _described(text) for name, text in fixed_parts(own).items()},
        fixed_chars(own),
        {key: inputs[key] for key in sorted(first)},
    )


def _described(text: str) -> str:
    """Return the text's length and digest, as a record keeps them."""
    return f"{len(text)} {sha256(text.encode(errors='replace')).hexdigest()[:8]}"
