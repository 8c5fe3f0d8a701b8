"""Takes keys out of a span.

Production's keys are seldom in this environment, so text that has a key's shape goes too.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pytest_agentopt.core.secrets import masked
from pytest_agentopt.traces.span import Said, Span, digest
from pytest_agentopt.wire.credentials import Credentials
from pytest_agentopt.wire.formats.base import Request
from pytest_agentopt.wire.formats.transcript import ToolUse

_NAMES = ("trace", "id", "parent", "name", "model", "provider", "reply_id", "label", "trace_name")


class Keys:
    """Removes the keys that the environment holds, that a record was sent with, or that look so."""

    def __init__(self) -> None:
        self._in_environment = Credentials()

    def removed_from(self, span: Span, record: dict[str, Any]) -> Span:
        known = _sent_with(record) or self._in_environment
        known.allow(span.model)

        def clean(text: str) -> str:
            text = known.redact(text) if known.found_in(text.encode(errors="replace")) else text
            return masked(text)

        names: dict[str, Any] = {name: getattr(span, name) for name in _NAMES}
        if clean(joined := "\n".join(names.values())) != joined:
            # A name that holds a key becomes its hash, so that two different ids stay different.
            names = {name: x if clean(x) == x else digest(x) for name, x in names.items()}
            span = replace(span, **names)
        return replace(span, input=_cleaned(span.input, clean), output=_cleaned(span.output, clean))


def _sent_with(record: dict[str, Any]) -> Credentials | None:
    """Return the keys in a record's logged headers, or None if it logs none.

    They are kept for this record alone, since a log may have a new token on every line.
    """
    credentials = None
    for holder in (record, record.get("request")):
        if isinstance(holder, dict):
            given = holder.get("headers") or holder.get("request_headers")
            pairs = given.items() if isinstance(given, dict) else ()
            if pairs or "api_key" in holder:
                headers = {name.lower(): str(value) for name, value in pairs}
                credentials = credentials or Credentials()
                credentials.learn(Request("", "", "", "", "", "", headers, holder))
    return credentials


def _cleaned(said: Said | None, clean: Callable[[str], str]) -> Said | None:
    if said is None:
        return None
    said = said._replace(tool_calls=tuple(ToolUse(*map(clean, x)) for x in said.tool_calls))
    if isinstance(said.value, str):
        return said._replace(value=clean(said.value))
    return said._replace(value=[x | {"content": clean(x["content"])} for x in said.value])
