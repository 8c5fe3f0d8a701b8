"""Decides whose fault a failure is, whichever provider or SDK reported it.

Trials and failover both ask `blame`. Production imports this module, so it needs nothing beyond the
standard library.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import StrEnum
from typing import Any

from pytest_agentopt.wire.formats.fields import dig
from pytest_agentopt.wire.formats.framing import parse

SHARED_CLIENT_FIX = (
    "An async client belongs to the first event loop that it runs on. Make the eval `async def`, "
    "or build the client inside each asyncio.run."
)

# These 4xx statuses are the provider's fault, as every 5xx is.
_WORTH_ANOTHER_TRY = (408, 409, 424, 425, 429, 498, 499)
_REFUSING = (401, 403, 404, 405, 410)
# These fields of an error quote the user or the model, so they must not be read as its reason.
_ECHOES = ("failed_generation", "flagged_input", "input", "prompt")

_NO_FUNDS = re.compile(
    r"(insufficient|not enough)[_ ](user_|account )?(quota|balance|credit|funds)|arrearage"
    r"|(balance|credits?) (is |are |has been )?(too low|depleted|exhausted|insufficient)"
    r"|(out of|no|more|all available) credits\b|payment[_ ]required|exceeded_current_quota"
    r"|billing[_ ](hard[_ ]limit|not[_ ]active|disabled|error)|requires billing|free quota"
    r"|(spend(ing)?|credit|key|monthly|budget)[_ ](cap|limit)|usage[_ ](limits?|cap)\b"
    r"|budget[_ ]?(has been |is )?(exceeded|exhausted)|exceeded ?budget|monthly included credits"
    # A daily limit that gives way within seconds is only a rate limit.
    r"|(per[- ]?day|daily (token )?(quota|limit))(?!.*try again in [\d.]+m?s)",
    re.I | re.S,
)
_BAD_KEY = re.compile(
    r"api[_ ]key[_ ](not valid|invalid|expired)|(invalid|incorrect)[_ ](x-)?api[-_ ]key"
    r"|authentication_error|security token included in the request|header value b'Bearer '",
    re.I,
)
_NO_SUCH_MODEL = re.compile(
    r"model_(not_found|decommissioned|deprecated|not_supported|not_available)|DeploymentNotFound"
    r"|(invalid|unknown)[_ ]model\b(?! (in|out)put)|model identifier is invalid|not a valid model"
    r"|\bmodels?(/\S+|:? \S+| version)? (does not exist|not exist|(is |was )?not found"
    r"|(is |has been )(deprecated|decommissioned|retired|no longer)|has reached the end of)"
    r"|^model: \S+$|no such model|no endpoints found for|unexpected model name"
    r"|on-demand throughput|location is not supported|access to (the )?model",
    re.I | re.M,
)
_ABOUT_THIS_REQUEST = re.compile(
    r"context[_ ](length|window)|too long|moderation|flagged|content[_ ](filter|policy)"
    r"|previous[_ ]response|item with id|no such file|file not found|request too large",
    re.I,
)
_INVALID = re.compile(r"invalid_(request|prompt|argument)|validationException", re.I)

# Exceptions are known by name, since production need not have any one of these SDKs.
_SDKS = {
    *("builtins", "socket", "httpx", "httpx2", "openai", "anthropic", "groq", "botocore"),
    *("requests", "aiohttp", "urllib3", "ollama", "dspy", "lm15"),
}
_NEVER_CONNECTED = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "gaierror"),
    *("ConnectionRefusedError", "ClientConnectorError", "ConnectionTimeoutError"),
    *("ConnectTimeoutError", "EndpointConnectionError", "ProxyConnectionError"),
}
_NETWORK = _NEVER_CONNECTED | {
    *("ConnectionError", "TimeoutError", "NetworkError", "RemoteProtocolError", "TimeoutException"),
    *("APIConnectionError", "HTTPClientError", "ChunkedEncodingError", "Timeout", "ReadError"),
    *("ClientConnectionError", "ClientPayloadError"),
}
# SDKs raise these for an error that arrives inside a 200.
_IN_A_STREAM = {"APIError", "EventStreamError", "ResponseError"}
# These mean that the client refused to send a request that was badly formed.
_MISUSE = {"UnsupportedProtocol", "LocalProtocolError", "InvalidURL"}
_WRONG_LOOP = re.compile(r"event loop is closed|different (event )?loop", re.I)


class Fault(StrEnum):
    """What a failed call comes down to, and so whose fault it is."""

    REQUEST = "request"  # The agent is at fault, as it sent a bad request.
    PROVIDER = "provider"  # The provider or the network failed, and another try may work.
    MODEL = "model"  # The provider has no such model, or has retired it.
    UNEXPLAINED = "unexplained"  # It was refused, for the model, the key or this one request.
    KEY = "key"  # The account's key is not valid.
    FUNDS = "funds"  # The account has hit a spend cap or a quota, or has no credit.
    EVAL = "eval"  # The eval's own code is at fault.


def blame(error: Any, status: int | None = None) -> Fault | None:
    """Return whose fault an error is.

    `error` may be what a provider sent, with its HTTP status unless it came inside a 200. Or it may
    be an exception, however a framework has wrapped it. None means that the exception does not come
    from a call at all.
    """
    if isinstance(error, BaseException):
        return _blame_exception(error)
    text = "\n".join(strings_in(error))
    status = status or _status_within(error)
    if status == 402 or (status != 422 and _NO_FUNDS.search(text)):
        return Fault.FUNDS
    if status and (status >= 500 or status in _WORTH_ANOTHER_TRY):
        return Fault.PROVIDER
    if _BAD_KEY.search(text):
        return Fault.KEY
    if status != 401 and _ABOUT_THIS_REQUEST.search(text):
        return Fault.REQUEST
    if _NO_SUCH_MODEL.search(text):
        return Fault.MODEL
    if status in _REFUSING:
        return Fault.UNEXPLAINED
    return Fault.REQUEST if status or _INVALID.search(text) else Fault.PROVIDER


def never_connected(error: BaseException) -> bool:
    """Return whether the request cannot have reached the provider, and so is not billed."""
    return any(_kinds(each) & (_NEVER_CONNECTED | _MISUSE) for each in _chain(error))


def is_on_the_wrong_loop(error: BaseException | None) -> bool:
    """Return whether the error comes from using an async client on another event loop."""
    return any(isinstance(e, RuntimeError) and _WRONG_LOOP.search(str(e)) for e in _chain(error))


def words_of(error: Any) -> str:
    """Return the provider's own message from an error's body, on one line."""
    if isinstance(error, list) and error:
        return words_of(error[0])
    for key in ("error", "message", "Message", "detail"):
        if inner := dig(error, key):
            return words_of(inner)
    return " ".join(str(error).split())


def _blame_exception(error: BaseException) -> Fault | None:
    """Return the fault behind an exception or its causes, or None if no call is behind it.

    In a group, an exception that is not an outage, a missing model or a lack of funds decides.
    """
    if isinstance(error, BaseExceptionGroup):
        faults = [blame(each) for each in error.exceptions]
        return min(faults, key=lambda fault: fault in (Fault.PROVIDER, Fault.MODEL, Fault.FUNDS))
    chain = list(_chain(error))
    # The eval's own mistakes come first, as an SDK reports them as a failure to connect.
    if is_on_the_wrong_loop(error):
        return Fault.EVAL
    for each in chain:
        if _kinds(each) & _MISUSE:
            return Fault.KEY if _BAD_KEY.search(str(each)) else Fault.EVAL
    for each in chain:
        kinds, status = _kinds(each), _status_of(each)
        if status is None and kinds & _NETWORK:
            return Fault.PROVIDER
        if "EventStreamError" in kinds:  # boto3 may give it the status of the frame's request.
            return blame(_body_of(each))
        if status or kinds & _IN_A_STREAM:
            return blame(_body_of(each), status)
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, and then each one that caused it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _kinds(error: BaseException) -> set[str]:
    """Return the names of an exception's classes that belong to a known SDK or HTTP stack."""
    return {k.__name__ for k in type(error).__mro__ if k.__module__.partition(".")[0] in _SDKS}


