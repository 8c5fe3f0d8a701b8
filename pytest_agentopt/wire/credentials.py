"""Keeps keys out of what is written, and stands in for them where a run needs none."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pytest_agentopt.wire.formats.base import Request

REDACTED = "[redacted]"
PLACEHOLDER = "agentopt-replay-only"
_CREDENTIAL_NAME = re.compile(
    r"(^|[-_])(authorization|auth|(api)?key|token|secret|password|sig(nature)?|cookie)$", re.I
)
_VARIABLE_ENDINGS = ("_KEY", "_TOKEN", "_SECRET", "_KEY_ID", "_PASSWORD", "_TOKEN_BEDROCK")
# The lookahead spares a port and a query, as in `http://shop:8080?mail=a@b.c`.
URL_PASSWORD = re.compile(
    r"""(?P<start>://[^\s:/@"']*:)(?!\d+\?\w+=)(?P<password>[^\s/"']+)(?=@)"""
)
_AWS_KEY_ID = re.compile(r"Credential=([^/]+)/")

# For each key's variable, these are the others that an SDK accepts in its place.
_KEY_VARIABLES = {
    "ANTHROPIC_API_KEY": ("ANTHROPIC_AUTH_TOKEN",),
    "AZURE_OPENAI_API_KEY": ("AZURE_OPENAI_AD_TOKEN",),
    "CO_API_KEY": (),
    "DEEPSEEK_API_KEY": (),
    "GEMINI_API_KEY": ("GOOGLE_API_KEY",),
    "GROQ_API_KEY": (),
    "MISTRAL_API_KEY": (),
    "OPENAI_API_KEY": (),
    "OPENROUTER_API_KEY": (),
    "TOGETHER_API_KEY": (),
    "XAI_API_KEY": (),
}
_AWS_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_AWS_ALTERNATIVES = ("AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_SHARED_CREDENTIALS_FILE")


@lru_cache(maxsize=1024)
def names_a_credential(name: str) -> bool:
    """Return whether a header, a query parameter or a setting of this name holds a secret."""
    return bool(_CREDENTIAL_NAME.search(name)) and "idempotency" not in name


class Credentials:
    """Knows every key that a request has carried or the environment has held, by its value."""

    def __init__(self) -> None:
        self._sent: set[str] = set()
        self._in_variables: dict[str, str] = {}  # This says where each value was found.
        self._models: set[str] = set()
        self._environment: dict[Any, Any] = {}

    def learn(self, request: Request) -> None:
        headers = request.headers
        values = [headers[name] for name in filter(names_a_credential, headers)]
        if request.query or "@" in request.url:
            url = urlsplit(request.url)
            values += [value for name, value in parse_qsl(url.query) if names_a_credential(name)]
            values.append(url.password or "")
        if "api_key" in request.body:
            values.append(str(request.body["api_key"]))
        self._sent.update(filter(_could_be_a_key, map(_key_in, values)))

    def allow(self, model: str) -> None:
        """Treat a model's name as no secret, though a variable such as MODEL_KEY may hold it."""
        self._models.add(model)

    def redact(self, text: str) -> str:
        """Return the text with each known key replaced by `[redacted]`."""
        for secret in sorted(self._secrets(), key=len, reverse=True):
            text = text.replace(secret, REDACTED)
        return text

    def found_in(self, data: bytes) -> str:
        """Return a description of a key that `data` holds, or "" if it holds none."""
        for secret in self._secrets():
            if secret.encode(errors="replace") in data:
                return self._in_variables.get(secret, "a key")
        return ""

    def _secrets(self) -> list[str]:
        # Reading `os.environ` decodes every variable, which is too slow to do for every call.
        encoded = dict(getattr(os.environ, "_data", os.environ))
        for name, value in encoded.items() - self._environment.items():
            self._in_variables.update(_secrets_in(os.fsdecode(name), os.fsdecode(value)))
        self._environment = encoded
        models = tuple(self._models)
        others = (
            value
            for value in tuple(self._in_variables)
            if not any(model.startswith(value) or value.endswith(f"/{model}") for model in models)
        )
        return [*self._sent, *others]


def _secrets_in(variable: str, value: str) -> Iterator[tuple[str, str]]:
    """Yield each secret that an environment variable holds, with a description of where it is."""
    if (url := URL_PASSWORD.search(value)) and _could_be_a_key(url["password"]):
        yield url["password"], f"the password in {variable}"
    if variable.upper().endswith(_VARIABLE_ENDINGS) and _could_be_a_key(value.strip()):
        yield value.strip(), f"the value of {variable}, which is named like a key"


@lru_cache(maxsize=64)
def _key_in(value: str) -> str:
    # A signature is new each time and is no secret, unlike the id beside it.
    signed = _AWS_KEY_ID.search(value)
    return signed[1] if signed else value.rpartition(" ")[2]


def _could_be_a_key(value: str) -> bool:
    # Stand-ins such as "test" and "placeholder" are ordinary words in a reply.
    return len(value) >= (16 if value.isalpha() else 8) and value != PLACEHOLDER


@contextmanager
def placeholder_keys() -> Iterator[None]:
    """Stand in for the keys that SDK constructors demand, where those are unset or empty."""
    missing = [
        name
        for name, others in _KEY_VARIABLES.items()
        if not any(map(os.environ.get, (name, *others)))
    ]
    # Real AWS credentials also serve the agent's other services, so they must not be shadowed.
    has_aws = any(map(os.environ.get, _AWS_VARIABLES + _AWS_ALTERNATIVES))
    if not has_aws and not Path("~/.aws/credentials").expanduser().exists():
        missing += _AWS_VARIABLES
    before = {name: os.environ.get(name) for name in missing}
    os.environ.update(dict.fromkeys(missing, PLACEHOLDER))
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
