"""A LiteLLM proxy's config.yaml, in which each role is a `model_name`."""

from functools import partial
from typing import Any

from pytest_agentopt.export.choice import Export, Pick, Unfit
from pytest_agentopt.export.endpoints import (
    NO_KEY,
    Endpoint,
    chain_of,
    endpoint_of,
    replace_settings,
)
from pytest_agentopt.export.providers import by_name, key_variable
from pytest_agentopt.export.yaml_file import Owned, edited, part
from pytest_agentopt.runtime.errors import AgentoptError

_OF_A_BODY = ("extra_body", "additional_drop_params")
_OF_A_HOST = ("api_key", "api_version", "organization", "extra_headers", "litellm_credential_name")
_TAKE_A_BODY = ("openai", "azure", "openrouter", "hosted_vllm", None)

_Deployment = tuple[Endpoint, dict[str, Any]]


def render(export: Export, text: str) -> str:
    return edited(text, export.path, partial(_change, export))


def _change(export: Export, config: dict[str, Any], before: Owned) -> Owned:
    entries = part(config, "model_list", list, export.path)
    if not all(isinstance(entry, dict) for entry in entries):
        raise AgentoptError(f"{export.path}: each entry of model_list must be a mapping.")
    owned: Owned = {}
    ours = []
    for role, picks in export.model_roles().items():
        chain = chain_of(picks, export, partial(_deployment, export))
        owned[role] = [f"{role}-fallback-{n}" for n in range(1, len(chain))]
        for name, deployment in zip([role, *owned[role]], chain, strict=True):
            ours.append(name)
            params = part(_entry(export, entries, name), "litellm_params", dict, export.path)
            _set(export, name, params, *deployment)
    stale = [name for role in before for name in (role, *before[role]) if name not in ours]
    entries[:] = [entry for entry in entries if entry.get("model_name") not in stale]
    _set_fallbacks(export, config, owned, before)
    return owned


def _deployment(export: Export, pick: Pick) -> _Deployment:
    endpoint, body = endpoint_of(pick, export), pick.model.body or {}
    if body and endpoint.provider not in _TAKE_A_BODY:
        raise Unfit(f"{pick} has a body, which LiteLLM would not pass to {endpoint.provider} as is")
    if any(map(_removes_a_field, body.values())):
        raise Unfit(f"{pick} has a body that removes a nested field, which only apply() does")
    # Plain parameters would only be defaults, and a body overrides the request.
    fields = {name: value for name, value in body.items() if value is not None}
    parts = zip(_OF_A_BODY, (fields, [name for name in body if name not in fields]), strict=True)
    return endpoint, {key: value for key, value in parts if value}


def _removes_a_field(value: object) -> bool:
    return isinstance(value, dict) and any(x is None or _removes_a_field(x) for x in value.values())


def _entry(export: Export, entries: list[dict[str, Any]], name: str) -> dict[str, Any]:
    named = [entry for entry in entries if entry.get("model_name") == name]
    if len(named) > 1:
        raise AgentoptError(
            f"{export.path}: LiteLLM would share the calls of {name} among the {len(named)} "
            "entries with that model_name. Keep one."
        )
    if not named:
        entries.append({"model_name": name})
    return (named or entries)[-1]


def _set(
    export: Export, name: str, params: dict[str, Any], endpoint: Endpoint, body: dict[str, Any]
) -> None:
    last = str(params.get("model") or "")
    was = last.partition("/")[0] if "/" in last else (by_name(last) or [""])[0]
    provider, base = endpoint.provider, endpoint.base_url
    if provider is None:
        provider, base = was or "openai", params.get("api_base")
        export.notes.append(
            f"nothing tells who serves {endpoint.name}, so {name} calls it as {provider}/"
            f"{endpoint.name}. Set its provider and api_base in the file: they will be kept."
        )
    elif provider == "azure":  # Each customer has a host of their own.
        base = params.get("api_base") if was == provider else "os.environ/AZURE_API_BASE"
    ours = {"model": f"{provider}/{endpoint.name}"} | ({"api_base": base} if base else {})
    has_moved = (was, params.get("api_base") or None) != (provider, base)
    if endpoint.key_env:
        ours["api_key"] = f"os.environ/{endpoint.key_env}"
    elif has_moved:
        if endpoint.base_url:
            ours["api_key"] = NO_KEY
        elif variable := key_variable(provider):
            ours["api_key"] = f"os.environ/{variable}"
    stale = ["api_base", *_OF_A_BODY, *(_OF_A_HOST if has_moved else ())]
    if gone := replace_settings(params, ours | body, stale):
        export.notes.append(f"{name} no longer has the {', '.join(gone)} of its last model.")


def _set_fallbacks(export: Export, config: dict[str, Any], owned: Owned, before: Owned) -> None:
    """Ours come first, and the user's for the same role stay behind them."""
    settings = part(config, "router_settings", dict, export.path)
    rules = part(settings, "fallbacks", list, export.path)
    for role in before | owned:
        rule = next((each for each in rules if isinstance(each, dict) and role in each), None)
        if rule is None:
            rules.append(rule := {})
        ours = owned.get(role, [])
        listed = part(rule, role, list, export.path)
        rule[role] = ours + [x for x in listed if x not in (*ours, *before.get(role, ()))]
        if not rule[role]:
            del rule[role]
    rules[:] = filter(None, rules)
    if rules and "fallbacks" in str(config.get("litellm_settings")):
        export.notes.append(
            "move any fallbacks of litellm_settings to router_settings, which wins."
        )
