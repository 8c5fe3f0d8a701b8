"""Changes a request's field so that another model accepts it, going by the provider's error.

A rejection says that a field is not supported, has another name, is past a ceiling or must have one
value. It names one fault at a time. A mend is kept only once a request with it has been answered.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.plain_yaml import OneLine
from pytest_agentopt.wire.blame import strings_in
from pytest_agentopt.wire.formats.base import Json
from pytest_agentopt.wire.formats.fields import dig

REJECTING = (400, 422)  # The HTTP statuses with which providers reject a field.
_ACTIONS = ("remove", "rename", "at_most", "set")
# These fields state the task itself. Changing one, or anything inside one, would give the model
# another task, so they are never mended.
_THE_TASK = re.compile(
    r"model|stream|n|messages|input|contents|prompt|system.*|instructions|type|tools|functions"
    r"|tool_?(choice|config)|function_call|(response_?)?format|.*schema.*|response_?mime_?type"
    r"|conversation|previous_response_id|cached_?content",
    re.I,
)
# This matches an error's words for such a part of the task.
_TASK_FEATURE = re.compile(
    r"\btool(s| use| call\w*|_choice)\b|function call\w*|response_format|json.?schema"
    r"|structured output|output.?format|\bsystem\W? (with|message|role|prompt|instruction)",
    re.I,
)
_DECLINED = re.compile(
    r"un(supported|known|recogni[sz]ed|expected)|deprecated|extra(neous)? (input|key|field)"
    r"|(not|n't) (be )?(support|permitted|allowed|available|enabled|recogni[sz]ed)|that support"
    r"|cannot (both )?be|only (be|the default)|only works",
    re.I,
)
_CEILING = re.compile(
    r"too large|at most|maximum|exceeds|less than|\brange\b|\d ?> ?\d|above|up to", re.I
)
# An error about the prompt's length says nothing of other requests, so it gets no mend.
_OF_THIS_PROMPT = re.compile(r"context (length|limit|window)|input length", re.I)
_NAME = r"""['"`]?([\w.]*\w)['"`]?"""
_RENAMED = re.compile(rf"use {_NAME} instead", re.I)
_REQUIRED = re.compile(rf"\bset {_NAME} to {_NAME}|{_NAME} must be set to {_NAME}", re.I)
_NUMBER = re.compile(r"(?<![\w.:/-])(\d[\d,]*\d|\d)(\.\d+)?(?![\w-])( \(exclusive\))?")
# These words are too common in fields' names to identify one.
_SAYS_LITTLE = ("max", "config", "tokens", "options", "generation", "inference", "output", "top")


class Mend(NamedTuple):
    """One change to a field of a request, which makes a model accept it."""

    field: str  # The field's path, with a dot between the levels of a nested one.
    action: str  # One of `_ACTIONS`.
    value: str | float | bool | None = None  # The new name, the ceiling, or the value.

    def __str__(self) -> str:
        verb = {"rename": "renamed", "at_most": "lowered", "set": "set"}.get(self.action)
        return f"{self.field} {verb} to {self.value!r}" if verb else f"{self.field} removed"

    def as_plain(self) -> dict[str, Any]:
        """Return the mend as a lockfile holds it."""
        return OneLine({"field": self.field, self.action: self.action == "remove" or self.value})

    @classmethod
    def from_plain(cls, plain: object) -> "Mend":
        given = dict(plain) if isinstance(plain, dict) else {}
        kinds = {"remove": bool, "rename": str, "at_most": (int, float), "set": (str, int, float)}
        field, action = given.pop("field", None), next(iter(given), "")
        if not (isinstance(field, str) and isinstance(given.get(action), kinds.get(action, ()))):  # type: ignore[arg-type]
            raise AgentoptError(f"a mend has a field, and one of: {', '.join(_ACTIONS)}.")
        return cls(field, action, None if action == "remove" else given[action])


Mends = Mapping[str, Mapping[str, tuple[Mend, ...]]]
"""The mends that each model needs, by role and then by the model's `address`."""


def mended(body: Json, mends: Iterable[Mend]) -> Json:
    """Return a request's body with the mends made. The original is not changed."""
    for mend in mends:
        body = _with(body, mend.field.split("."), mend)
    return body


def _with(body: Json, path: list[str], mend: Mend) -> Json:
    name, value = path[0], body.get(path[0])
    if path[1:]:
        inner = _with(value if isinstance(value, dict) else {}, path[1:], mend)
        return {**body, name: inner} if inner or value else body
    if mend.action == "set":
        return {**body, name: mend.value}
    if mend.action == "at_most":
        is_over = isinstance(value, int | float) and value > float(mend.value or 0)
        return {**body, name: mend.value} if is_over else body
    rest = {key: each for key, each in body.items() if key != name}
    return {str(mend.value): value, **rest} if mend.action == "rename" and name in body else rest


def mend_for(error: Any, body: Json) -> Mend | None:
    """Return the change to `body` that the provider's error asks for, if it asks for a safe one."""
    text = _text_of(error, body)
    if _OF_THIS_PROMPT.search(text):
        return None
    if required := _REQUIRED.search(text):
        name, word = filter(None, required.groups())
        is_literal = re.fullmatch(r"true|false|\d+(\.\d+)?", word)
        path = _named_field(name, body) or tuple(name.removeprefix("parameter.").split("."))
        if not (any(map(_THE_TASK.fullmatch, path)) or isinstance(dig(body, *path), dict | list)):
            return Mend(".".join(path), "set", json.loads(word) if is_literal else word)
    param = str(dig(error, "error", "param") or dig(error, "param") or "")
    if not (path := _named_field(text, body, param)):
        return None
    field, value = ".".join(path), dig(body, *path)
    if (other := _RENAMED.search(text)) and other[1] != path[-1]:
        is_a_plain_name = "." not in other[1] and not _THE_TASK.fullmatch(other[1])
        if is_a_plain_name and not re.search(rf"value.*{re.escape(other[1])}", text, re.I):
            return Mend(field, "rename", other[1])
    if _CEILING.search(text) and (ceiling := _ceiling_under(value, text)):
        return Mend(field, "at_most", ceiling)
    return Mend(field, "remove") if _DECLINED.search(text) else None


def lacks_what_the_task_needs(error: Any, body: Json) -> bool:
    """Return whether the model declines the task itself, such as its tools or its schema."""
    text = _text_of(error, body)
    return bool(_DECLINED.search(text) and _TASK_FEATURE.search(text)) and not mend_for(error, body)


def _text_of(error: Any, body: Json) -> str:
    """Return an error's text without the model's name, which may hold a number or "thinking"."""
    return " ".join(strings_in(error)).replace(str(body.get("model")), "")


def _named_field(text: str, body: Json, param: str = "") -> tuple[str, ...]:
    """Return the path of the field that `param` names, or else the one that the text names best."""
    paths = list(_optional_fields(body))
    if exact := next((path for path in paths if ".".join(path) == param), None):
        return exact
    if param and _THE_TASK.fullmatch(re.split(r"[.\[]", param)[0]):
        return ()
    for spelling in (_spelt_whole, _spelt_in_part):
        found = [
            (-named.start(), path) for path in paths if (named := spelling(path[-1]).search(text))
        ]
        # "thinking.budget_tokens" is about the inner field, though it names the outer one first.
        inmost = [x for x in found if not any(y[1][:-1] == x[1] for y in found)]
        if inmost and (spelling is _spelt_whole or not _TASK_FEATURE.search(text)):
            return max(inmost)[1]
    return ()


def _optional_fields(body: Json, *parents: str) -> Iterator[tuple[str, ...]]:
    """Yield the path of each field that is no part of the task, and holds none."""
    for name, value in body.items():
        if not _THE_TASK.fullmatch(name) and "." not in name:
            inner = value if isinstance(value, dict) else {}
            if not any(_THE_TASK.fullmatch(key) for key in inner if key != "type"):
                yield (*parents, name)
            yield from _optional_fields(inner, *parents, name)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+", name)]


def _spelt_whole(name: str) -> re.Pattern[str]:
    """Return a pattern for a field's name in any spelling: `max_tokens` or "maximum tokens"."""
    words = ("max(imum)?" if word == "max" else word for word in _words(name))
    return re.compile(rf"(?<![\w-]){'[_ ]?'.join(words) or re.escape(name)}(?![\w-])", re.I)


def _spelt_in_part(name: str) -> re.Pattern[str]:
    """Return a pattern for any telling word of a field's name.

    For example, Google says "Penalty is not enabled" of `presencePenalty`.
    """
    words = [word for word in _words(name) if word not in _SAYS_LITTLE and len(word) > 4]
    return re.compile(rf"\b({'|'.join(words) or '(?!)'})\b", re.I)


def _ceiling_under(value: object, text: str) -> float | None:
    """Return the largest positive number in the text that is below `value`, or None."""
    if not isinstance(value, int | float):
        return None
    numbers = (
        json.loads(whole.replace(",", "").lstrip("0").rjust(1, "0") + fraction) - bool(exclusive)
        for whole, fraction, exclusive in _NUMBER.findall(text)
    )
    return max((number for number in numbers if 0 < number < value), default=None)
