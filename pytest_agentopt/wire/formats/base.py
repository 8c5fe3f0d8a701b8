"""Defines `WireFormat`, which reads one provider's API, and the records that it fills in.

Plugins subclass `WireFormat` to add an API.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

Json = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Tokens:
    """A call's token counts.

    `input` includes cache reads and writes, and `output` includes reasoning.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


@dataclass(slots=True)
class Request:
    """A POST whose body is a JSON object."""

    url: str
    scheme: str
    host: str  # It includes the port.
    hostname: str
    path: str  # It is still percent-encoded.
    query: str
    headers: Mapping[str, str]  # Names are in lower case.
    body: Json


@dataclass(frozen=True, slots=True)
class Usage:
    """What a provider bills for one reply.

    `counts` has the names of genai-prices, such as `input_tokens` and `cache_read_tokens`. Input
    includes cache reads and writes, and output includes reasoning. Hosted tools that genai-prices
    has no name for are counted as `image_generations` and `hosted_tool_calls`.
    """

    counts: dict[str, int]
    context: dict[str, str] = field(default_factory=dict)  # It picks a price, as a tier does.
    cost_usd: float | None = None  # The charge, if the provider states it.
    # Further steps billed in the same reply, each with its model. "" means the reply's own model.
    others: "tuple[tuple[str, Usage], ...]" = ()

    @property
    def tokens(self) -> Tokens:
        get = self.counts.get
        return Tokens(
            get("input_tokens", 0),
            get("output_tokens", 0),
            get("cache_read_tokens", 0),
            get("cache_write_tokens", 0),
            get("output_reasoning_tokens", 0),
        )


@dataclass(slots=True)
class Reading:
    """What has been learned from a reply so far."""

    model: str = ""
    usage: Usage | None = None
    error: Any = None  # What the provider sent in place of an answer, in a 200.
    has_output: bool = False
    stop_reason: str = ""  # It is spelled as the provider spells it.
    job: str = ""  # The id of a background response, whose usage comes with a later poll.
    # The rest matter only in a stream.
    usage_is_final: bool = False  # The usage is the whole call's, and not a running total.
    usage_is_next: bool = False  # The answer is over, and only its usage is still to come.
    complete: bool = False  # Nothing would be missing if the stream ended here.
    ended: bool = False  # Nothing follows.
    notes: dict[str, Any] = field(default_factory=dict)  # The format's state between events.


class WireFormat(ABC):
    """One provider's API: how to recognise a call to it, and how to read the reply."""

    path: re.Pattern[str]
    """A request's body is read only if this is found in its path."""

    prompt_fields: tuple[str, ...] = ()
    """If any are given, a body with none of them is not a call to a model."""

    notable: re.Pattern[bytes] | None = None
    """If given, a stream's events that lack it are not parsed while the answer is under way."""

    vendor: str = ""
    """Whose API this is. A limit on calls in flight by this name also covers unknown hosts."""

    marks_output: bool = False
    """Whether `read` sets `has_output` for every answer, so that a reply without it is empty."""

    model_in_path: re.Pattern[str] | None = None
    """If its first group is in a request's path, that names the model."""

    endpoint: re.Pattern[str] | None = None
    """The end of a request's path that follows a base URL. By default, what `path` finds."""

    key_header: tuple[str, str] = ("authorization", "Bearer {}")
    """The name of the header that carries a key, and the template of its value."""

    def has_prompt(self, request: Request) -> bool:
        return not self.prompt_fields or any(name in request.body for name in self.prompt_fields)

    def model_in(self, path: str) -> str:
        """Return the model that a request's path names, or "" if it names none."""
        found = self.model_in_path.search(path) if self.model_in_path else None
        return unquote(found[1] or "") if found else ""

    def model(self, request: Request) -> str | None:
        """Return the model asked for, or None if this is not a call in this format after all."""
        model = self.model_in(request.path) or request.body.get("model")
        return model if isinstance(model, str) else None

    @abstractmethod
    def read(self, event: Json, reading: Reading) -> None:
        """Update `reading` from a whole reply, or from one event of a stream."""

    def read_headers(self, headers: Mapping[str, str], reading: Reading) -> None:  # noqa: B027
        """Update `reading` from the headers, before the body. Some providers report usage there."""

    def seller(self, request: Request) -> str | None:
        """Return the genai-prices provider whose prices apply even on an unknown host, if any."""
        return None

    def cacheable(self, request: Request) -> bool:
        """Return whether a stored reply can stand in for sending this request."""
        return True

    def asking_for_usage(self, request: Request) -> Json | None:
        """Return the body to send instead, if this one would bring a stream with no usage."""
        return None

    def is_only_usage(self, event: Json) -> bool:
        """Return whether this is the extra event that `asking_for_usage` asked for."""
        return False
