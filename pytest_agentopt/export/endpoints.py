"""Where each model is called, for the formats that must say so."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from pytest_agentopt.core.calls import Call
from pytest_agentopt.export.choice import Export, ExportedRole, Pick, Unfit
from pytest_agentopt.export.providers import PROVIDERS, by_name, key_variable
from pytest_agentopt.metering.pricing import price_list
from pytest_agentopt.runtime.errors import AgentoptError

T = TypeVar("T")

NO_KEY = "none"  # With nothing in its place, both tools would send OpenAI's key to any host.

# By how an endpoint's path ends: LiteLLM's prefix for that API. The rest is its `api_base`.
_APIS = {
    r"/openai/deployments/.*": "azure",
    r"/chat/completions/?": "openai",
    r"/responses/?": "openai/responses",
    r"/completions/?": "text-completion-openai",
    r"/embeddings/?": "openai",
    r"/v1/messages/?": "anthropic",
    r"/models/[^/]+(:|%3A)\w+": "gemini",
    r"/model/.+/converse(-stream)?": "bedrock/converse",
    r"/model/.+/invoke[\w-]*": "bedrock/invoke",
    r"/api/chat": "ollama_chat",
    r"/api/generate": "ollama",
}
_VERTEX = re.compile(r"/projects/([^/]+)/locations/([^/]+)/")
_BEDROCK_REGION = re.compile(r"bedrock-runtime\.([a-z0-9-]+)\.amazonaws\.com")


class Endpoint(NamedTuple):
    name: str
    provider: str | None  # With `base_url`, whose format it speaks. None: nothing tells.
    base_url: str | None = None
    key_env: str | None = None
    cloud_settings: Mapping[str, str] = {}


def endpoint_of(pick: Pick, export: Export) -> Endpoint:
    model = pick.model
    if model.base_url:
        url = urlsplit(model.base_url)
        if url.query:
            raise Unfit(f"{pick} has a query in its base_url, which only apply() sends")
        # The lockfile lacks the call's format. Anthropic's own /v1 speaks OpenAI's too.
        is_anthropic = f"{url.netloc}{url.path}".rstrip("/").endswith(
            ("/anthropic", "anthropic.com")
        )
        host = PROVIDERS.get(price_list.provider_at(model.base_url) or "")
        key_env = model.key_env or (key_variable(host) if host else None)
        provider = "anthropic" if is_anthropic else "openai"
        return Endpoint(model.name, provider, model.base_url, key_env)
    if (served := pick.served) is None:
        return Endpoint(model.name, None, None, model.key_env)
    if served.is_a_guess:
        export.notes.append(
            f"{model.name} is taken to be served by {served.provider}. If it is not, name the "
            "candidate PROVIDER/MODEL, or give it a base_url."
        )
    return Endpoint(served.name, served.provider, None, model.key_env)


def endpoint_called(call: Call) -> Endpoint:
    """The same model, by the same API, at the same server as in the search."""
    url = urlsplit(call.endpoint)
    if place := _VERTEX.search(url.path):
        settings = {"vertex_project": place[1], "vertex_location": place[2]}
        return Endpoint(call.model, "vertex_ai", cloud_settings=settings)
    ends = ((re.search(f"{end}$", call.endpoint), prefix) for end, prefix in _APIS.items())
    found, api = next((pair for pair in ends if pair[0]), (None, ""))
    if region := _BEDROCK_REGION.match(url.netloc):
        return Endpoint(call.model, api, cloud_settings={"aws_region_name": region[1]})
    if call.provider == "azure":
        return Endpoint(call.model, "azure", f"{url.scheme}://{url.netloc}")
    is_vertex = "aiplatform." in url.netloc
    if call.provider in PROVIDERS and url.scheme == "https" and not is_vertex:
        return Endpoint(call.model, api if call.provider == "openai" else PROVIDERS[call.provider])
    if found is None:
        raise AgentoptError(f"cannot export {call.model!r}: LiteLLM has no name for {url.path}")
    return Endpoint(call.model, api, call.endpoint[: found.start()])


def endpoint_named(model: str) -> Endpoint:
    """For a model that the search saw no call to."""
    if served := by_name(model):
        return Endpoint(served.name, served.provider)
    raise AgentoptError(
        f"cannot export {model!r}: the search saw no call to it, and its name does not say who "
        "serves it. Name it as LiteLLM does, as in openrouter/MODEL."
    )


def chain_of(role: ExportedRole, export: Export, express: Callable[[Pick], T]) -> list[T]:
    """The chosen candidate, then each fallback that fits: a search adds those unasked."""
    chain = [express(role.chosen)]
    for pick in role.fallbacks:
        try:
            chain.append(express(pick))
        except Unfit as error:
            export.notes.append(f"a fallback is left out: {error}.")
    return chain
