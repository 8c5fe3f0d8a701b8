"""The chosen combo as a LiteLLM proxy's configuration."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

import yaml

from pytest_agentopt.core.calls import Call
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.wire.outcome import CallStatus

# From the price list's name for a provider, or a framework's prefix, to LiteLLM's.
_PROVIDERS = {
    **{name: name for name in ("openai", "anthropic", "openrouter", "groq", "mistral", "deepseek")},
    **{name: name for name in ("cerebras", "perplexity", "gemini", "bedrock", "azure", "ollama")},
    "x-ai": "xai",
    "together": "together_ai",
    "fireworks": "fireworks_ai",
    "aws": "bedrock",
    "cohere": "cohere_chat",
    "google": "gemini",
    "google-gla": "gemini",
    "xai": "xai",
}
_KEY_VARIABLES = {"gemini": "GOOGLE_API_KEY", "cohere_chat": "COHERE_API_KEY"}
_USUAL_NAMES = {
    "bedrock": r"arn:aws|([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere|openai|qwen|deepseek)\.",
    "anthropic": r"claude",
    "gemini": r"gemini",
    "openai": r"gpt-|o\d|chatgpt|ft:",
}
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
_SIGNED_OR_OPEN = ("bedrock", "vertex_ai", "ollama", "ollama_chat")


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
    if call.provider in _PROVIDERS and url.scheme == "https" and not is_vertex:
        prefix = api if call.provider == "openai" else _PROVIDERS[call.provider]
        return {"model": f"{prefix}/{call.model}"}
    if found is None:
        raise AgentoptError(f"cannot export {call.model!r}: LiteLLM has no name for {url.path}")
    return {"model": f"{api}/{call.model}", "api_base": call.endpoint[: found.start()]}


def _by_name(model: str) -> str:
    """For a model that the search saw no call to."""
    prefix, name = re.match(r"(?:([\w-]+)[:/])?(.*)", model).groups()  # type: ignore[union-attr]
    # Only OpenRouter writes google/..., so that one does not name a provider.
    if prefix in _PROVIDERS and not model.startswith("google/"):
        return f"{_PROVIDERS[prefix]}/{name}"
    for provider, start in _USUAL_NAMES.items():
        if re.match(start, model):
            return f"{provider}/{model}"
    raise AgentoptError(
        f"cannot export {model!r}: the search saw no call to it, and its name does not say who "
        "serves it. Name it as LiteLLM does, as in openrouter/MODEL."
    )


def _with_key(params: dict[str, str], key_variables: Mapping[str, str]) -> dict[str, str]:
    provider = params["model"].partition("/")[0].removeprefix("text-completion-")
    aliases = [provider, *(name for name, ours in _PROVIDERS.items() if ours == provider)]
    given = next(filter(None, map(key_variables.get, aliases)), None)
    if provider in _SIGNED_OR_OPEN and not given:
        return params
    usual = _KEY_VARIABLES.get(provider) or f"{provider.upper()}_API_KEY"
    return {**params, "api_key": f"os.environ/{given or usual}"}
