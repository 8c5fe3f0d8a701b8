"""Names the role of a call whose model does not tell it."""

from collections import defaultdict
from collections.abc import Iterable

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.trial import Trial

UNNAMED = "agent"


class RoleNames:
    """Guesses a call's role from its first message. The guess is only for display.

    A role opens its calls alike in every combo, so the calls whose role is known name the others.
    That covers two roles with one model, and the agent as it stands.
    """

    def __init__(self, trials: Iterable[Trial]) -> None:
        self._by_opening: defaultdict[str, set[str]] = defaultdict(set)
        for trial in trials:
            for call in trial.calls:
                if call.role and (opening := _opening(call)):
                    self._by_opening[opening].add(call.role)

    def of(self, call: Call) -> str:
        """Return the call's role, or every role that it could be, joined by "or"."""
        if call.role:
            return call.role
        seen = sorted(self._by_opening.get(_opening(call), ()))
        possible = [role for role in seen if role in call.roles or not call.roles]
        return " or ".join(possible or call.roles) or UNNAMED


def _opening(call: Call) -> str:
    messages = call.conversation.messages if call.conversation else ()
    return messages[0].text if messages else ""
