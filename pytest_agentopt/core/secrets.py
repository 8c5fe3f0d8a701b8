"""Masks the secrets that are known by their shape, in all that is written and in imported traces.

Keys that a run has seen are masked by their value, in `wire.credentials`.
"""

import re

from detect_secrets.plugins.discord import DiscordBotTokenDetector
from detect_secrets.plugins.github_token import GitHubTokenDetector
from detect_secrets.plugins.gitlab_token import GitLabTokenDetector
from detect_secrets.plugins.jwt import JwtTokenDetector
from detect_secrets.plugins.mailchimp import MailchimpDetector
from detect_secrets.plugins.pypi_token import PypiTokenDetector
from detect_secrets.plugins.sendgrid import SendGridDetector
from detect_secrets.plugins.slack import SlackDetector
from detect_secrets.plugins.square_oauth import SquareOAuthDetector
from detect_secrets.plugins.stripe import StripeDetector

from pytest_agentopt.wire.credentials import REDACTED, URL_PASSWORD, names_a_credential

# These detectors' patterns fit a whole word, and are not met by chance.
_DETECTORS = (
    *(DiscordBotTokenDetector, GitHubTokenDetector, GitLabTokenDetector),
    *(JwtTokenDetector, MailchimpDetector, PypiTokenDetector, SendGridDetector, SlackDetector),
    *(SquareOAuthDetector, StripeDetector),
)
# That library has no patterns for most model providers' keys, and none for these others.
_PREFIXES = (
    "sk-|xai-|gsk_|hf_|AIza|ya29\\.|pplx-|github_pat_|npm_|xox[abprs]-|[sr]k_(live|test)_|whsec_"
)
_OWN_SHAPE = re.compile(rf"({_PREFIXES})(?=[a-z_-]{{0,200}}[A-Z\d])[\w-]{{16,}}")
# The library's pattern for this also fits the start of a longer word, such as an order number.
_AWS_KEY_ID = re.compile(r"(AKIA|ASIA|ABIA|ACCA|A3T[A-Z\d])[A-Z\d]{16}(\.|$)")
_SHAPES = [_OWN_SHAPE, _AWS_KEY_ID, *(shape for each in _DETECTORS for shape in each.denylist)]
_WORD = re.compile(r"(?:(?<=\\[nt])|(?<![\w\\.-]))[\w.-]{19,}+")  # JSON has "\n" before a line.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN[A-Z ]* PRIVATE KEY[A-Z ]*-----.*?(-----END[A-Z ]*-----|\Z)", re.S
)
# This is a JWT that does not start its word, as in `Bearer%20eyJ...`.
_JOINED_JWT = re.compile(r"(?:(?<=\.)|(?<=%[\dA-F]{2}))eyJ[\w-]++\.eyJ[\w-]++\.[\w-]*+")
# These are the passwords of Oracle's and Go's database addresses, and of a URL in PHP's JSON.
_ADDRESS_PASSWORD = re.compile(
    r"(jdbc:oracle:\w+:\w+/|:\\/\\/[\w.-]*:|\w:(?=[^\s@:]{1,200}@tcp\())[^\s@\"]{1,200}(?=@)"
)
_BEARER = re.compile(r"(?<=Bearer )[\w.~+/=-]{16,}")
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])([\w-]{1,60}+)(\\?["']?\s?[:=]\s?\\?["']?(?:Basic )?)[\w.~+/-]{16,}=*"""
)
_PASSWORD_NAME = "(?:password|passwd|pwd|accountkey|sharedaccesskey)="
_PASSWORD_SETTING = re.compile(rf"""(?i)({_PASSWORD_NAME}\\?["']?)[^\s"'\\;&,)]{{4,}}""")
_MAY_HOLD_ONE = re.compile(rf"\S{{16}}|(?i:{_PASSWORD_NAME})|-----BEGIN|://")


def masked(text: str) -> str:
    """Return the text with each key, token and password replaced by `[redacted]`."""
    if not _MAY_HOLD_ONE.search(text):  # This is far quicker than the patterns.
        return text
    text = URL_PASSWORD.sub(rf"\g<start>{REDACTED}", _without_keys(text))
    text = _ADDRESS_PASSWORD.sub(rf"\1{REDACTED}", text)
    text = _PASSWORD_SETTING.sub(rf"\1{REDACTED}", _BEARER.sub(REDACTED, text))
    return _NAMED_VALUE.sub(_if_named_as_a_key, text)


def holds_a_key(text: str) -> bool:
    """Return whether the text has what can only be a secret, which an example password is not."""
    return _without_keys(text) != text


def _without_keys(text: str) -> str:
    return _JOINED_JWT.sub(REDACTED, _WORD.sub(_if_a_key, _PRIVATE_KEY.sub(REDACTED, text)))


def _if_a_key(found: re.Match[str]) -> str:
    word = found[0]
    if any(shape.match(word) for shape in _SHAPES):
        return REDACTED + "." * word.endswith(".")
    return word


def _if_named_as_a_key(found: re.Match[str]) -> str:
    return found[1] + found[2] + REDACTED if names_a_credential(found[1]) else found[0]
