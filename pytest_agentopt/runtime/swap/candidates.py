"""Defines the candidates that only a swap can serve: another endpoint, or a choice at each step."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.swap.step import Step
from pytest_agentopt.wire.credentials import names_a_credential

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_SECRET_FIELD = re.compile(r'(api[-_]?key|authorization|secret|password)": "', re.IGNORECASE)
_USE_KEY_ENV = "which would be stored. Put it in an environment variable, and give key_env."


@dataclass(frozen=True)
class Model:
    """A model on another endpoint that speaks the call's format, or with other request fields.

    `key_env` names the variable that holds its key. In `body`, `None` removes a field.
    """

    name: str
    base_url: str | None = None
    key_env: str | None = None
    body: Mapping[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip()):
            raise AgentoptError(f"a model's name must be text, not {self.name!r:.60}")
        if self.base_url is not None:
            self._check_url(str(self.base_url))
            vars(self)["base_url"] = str(self.base_url)
        variable = self.key_env
        is_a_name = isinstance(variable, str) and (
            _VARIABLE.fullmatch(variable) or variable in os.environ
        )
        if variable is not None and not is_a_name:  # Not shown, as it may be the key itself.
            raise self._error('key_env takes the name of a variable, such as "OPENAI_API_KEY".')
        vars(self)["body"] = None if self.body is None else self._as_json(self.body) or None

    @property
    def label(self) -> str:
        return self.name

    @property
    def address(self) -> str:
        """Return the name with its host, because a model may take other fields on another host."""
        return f"{self.name} at {self.base_url}" if self.base_url else self.name

    @property
    def models(self) -> "tuple[Model, ...]":
        return (self,)

    def _check_url(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            is_a_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_a_url = False
        if not is_a_url or not url.isprintable() or " " in url:
            raise self._error('base_url takes an address such as "https://api.openai.com/v1".')
        if "@" in parts.netloc or any(names_a_credential(x) for x, _ in parse_qsl(parts.query)):
            raise self._error(f"base_url holds a key, {_USE_KEY_ENV}")

    def _as_json(self, body: object) -> Any:
        """Return `body` as the lockfile will give it back. Raise if it is not safe to store."""
        try:
            text = json.dumps({**body}, allow_nan=False)  # type: ignore[dict-item]
        except (TypeError, ValueError) as error:
            raise self._error(f"body takes a mapping of JSON fields: {error}") from None
        if _SECRET_FIELD.search(text):
            raise self._error(f"body holds a key, {_USE_KEY_ENV}")
        fields = json.loads(text)
        if fixed := sorted(fields.keys() & {"model", "stream"}):
            raise self._error(f"body cannot change {fixed[0]!r}.")
        return fields

    def _error(self, problem: str) -> AgentoptError:
        return AgentoptError(f"Model({self.name!r}): {problem}")


@dataclass(frozen=True)
class Escalate:
    """A candidate that starts each task with the model `first`, and may switch to `then`.

    It switches once the role has made `after` calls in this task, or once `when(step)` is true, and
    does not switch back. With neither, it switches on a repeated or malformed tool call, or on a
    tool's error.
    """

    first: str | Model
    then: str | Model
    after: int | None = None
    when: Callable[[Step], object] | None = None

    def __post_init__(self) -> None:
        vars(self).update(first=_model(self.first, self), then=_model(self.then, self))
        if self.after is not None and (type(self.after) is not int or self.after < 1):
            raise AgentoptError(f"Escalate: after takes a whole number from 1, not {self.after!r}")
        if self.when is not None and not callable(self.when):
            raise AgentoptError(f"Escalate: when takes a function of the step, not {self.when!r}")

    @property
    def label(self) -> str:
        after = [f"after={self.after}"] if self.after else []
        when = [f"when={name_of(self.when)}"] if self.when else []
        return _label("escalate", self.models, *after, *when)

    @property
    def models(self) -> tuple[Model, ...]:
        return _model(self.first, self), _model(self.then, self)


@dataclass(frozen=True)
class Draft:
    """A candidate in which `drafter` answers each step, and `checker` answers again if it matters.

    It matters if the draft calls a tool in `risky`, is malformed or, with `final`, calls no tool.
    The agent then gets only the checker's reply.
    """

    drafter: str | Model
    checker: str | Model
    risky: Iterable[str] = ()
    final: bool = False

    def __post_init__(self) -> None:
        vars(self).update(drafter=_model(self.drafter, self), checker=_model(self.checker, self))
        given = self.risky
        names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]
        if not all(isinstance(name, str) and name for name in names):
            raise AgentoptError(f"Draft: risky takes the names of tools, not {given!r:.80}")
        if not isinstance(self.final, bool):
            raise AgentoptError(f"Draft: final takes True or False, not {self.final!r}")
        vars(self)["risky"] = tuple(sorted(set(names)))

    @property
    def label(self) -> str:
        risky = [f"risky={'+'.join(self.risky)}"] if self.risky else []
        return _label("draft", self.models, *risky, *["final"] * self.final)

    @property
    def models(self) -> tuple[Model, ...]:
        return _model(self.drafter, self), _model(self.checker, self)


Candidate = Model | Escalate | Draft


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _model(given: object, owner: object) -> Model:
    if not isinstance(given, str | Model):
        kind = type(owner).__name__
        raise AgentoptError(f"{kind} takes names of models or Model(...), not {given!r:.80}")
    return given if isinstance(given, Model) else Model(str.__str__(given))


def _label(kind: str, models: Iterable[Model], *settings: str) -> str:
    return f"{kind}({','.join([*(model.name for model in models), *settings])})"
