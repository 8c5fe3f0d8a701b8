"""Takes keys out of a span. Production's are seldom in this environment, so shapes count too."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pytest_agentopt.traces.span import Said, Span, digest
from pytest_agentopt.wire.credentials import REDACTED, Credentials, names_a_credential
from pytest_agentopt.wire.formats.base import Request

_PREFIXES = ("sk-", "xai-", "gsk_", "hf_", "ghp_", "github_pat_", "xoxb-", "AIza", "AKIA", "ASIA")
_KEY_SHAPE = re.compile(
    rf"(?:(?<![\w-])|(?<=\\n))(?:{'|'.join(_PREFIXES)})(?=[a-z_-]{{0,200}}[A-Z\d])[\w-]{{16,}}"
    r"|(?<=Bearer )[\w.~+/=-]{16,}"
)
_SHORTEST_KEY = 16
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])([\w-]{1,60}+)(\\?["']?\s?[:=]\s?\\?["']?(?:Basic )?)[\w.~+/-]{16,}=*"""
)
_NAMES = ("trace", "id", "parent", "name", "model", "reply_id", "label")


class Keys:
    def __init__(self) -> None:
        self._in_environment = Credentials()

    def removed_from(self, span: Span, record: dict[str, Any]) -> Span:
        known = _sent_with(record) or self._in_environment
        known.allow(span.model)

        def clean(text: str) -> str:
            text = known.redact(text) if known.found_in(text.encode(errors="replace")) else text
            if max(map(len, text.split(" "))) < _SHORTEST_KEY:  # Far quicker than the patterns.
                return text
            return _NAMED_VALUE.sub(_if_a_key, _KEY_SHAPE.sub(REDACTED, text))

        names: dict[str, Any] = {name: getattr(span, name) for name in _NAMES}
        if clean(joined := "\n".join(names.values())) != joined:
            # A hash, since two ids must stay two.
            names = {name: x if clean(x) == x else digest(x) for name, x in names.items()}
            span = replace(span, **names)
        return replace(span, input=_cleaned(span.input, clean), output=_cleaned(span.output, clean))


def _sent_with(record: dict[str, Any]) -> Credentials | None:
    """For this record alone, since a log may have a new token on every line."""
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


def _if_a_key(found: re.Match[str]) -> str:
    return found[1] + found[2] + REDACTED if names_a_credential(found[1]) else found[0]


def _cleaned(said: Said | None, clean: Callable[[str], str]) -> Said | None:
    if said is None:
        return None
    if isinstance(said.value, str):
        return said._replace(value=clean(said.value))
    return said._replace(value=[x | {"content": clean(x["content"])} for x in said.value])
