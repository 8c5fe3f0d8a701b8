"""A trial's swaps: the task that rewrites its calls, and what to say when one goes wrong."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from pytest_agentopt.core.calls import Call, calls_seen
from pytest_agentopt.metering.run_state import RunState
from pytest_agentopt.metering.scope import Scope
from pytest_agentopt.metering.stops import CannotSwap, Stop
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.swap.candidates import Model
from pytest_agentopt.runtime.swap.install import install
from pytest_agentopt.runtime.swap.matching import Asked, Written
from pytest_agentopt.runtime.swap.task import Task, keys_for
from pytest_agentopt.wire.credentials import PLACEHOLDER
from pytest_agentopt.wire.formats.base import Json

_DECLINES_A_FIELD = re.compile(
    r"unsupported|(not|n't) (be )?(support|permitted|allowed|available|enabled|recogni[sz]ed)"
    r"|unknown|unrecogni[sz]ed|unexpected|deprecated|cannot (both )?be|extra(neous)? ",
    re.IGNORECASE,
)
_USE_INSTEAD = re.compile(r"""use ['"`]?(\w+)['"`]? instead""", re.IGNORECASE)
# Without one of these it would be another agent.
_THE_TASK = {
    *("model", "stream", "messages", "input", "contents", "prompt", "system", "instructions"),
    *("tools", "toolConfig", "systemInstruction", "type"),
}


class TrialSwaps:
    def __init__(self, run: RunState, scope: Scope, halt: Callable[[Stop], NoReturn]) -> None:
        install()
        self.task = Task(scope.name, scope.swaps, run.formats, self._fail)
        self._run, self._scope, self._halt = run, scope, halt
        self._seen: list[Asked] = []

    def note(self, written: Written) -> Asked:
        """Hears of each of the agent's calls before it is matched."""
        if not self._seen:  # Only now, as a fixture may set a key.
            stand_in = PLACEHOLDER if self._run.cache.mode == "only" else ""
            try:
                self.task.keys = keys_for((x for _, x in self.task.roles.values()), stand_in)
            except AgentoptError as error:
                self._halt(CannotSwap(str(error)))
        self._run.credentials.learn(written.request)
        asked = written.asked(self._run.redact, self._scope.longest_system)
        self._seen.append(asked)
        return asked

    def advise(self, rejected: Call, body: Json, warn: Callable[[str], None]) -> None:
        """Gives the fix, if the provider's message names a field of the request as unwelcome."""
        role, name, message = rejected.roles[0], rejected.model, rejected.message
        model = next((x for x in self.task.roles[role][1].models if x.name == name), None)
        found = [
            (len(path), -named.start(), path, value)
            for path, value in _fields(body)
            if (named := re.search(_spellings(path[-1]), message, re.IGNORECASE))
        ]
        if not (model and found and _DECLINES_A_FIELD.search(message)):
            return
        *_, path, value = max(found, key=lambda each: each[:2])
        fix: dict[str, Any] = {path[-1]: None}
        if (other := _USE_INSTEAD.search(message)) and other[1] != path[-1]:
            fix[other[1]] = value
        for parent in reversed(path[:-1]):
            fix = {parent: fix}
        warn(
            f"{name} rejects the field {'.'.join(path)!r}, which the agent sends. As a candidate "
            f"for {role}, write {_source(model, _with(model.body or {}, fix))}."
        )

    def _fail(self, problem: str) -> NoReturn:
        self._halt(CannotSwap(f"{problem} {calls_seen(self._seen)}"))


def _fields(body: Json, *parents: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in body.items():
        if name not in _THE_TASK:
            yield (*parents, name), value
            if isinstance(value, dict) and "schema" not in name.lower():
                yield from _fields(value, *parents, name)


def _spellings(field: str) -> str:
    """Google's messages say `thinking_budget` for `thinkingBudget`."""
    words = re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+", field) or [re.escape(field)]
    return rf"(?<![\w-]){'[_ ]?'.join(words)}(?![\w-])"


def _with(body: Json, fix: Json) -> dict[str, Any]:
    both = (x for x in fix if isinstance(fix[x], dict) and isinstance(body.get(x), dict))
    return {**body, **fix, **{name: _with(body[name], fix[name]) for name in both}}


def _source(model: Model, body: Json) -> str:
    where = {"base_url": model.base_url, "key_env": model.key_env}
    given = "".join(f", {name}={json.dumps(value)}" for name, value in where.items() if value)
    return f"Model({json.dumps(model.name)}{given}, body={repr(body).replace(chr(39), chr(34))})"
