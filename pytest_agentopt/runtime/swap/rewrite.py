"""Makes an agent's request into one for another model, and keeps its key from other hosts."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import SplitResult, parse_qsl, quote, urlencode, urlsplit

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.swap.candidates import Model
from pytest_agentopt.runtime.swap.matching import Written
from pytest_agentopt.runtime.swap.mends import Mend, mended
from pytest_agentopt.wire import signing
from pytest_agentopt.wire.credentials import names_a_credential
from pytest_agentopt.wire.formats.base import Json
from pytest_agentopt.wire.transports.base import Rewritten

# Only these headers go to another host. Any other may be a credential under a name that we do not
# know.
_HEADERS_THAT_TRAVEL = re.compile(
    r"accept(-encoding)?|content-type|user-agent|anthropic-(version|beta)|openai-beta"
)
_QUERY_THAT_TRAVELS = ("alt", "beta", "api-version")
_MODEL_FIELD = re.compile(rb'"model"\s*:\s*("(?:[^"\\]|\\.)*")')
_VERSION = re.compile(r"v\d\w*")
_PORTS = {"http": 80, "https": 443}


def rewrite(
    written: Written, model: Model, key: str | None, mends: Sequence[Mend] = ()
) -> Rewritten | None:
    """Return the request as it must be sent to `model`, or None if it needs no change.

    `key` is the model's own key, if it has one. The agent's key is never sent to another host.
    """
    request = written.request
    own = urlsplit(request.url)
    base = urlsplit(model.base_url) if model.base_url else None
    is_elsewhere = base is not None and _origin(base) != _origin(own)
    keeps_its_key = key is None and not is_elsewhere
    is_signed = keeps_its_key and signing.is_signed(request.headers, request.query)
    if is_signed and not (signer := signing.signer_of(request.headers)):
        raise AgentoptError(
            f"a call to {written.model!r} is signed, and not by botocore, so it cannot be changed. "
            "Use an API key, or pass the model to the agent from `combo`."
        )
    if model.name == written.model and keeps_its_key and not (base or model.body):
        return None

    url = _with_model_in_path(written, own, model.name)
    if not keeps_its_key:
        url = _without_keys(url, is_elsewhere)
    if base:
        url = _at(base, url, written)
    fields = {} if keeps_its_key or "api_key" not in request.body else {"api_key": None}
    content = _content(written, model, url.path, fields | {**(model.body or {})})
    if mends:
        content = json.dumps(mended(json.loads(content), mends)).encode()

    dropped: list[str] = []
    added: Mapping[str, str] = {}
    if is_elsewhere:
        dropped = [name for name in request.headers if not _HEADERS_THAT_TRAVEL.fullmatch(name)]
    elif key is not None:
        dropped = [name for name in request.headers if names_a_credential(name)]
    if is_elsewhere and base:
        added = {"host": base.netloc}
    if key is not None:
        name, form = ("api-key", "{}") if _is_azures(written, url) else written.format.key_header
        added = {**added, name: form.format(key)}
    if is_signed:
        added = signing.signed_again(signer, url.geturl(), request.headers, content)
    return Rewritten(url.geturl(), content, dropped, added, is_elsewhere)


def _origin(url: SplitResult) -> tuple[object, ...]:
    return url.scheme, url.hostname, url.port or _PORTS.get(url.scheme)


def _is_azures(written: Written, url: SplitResult) -> bool:
    return written.format.vendor == "openai" and "/openai/deployments/" in url.path


def _model_in(path: str, written: Written) -> re.Match[str] | None:
    found = written.format.model_in_path and written.format.model_in_path.search(path)
    return found if found and found[1] else None


def _with_model_in_path(written: Written, url: SplitResult, name: str) -> SplitResult:
    if not (found := _model_in(url.path, written)):
        return url
    before, after = url.path[: found.start(1)], url.path[found.end(1) :]
    return url._replace(path=before + quote(name, safe="@") + after)


def _without_keys(url: SplitResult, is_elsewhere: bool) -> SplitResult:
    """Return the URL without credentials. For another host, keep only harmless query fields."""
    kept = [
        (name, value)
        for name, value in parse_qsl(url.query, keep_blank_values=True)
        if (name in _QUERY_THAT_TRAVELS if is_elsewhere else not names_a_credential(name))
    ]
    return url._replace(netloc=url.netloc.rpartition("@")[2], query=urlencode(kept))


def _at(base: SplitResult, url: SplitResult, written: Written) -> SplitResult:
    """Return the URL moved under `base`.

    SDKs differ on whether a base URL ends in the API's version, so either way will do.
    """
    found = (written.format.endpoint or written.format.path).search(url.path)
    start, end = base.path.rstrip("/"), url.path[found.start() if found else 0 :].lstrip("/")
    last, (first, _, rest) = start.rpartition("/")[2], end.partition("/")
    if rest and (first == last or all(map(_VERSION.fullmatch, (first, last)))):
        end = rest
    query = dict(parse_qsl(url.query)) | dict(parse_qsl(base.query))
    return base._replace(path=f"{start}/{end}", query=urlencode(query), fragment="")


def _content(written: Written, model: Model, path: str, fields: Json) -> bytes:
    """Return the request's body with the new model's name, and with `fields` merged in."""
    body, content = written.request.body, written.content
    was_in_path = _model_in(written.request.path, written)

    def renamed(part: Json) -> Json:
        """Gemini repeats the path's model in each part of an embedding, as `models/NAME`."""
        folder = "models/" if was_in_path and str(part["model"]).startswith("models/") else ""
        return {**part, "model": folder + model.name}

    if was_in_path and isinstance(parts := body.get("requests"), list):
        fields = {"requests": [renamed(x) if "model" in x else x for x in parts], **fields}
    if "model" in body:
        body = renamed(body)
        # Every other byte stays as the agent wrote it.
        if not fields and len(found := list(_MODEL_FIELD.finditer(content))) == 1:
            name = json.dumps(body["model"]).encode()
            return content[: found[0].start(1)] + name + content[found[0].end(1) :]
    elif not _model_in(path, written):
        body = {"model": model.name, **body}
    elif not fields:
        return content
    return json.dumps(_merged(body, fields)).encode()


def _merged(body: Json, fields: Json) -> dict[str, Any]:
    """Return `body` with `fields` merged in at every level. A value of None removes its field."""
    merged = dict(body)
    for name, value in fields.items():
        if isinstance(value, dict) and value:
            own = body.get(name)
            value = _merged(own if isinstance(own, dict) else {}, value) or None
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = value
    return merged