def _status_of(error: BaseException) -> int | None:
    """Return the HTTP error status that an exception carries, wherever its SDK keeps it."""
    response = getattr(error, "response", None)
    places = [getattr(error, name, None) for name in ("status_code", "status", "code")]
    places.append(dig(response, "ResponseMetadata", "HTTPStatusCode"))  # botocore
    return _first_status(*places, getattr(response, "status_code", None))


def _status_within(error: Any) -> int | None:
    """Return the HTTP error status that an error's body states, as one inside a 200 may."""
    inner = dig(error, "error") or error
    return _first_status(*(dig(inner, name) for name in ("status_code", "status", "code")))


def _first_status(*places: Any) -> int | None:
    return next((each for each in places if isinstance(each, int) and 400 <= each < 600), None)


def _body_of(error: BaseException) -> Any:
    """Return the provider's error that an exception carries, or else the exception's text."""
    response: Any = getattr(error, "response", None)
    if body := getattr(error, "body", None) or dig(response, "Error"):
        return body
    with suppress(Exception):  # It may have none, or one that was never read.
        return parse(response.content) or response.content.decode() or str(error)
    return str(error)


def strings_in(value: Any) -> Iterator[str]:
    """Yield every text in a provider's error, but for those that quote the request."""
    if isinstance(value, Mapping):
        value = [each for key, each in value.items() if key not in _ECHOES]
    if isinstance(value, list):
        for each in value:
            yield from strings_in(each)
    elif isinstance(value, str):
        yield value
