"""Points one entry of a LiteLLM config at a model, and keeps what the user has set on it."""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from pytest_agentopt.export.choice import Export
from pytest_agentopt.export.endpoints import NO_KEY, Endpoint
from pytest_agentopt.export.providers import by_name, key_variable
from pytest_agentopt.export.yaml_file import part

BODY_SETTINGS = ("extra_body", "additional_drop_params")
# LiteLLM's budgets and limits go by these prices and sizes, so they must not outlive their model.
_PER_MODEL = re.compile(r"\w*cost_per\w*|\w+_token_cost\w*|base_model|max_(in|out)put_tokens")
# These belong to one host, and must not be sent to another.
_PER_HOST = ("api_key", "api_version", "organization", "extra_headers", "litellm_credential_name")


def params_for(endpoint: Endpoint) -> dict[str, str]:
    """Return the `litellm_params` that call the endpoint. They name a variable, never a key."""
    params = {"model": f"{endpoint.provider}/{endpoint.name}", **endpoint.cloud_settings}
    if endpoint.base_url:
        params["api_base"] = endpoint.base_url
    if endpoint.key_env:
        params["api_key"] = f"os.environ/{endpoint.key_env}"
    return params


def set_entry(
    export: Export,
    entry: dict[str, Any],
    endpoint: Endpoint,
    body: dict[str, Any],
    written_before: list[str],
    maybe_ours: tuple[str, ...],
) -> list[str]:
    """Point the entry at the endpoint, and return the settings that are ours and not the user's.

    `written_before` is what this returned at the last export, and those settings are removed first.
    A dot names an item inside a setting, as in `extra_body.seed`. The settings in `maybe_ours` are
    removed only if the model changes.
    """
    name, params = entry["model_name"], part(entry, "litellm_params", dict, export.path)
    old = deepcopy(params)
    model_before = str(params.get("model") or "")
    # This is the provider of the entry's last model, or "" for a new entry.
    was = model_before.partition("/")[0] if "/" in model_before else _provider_of(model_before)
    base = _base_url(export, name, endpoint, was, params, written_before)
    provider = endpoint.provider or was or "openai"
    has_moved = (was, params.get("api_base") or None) != (provider, base)
    is_new = model_before.removeprefix(f"{was}/") != endpoint.name or was != provider
    for setting in (*written_before, *(maybe_ours if is_new else ())):
        _remove(params, setting)
    for setting in ("api_base", *_PER_HOST) if has_moved else ():
        params.pop(setting, None)
    usual_key = key_variable(provider) if has_moved and not endpoint.base_url else None
    params |= params_for(Endpoint(endpoint.name, provider, base, endpoint.key_env or usual_key))
    if has_moved and endpoint.base_url:
        params.setdefault("api_key", NO_KEY)
    written = [*["api_base"] * bool(endpoint.base_url), *_set_body(export, params, body)]
    gone = [each for each in old if old[each] and each not in params and each not in written_before]
    for settings in (params, entry.get("model_info") or {}) if is_new else ():
        gone += (prices := list(filter(_PER_MODEL.fullmatch, settings)))
        for each in prices:
            del settings[each]
    if gone:
        export.notes.append(f"{name} no longer has the {', '.join(gone)} of its last model.")
    return written


def _provider_of(model: str) -> str:
    """Return the provider that a model's name implies, or ""."""
    served = by_name(model)
    return served.provider if served else ""


def _base_url(
    export: Export, name: str, endpoint: Endpoint, was: str, params: dict[str, Any], ours: list[str]
) -> str | None:
    """Return the entry's `api_base`: the endpoint's, or else the user's if it still applies."""
    own = None if "api_base" in ours else params.get("api_base")
    if endpoint.base_url:
        return endpoint.base_url
    if endpoint.provider is None:
        export.notes.append(
            f"nothing tells who serves {endpoint.name}, so {name} calls it as {was or 'openai'}/"
            f"{endpoint.name}. Set its provider and api_base in the file: they will be kept."
        )
        return own
    if endpoint.provider == "azure":  # Each customer has a host of their own.
        return own if was == "azure" else "os.environ/AZURE_API_BASE"
    # The user's address is a gateway to this provider if it served one of the provider's models.
    before = str(params.get("model") or "").removeprefix(f"{was}/")
    is_a_gateway = before == endpoint.name or _provider_of(before) == was
    return own if was == endpoint.provider and is_a_gateway else None


def _set_body(export: Export, params: dict[str, Any], body: dict[str, Any]) -> Iterator[str]:
    """Write the body's fields where they override a request, and yield each setting written.

    As plain parameters they would only be defaults. A field that is None is dropped from requests.
    """
    for field, value in body.items():
        if value is None:
            if field not in (dropped := part(params, "additional_drop_params", list, export.path)):
                dropped.append(field)
                yield f"additional_drop_params.{field}"
        else:
            part(params, "extra_body", dict, export.path)[field] = value
            yield f"extra_body.{field}"
    # LiteLLM checks a temperature against this parameter of its own, and not against the body.
    if effort := body.get("reasoning_effort"):
        params["reasoning_effort"] = effort
        yield "reasoning_effort"
        allowed = part(params, "allowed_openai_params", list, export.path)
        if "reasoning_effort" not in allowed:
            allowed.append("reasoning_effort")
            yield "allowed_openai_params.reasoning_effort"


def _remove(params: dict[str, Any], setting: str) -> None:
    """Remove a setting, or the item `setting.item` and then the setting if that empties it."""
    name, _, inner = setting.partition(".")
    held = params.get(name)
    if inner and isinstance(held, dict):
        held.pop(inner, None)
    elif inner and isinstance(held, list) and inner in held:
        held.remove(inner)
    if not (inner and held):
        params.pop(name, None)
