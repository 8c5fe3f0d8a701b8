"""Keeps keys out of what is written, and stands in for them where a run needs none."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from pytest_agentopt.wire.formats.base import Request

REDACTED = "[redacted]"
PLACEHOLDER = "agentopt-replay-only"
_CREDENTIAL_NAME = re.compile(
    r"(^|[-_])(authorization|auth|(api)?key|token|secret|password|sig(nature)?|cookie)$", re.I
)
_VARIABLE_ENDINGS = ("_KEY", "_TOKEN", "_SECRET", "_KEY_ID", "_PASSWORD", "_TOKEN_BEDROCK")
URL_PASSWORD = re.compile(r"""(?P<start>://[^\s:/@"']*:)(?P<password>[^\s/"']+)(?=@)""")
_AWS_KEY_ID = re.compile(r"Credential=([^/]+)/")

# Each variable, and the others that would do instead of it.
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
    """For a header or a query parameter."""
    return bool(_CREDENTIAL_NAME.search(name)) and "idempotency" not in name


class Credentials:
    """Every key seen in a request or in the environment."""

    def __init__(self) -> None:
        self._sent: set[str] = set()
        self._in_variables: dict[str, str] = {}  # Each value, and its variable.
        self._models: set[str] = set()
        self._variables: list[str] = []
        self._environment_size = -1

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
        """A model's name is no secret, though a variable such as MODEL_KEY may hold it."""
        self._models.add(model)

    def redact(self, text: str) -> str:
        if text:
            self._list_variables()
            for secret in sorted(self._all(), key=len, reverse=True):
                text = text.replace(secret, REDACTED)
        return text

    def found_in(self, data: bytes) -> str:
        """Says which key `data` holds, if any."""
        if len(os.environ) != self._environment_size:  # Too slow to list for every call.
            self._list_variables()
        for secret in self._all():
            if secret.encode(errors="replace") in data:
                variable = self._in_variables.get(secret)
                if variable and variable not in self._variables:
                    return f"the password in {variable}"
                return (
                    f"the value of {variable}, which is named like a key" if variable else "a key"
                )
        return ""

    def _list_variables(self) -> None:
        self._environment_size = len(os.environ)
        self._variables = [name for name in os.environ if name.upper().endswith(_VARIABLE_ENDINGS)]
        for name, value in os.environ.items():
            if (found := URL_PASSWORD.search(value)) and _could_be_a_key(found["password"]):
                self._in_variables[found["password"]] = name

    def _all(self) -> list[str]:
        for name in self._variables:
            if _could_be_a_key(value := os.environ.get(name, "").strip()):
                self._in_variables[value] = name
        models = tuple(self._models)
        others = (
            value
            for value in tuple(self._in_variables)
            if not any(model.startswith(value) or value.endswith(f"/{model}") for model in models)
        )
        return [*self._sent, *others]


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
    """Sets the keys that SDK constructors demand. An empty one, as CI gives a fork, is none."""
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
