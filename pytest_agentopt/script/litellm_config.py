"""The chosen combo as a LiteLLM proxy's configuration."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

import yaml

from pytest_agentopt.core.calls import Call
from pytest_agentopt.export.providers import PROVIDERS, by_name, key_variable
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.wire.outcome import CallStatus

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


def render(
    combo: Mapping[str, str],
    models: Mapping[str, str],
    key_variables: Mapping[str, str],
    calls: Iterable[Call] = (),
) -> str:
    """`models` has the model's name for each role that is not a parameter."""
    seen = {role: call for call in calls if call.status is CallStatus.OK for role in call.roles}
    entries = {}
    for role, model in sorted(models.items(), key=lambda pair: pair[0] in seen):
        params = _as_called(seen[role]) if role in seen else {"model": _by_name(model)}
        entries[model] = {"model_name": model, "litellm_params": _with_key(params, key_variables)}
    # In comments, as the proxy has no key for it.
    roles = yaml.safe_dump(dict(combo), sort_keys=False, allow_unicode=True).splitlines()
    heading = "".join(f"# {line}\n" for line in ["The chosen combo:", *roles])
    listed = [entries[model] for model in sorted(entries)]
    return heading + yaml.safe_dump({"model_list": listed}, sort_keys=False, allow_unicode=True)


def _as_called(call: Call) -> dict[str, str]:
    """The same model, by the same API, at the same server as in the search."""
    url = urlsplit(call.endpoint)
    if place := _VERTEX.search(url.path):
        names = {"vertex_project": place[1], "vertex_location": place[2]}
        return {"model": f"vertex_ai/{call.model}", **names}
    ends = ((re.search(f"{end}$", call.endpoint), prefix) for end, prefix in _APIS.items())
    found, api = next((pair for pair in ends if pair[0]), (None, ""))
    if region := _BEDROCK_REGION.match(url.netloc):
        return {"model": f"{api}/{call.model}", "aws_region_name": region[1]}
    if call.provider == "azure":
        return {"model": f"azure/{call.model}", "api_base": f"{url.scheme}://{url.netloc}"}
    is_vertex = "aiplatform." in url.netloc
    if call.provider in PROVIDERS and url.scheme == "https" and not is_vertex:
        prefix = api if call.provider == "openai" else PROVIDERS[call.provider]
        return {"model": f"{prefix}/{call.model}"}
    if found is None:
        raise AgentoptError(f"cannot export {call.model!r}: LiteLLM has no name for {url.path}")
    return {"model": f"{api}/{call.model}", "api_base": call.endpoint[: found.start()]}


def _by_name(model: str) -> str:
    """For a model that the search saw no call to."""
    if served := by_name(model):
        return f"{served.provider}/{served.name}"
    raise AgentoptError(
        f"cannot export {model!r}: the search saw no call to it, and its name does not say who "
        "serves it. Name it as LiteLLM does, as in openrouter/MODEL."
    )


def _with_key(params: dict[str, str], key_variables: Mapping[str, str]) -> dict[str, str]:
    provider = params["model"].partition("/")[0].removeprefix("text-completion-")
    variable = key_variable(provider, key_variables)
    return {**params, "api_key": f"os.environ/{variable}"} if variable else params
