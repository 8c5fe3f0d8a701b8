"""Works out where a model is called, for the formats that must say so.

`agentopt export` has only the lockfile to go by. A script's `export_config` has the calls of its
search. Both end in an `Endpoint`.
"""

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

# An entry with no key at all would make LiteLLM and Hermes send OpenAI's key to its host.
NO_KEY = "none"

# This maps the end of a called URL to LiteLLM's prefix for that API. The rest of the URL is the
# `api_base`.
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
    """A model, with the provider, host and key by which it is called."""

    name: str
    # LiteLLM's prefix, or None if it is unknown. With `base_url`, it names the host's format.
    provider: str | None
    base_url: str | None = None
    key_env: str | None = None  # The variable that holds the key.
    cloud_settings: Mapping[str, str] = {}  # The project and region, for Vertex or Bedrock.


def endpoint_of(pick: Pick, export: Export) -> Endpoint:
    """Return the endpoint of a locked candidate, and add a note if its provider is a guess."""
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
    """Return the endpoint with the same model, API and server as a recorded call."""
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
    """Return the endpoint that a model's name implies, for a model that was never called."""
    if served := by_name(model):
        return Endpoint(served.name, served.provider)
    raise AgentoptError(
        f"cannot export {model!r}: the search saw no call to it, and its name does not say who "
        "serves it. Name it as LiteLLM does, as in openrouter/MODEL."
    )


def chain_of(role: ExportedRole, export: Export, express: Callable[[Pick], T]) -> list[T]:
    """Return the chosen candidate and then its fallbacks, each as `express` gives it.

    A fallback that the format cannot hold gets a note and no error, because a search adds fallbacks
    without being asked.
    """
    chain = [express(role.chosen)]
    for pick in role.fallbacks:
        try:
            chain.append(express(pick))
        except Unfit as error:
            export.notes.append(f"a fallback is left out: {error}.")
    return chain
