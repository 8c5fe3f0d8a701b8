"""Decides which calls are a role's, and records what the agent asked for in each."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from types import FrameType
from typing import NamedTuple

from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.wire.formats.conversation import first_user_text, system_of, tools_of
from pytest_agentopt.wire.formats.registry import EMBEDDINGS, Recognised
from pytest_agentopt.wire.model_names import naming

KEYS = ("model", "system", "user", "tool", "caller")
Match = Mapping[str, str]
"""A role's entry in `swap`. With no key, it matches every call that generates text."""

_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_NOT_THE_AGENT = {"pytest_agentopt", "__main__", *sys.stdlib_module_names}


class Asked(NamedTuple):
    """A call as the agent wrote it, in the terms of `swap`."""

    model: str
    system: str  # The start of the system prompt, with single spaces.
    tools: tuple[str, ...]
    callers: tuple[str, ...]  # The agent's own functions on the stack, innermost first.
    generates_text: bool = True  # This is False for embeddings and reranking.
    user: str = ""  # The start of the first user message, where that may tell roles apart.


class Written:
    """A request as the agent wrote it, about to leave. A part is read only if a match needs it."""

    def __init__(self, found: Recognised, content: bytes) -> None:
        self.request, self.format, self.model = found
        self.content = content
        # A Bedrock path does not tell what kind of model it leads to.
        self.generates_text = self.format not in EMBEDDINGS and not (
            self.format.vendor == "aws" and ("embed" in self.model or "rerank" in self.model)
        )

    @cached_property
    def system(self) -> str:
        return system_of(self.request.body)

    @cached_property
    def user(self) -> str:
        return first_user_text(self.request.body)

    def fits(self, match: Match) -> bool:
        """Return whether the request meets every key of a role's entry in `swap`."""
        model, system, user, tool, caller = map(match.get, KEYS)
        return (
            bool(naming(self.model, {model: model}) if model else self.generates_text)
            and (not system or _has_phrase(self.system, system))
            and (not user or _has_phrase(self.user, user))
            and (not tool or tool in tools_of(self.request.body))
            and (not caller or any(names_it(caller, _name(each)) for each in frames()))
        )

    def asked(self, redact: Callable[[str], str], longest: int, *, with_user: bool) -> Asked:
        """Return a record of the request, with its prompts redacted and cut to `longest`."""
        own = tuple(dict.fromkeys(_name(each) for each in frames() if _is_the_agents(each)))
        tools, system = tuple(tools_of(self.request.body)), redact(_spaced(self.system))[:longest]
        user = redact(_spaced(self.user))[:longest] if with_user else ""
        return Asked(self.model, system, tools, own, self.generates_text, user)


def read_match(role: str, given: object) -> Match:
    """Check a role's entry in `swap`, and return it with its keys in order and single spaces."""
    if given is True:
        return {}
    if not isinstance(given, Mapping):
        example = '{"system": "You write plans"}'
        raise AgentoptError(f"swap, for {role!r}: give a mapping such as {example}, not {given!r}")
    for key, text in given.items():
        if key not in KEYS:
            raise AgentoptError(f"swap, for {role!r}: {unknown_name('key', key, KEYS)}")
        if not (isinstance(text, str) and text.strip()):
            raise AgentoptError(f"swap, for {role!r}: {key} takes text, not {text!r:.80}")
    return {key: _spaced(given[key]) for key in KEYS if key in given}


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _has_phrase(text: str, phrase: str) -> bool:
    """Return whether the text has the phrase, whatever its spacing.

    Evening out the spacing is slow, so the text is first tried as it is.
    """
    return phrase in text or (max(phrase.split(), key=len) in text and phrase in _spaced(text))


def names_it(caller: str, function: str) -> bool:
    """Return whether a match's `caller` names this function, given by its full dotted name.

    A module stands for all that is in it, and a package in front may be left out.
    """
    return f".{caller}." in f".{function}."


def frames() -> Iterator[FrameType]:
    """Yield the frames of the current stack, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        yield frame


def _name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}".replace(".<locals>", "")


def _is_the_agents(frame: FrameType) -> bool:
    return _is_own_code(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)


@lru_cache(maxsize=1024)
def _is_own_code(module: str, file: str) -> bool:
    in_a_library = any(folder in file for folder in _LIBRARY_FOLDERS)
    return not in_a_library and module.partition(".")[0] not in _NOT_THE_AGENT
