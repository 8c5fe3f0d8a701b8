"""Signs a changed request again, by the signer that the agent's own SDK used for it."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.formats.registry import BUILT_IN
from pytest_agentopt.wire.patches import Patches

_MOST_KEPT = 512
_SET_BY_SIGNING = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")

_signers: OrderedDict[str, Any] = OrderedDict()  # The key is the Authorization header.


def patch_botocore(auth: ModuleType, patches: Patches) -> None:
    """Remember the signer of each call. boto3, Anthropic's SDK and LiteLLM all use botocore's."""
    patches.wrap(getattr(auth, "CrtSigV4Auth", None) or auth.SigV4Auth, "add_auth", _sign)


def is_signed(headers: Mapping[str, str], query: str) -> bool:
    """Return whether a request carries a signature, which any change to it would break."""
    in_a_header = any(name.endswith("signature") for name in headers)
    return in_a_header or "signature=" in f"{headers.get('authorization')} {query}".lower()


def signer_of(headers: Mapping[str, str]) -> Any:
    """Return the botocore signer that signed a request, or None if it is not known."""
    return _signers.get(headers.get("authorization", ""))


def signed_again(
    signer: Any, url: str, headers: Mapping[str, str], content: bytes
) -> dict[str, str]:
    """Sign a changed request, and return the headers to set on it."""
    names = headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0]
    kept = set(names.split(";")) - {"content-length", *_SET_BY_SIGNING}
    signed = {name: value for name, value in headers.items() if name in kept}
    request = sys.modules["botocore.awsrequest"].AWSRequest("POST", url, signed, content)
    signer.add_auth(request)
    return {name: request.headers[name] for name in _SET_BY_SIGNING if name in request.headers}


def _sign(original: Callable[..., Any], signer: Any, request: Any) -> Any:
    result = original(signer, request)
    if request.method == "POST" and any(
        x.path.search(request.url.partition("?")[0]) for x in BUILT_IN
    ):
        _signers[request.headers["Authorization"]] = signer
        with suppress(KeyError):  # Another thread may have made the room.
            while len(_signers) > _MOST_KEPT:
                _signers.popitem(last=False)
    return result
