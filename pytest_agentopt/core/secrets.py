"""Masks the secrets that are known by their shape, in all that is written and in imported traces.

Keys that a run has seen are masked by their value, in `wire.credentials`.
"""

import re
from functools import cache
from importlib import import_module

from pytest_agentopt.wire.credentials import REDACTED, URL_PASSWORD, names_a_credential

# The modules of detect-secrets whose patterns fit a whole word, and are not met by chance.
_DETECTORS = (
    *("aws", "discord", "github_token", "gitlab_token", "jwt", "mailchimp", "pypi_token"),
    *("sendgrid", "slack", "square_oauth", "stripe"),
)
# That library has no patterns for most model providers' keys, and none for these others.
_PREFIXES = (
    "sk-|xai-|gsk_|hf_|AIza|ya29\\.|pplx-|github_pat_|npm_|xox[abprs]-|[sr]k_(live|test)_|whsec_"
)
_OWN_SHAPE = re.compile(rf"({_PREFIXES})(?=[a-z_-]{{0,200}}[A-Z\d])[\w-]{{16,}}")
_WORD = re.compile(r"(?:(?<=\\[nt])|(?<![\w\\.-]))[\w.-]{19,}+")  # JSON has "\n" before a line.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN[A-Z ]* PRIVATE KEY[A-Z ]*-----.*?(-----END[A-Z ]*-----|\Z)", re.S
)
_BEARER = re.compile(r"(?<=Bearer )[\w.~+/=-]{16,}")
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])([\w-]{1,60}+)(\\?["']?\s?[:=]\s?\\?["']?(?:Basic )?)[\w.~+/-]{16,}=*"""
)
_PASSWORD_SETTING = re.compile(r"""(?i)((?:password|passwd|pwd)=\\?["']?)[^\s"'\\;&,)]{4,}""")
_MAY_HOLD_ONE = re.compile(r"\S{16}|(?i:password|passwd|pwd)=|-----BEGIN|://")


def masked(text: str) -> str:
    if not _MAY_HOLD_ONE.search(text):  # This is far quicker than the patterns.
        return text
    text = URL_PASSWORD.sub(rf"\g<start>{REDACTED}", _without_keys(text))
    text = _PASSWORD_SETTING.sub(rf"\1{REDACTED}", _BEARER.sub(REDACTED, text))
    return _NAMED_VALUE.sub(_if_named_as_a_key, text)


def holds_a_key(text: str) -> bool:
    """Return whether it has what can only be a secret. An example's password does not count."""
    return _without_keys(text) != text


def _without_keys(text: str) -> str:
    return _WORD.sub(_if_a_key, _PRIVATE_KEY.sub(REDACTED, text))


def _if_a_key(found: re.Match[str]) -> str:
    word = found[0]
    # Each shape has a digit or a capital, which spares most long words the library's import.
    is_mixed = any(map(str.isdigit, word)) or not word.islower()
    if _OWN_SHAPE.match(word) or (is_mixed and any(each.match(word) for each in _shapes())):
        return REDACTED + "." * word.endswith(".")
    return word


def _if_named_as_a_key(found: re.Match[str]) -> str:
    return found[1] + found[2] + REDACTED if names_a_credential(found[1]) else found[0]


@cache
def _shapes() -> list[re.Pattern[str]]:
    modules = (import_module(f"detect_secrets.plugins.{name}") for name in _DETECTORS)
    lists = (
        getattr(each, "denylist", None) for module in modules for each in vars(module).values()
    )
    return [shape for each in lists if isinstance(each, list | tuple) for shape in each]
