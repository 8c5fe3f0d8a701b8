"""Names the role of a call whose model does not tell it."""

from collections import defaultdict
from collections.abc import Iterable

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.trial import Trial

UNNAMED = "agent"


class RoleNames:
    """A role opens its calls alike in every combo, so those with distinct models name the rest.

    That covers two roles with one model, and the agent as it stands. It is only for display.
    """

    def __init__(self, trials: Iterable[Trial]) -> None:
        self._by_opening: defaultdict[str, set[str]] = defaultdict(set)
        for trial in trials:
            for call in trial.calls:
                if call.role and (opening := _opening(call)):
                    self._by_opening[opening].add(call.role)

    def of(self, call: Call) -> str:
        if call.role:
            return call.role
        seen = sorted(self._by_opening.get(_opening(call), ()))
        possible = [role for role in seen if role in call.roles or not call.roles]
        return " or ".join(possible or call.roles) or UNNAMED


def _opening(call: Call) -> str:
    messages = call.conversation.messages if call.conversation else ()
    return messages[0].text if messages else ""
