"""Reads a selector's options, which are its keyword-only arguments, from values or text.

An option's annotation says how to read it. A reader raises `ValueError` with the words for what the
value should have been.
"""

from collections.abc import Callable, Mapping
from configparser import ConfigParser
from dataclasses import dataclass
from inspect import Parameter, signature
from math import inf, isfinite, nan
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pytest_agentopt.runtime.errors import AgentoptError, unknown_name


@dataclass(frozen=True)
class Number:
    """Reads a number, and says what it should have been if it is not in range."""

    wording: str = "a number"
    low: float = -inf
    high: float = inf
    whole: bool = False
    ends: str = "[]"  # Which ends of the range belong to it, in interval notation.

    def __call__(self, value: Any) -> float:
        try:
            number = nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            number = nan
        above = number >= self.low if self.ends[0] == "[" else number > self.low
        below = number <= self.high if self.ends[1] == "]" else number < self.high
        if not (isfinite(number) and above and below) or (self.whole and number % 1):
            raise ValueError(self.wording)
        return int(number) if self.whole else number


def flag(value: object) -> bool:
    """Read a truth value, such as `true`, `no`, `on` or `0`."""
    if (truth := ConfigParser.BOOLEAN_STATES.get(str(value).strip().casefold())) is None:
        raise ValueError("true or false")
    return truth


def one_of(*words: str) -> Callable[[object], str]:
    """Return a reader that accepts only these words."""

    def read(value: object) -> str:
        if (word := str(value).strip().casefold()) not in words:
            raise ValueError(" or ".join(words))
        return word

    return read


Count = Annotated[int, Number("a whole number of 1 or more", 1, whole=True)]
Positive = Annotated[float, Number("a number above 0", 0, ends="(]")]
Probability = Annotated[float, Number("a number above 0 and below 1", 0, 1, ends="()")]
Score = Annotated[float, Number("a number from 0 to 1", 0, 1)]
Share = Annotated[float, Number("a share above 0 and at most 1", 0, 1, ends="(]")]

_READERS: dict[object, Callable[[Any], object]] = {
    bool: flag,
    int: Number("a whole number", whole=True),
    float: Number(),
    str: str,
}


def declared_options(selector: type) -> dict[str, Parameter]:
    """Return the keyword-only parameters of the selector's class."""
    parameters = signature(selector, eval_str=True).parameters
    return {name: each for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}


def read_options(
    name: str, selector: type, given: Mapping[str, object], shared: Mapping[str, object]
) -> dict[str, Any]:
    """Check and convert `given`. `shared` has the types of options that every selector takes."""
    declared = declared_options(selector)
    kinds = {**shared, **{key: each.annotation for key, each in declared.items()}}
    options = {}
    for typed, value in given.items():
        key = typed.strip().replace("-", "_")
        if key not in kinds:
            raise AgentoptError(f"{name}: {unknown_name('option', typed, kinds)}")
        if value is None:
            continue
        try:
            options[key] = _reader(kinds[key])(value)
        except ValueError as error:
            raise AgentoptError(f"{name}: option {key} must be {error}, not {value!r}") from None
    for key, each in declared.items():
        if each.default is each.empty and key not in options:
            raise AgentoptError(f"{name} needs the option {key}: add --agentopt-option {key}=VALUE")
    return options


def _reader(kind: Any) -> Callable[[Any], object]:
    """Return the function that reads a value for this annotation."""
    if get_origin(kind) in (Union, UnionType):
        return _reader(next(each for each in get_args(kind) if each is not NoneType))
    if get_origin(kind) is Annotated:
        plain, extra = get_args(kind)[:2]
        return extra if callable(extra) else _reader(plain)
    return _READERS.get(kind, lambda value: value)
