"""Writes Hermes Agent's config.yaml, in which each role fills a slot.

A slot is a place for a model: the default one, the one for delegation, or a side task's.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

from pytest_agentopt.export.choice import NOWHERE, Export, Pick, Unfit
from pytest_agentopt.export.endpoints import NO_KEY, chain_of, endpoint_of
from pytest_agentopt.export.providers import key_variable
from pytest_agentopt.export.yaml_file import Owned, edited, part
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

_DEFAULT, _DELEGATION = "default", "delegation"
_AUXILIARY = (
    *("vision", "compression", "approval", "title_generation", "skills_hub", "mcp", "review"),
    *("triage_specifier", "kanban_decomposer", "profile_describer", "curator", "web_extract"),
    *("tts_audio_tags", "background_review", "goal_judge"),
)
_SLOTS = (_DEFAULT, _DELEGATION, *_AUXILIARY)
# This maps LiteLLM's name for a provider to Hermes' name.
_PROVIDERS = {
    **{name: name for name in ("anthropic", "openrouter", "gemini", "xai", "deepseek", "bedrock")},
    "openai": "openai-api",  # Its openai-codex is a ChatGPT subscription.
    "fireworks_ai": "fireworks",
    "vertex_ai": "vertex",
    "azure": "azure-foundry",
}
# Hermes has no provider for these, and reaches them as custom endpoints.
_BASE_URLS = {
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "cerebras": "https://api.cerebras.ai/v1",
    "together_ai": "https://api.together.xyz/v1",
}
_KEYS = ("api_key", "api", "key_env", "api_key_env")
_PER_HOST = ("base_url", "api_mode", *_KEYS)

_Settings = dict[str, Any]


def render(export: Export, text: str) -> str:
    return edited(text, export.path, partial(_change, export))


def _change(export: Export, config: _Settings, before: Owned) -> Owned:
    """Fill the slots, and clear those that only the last export filled.

    The record that this returns lists each slot's model and then its fallbacks.
    """
    roles = export.model_roles()
    owned: Owned = {}
    if isinstance(config.get("model"), str):  # A new install has "", and an old one a name.
        config["model"] = {"default": config["model"]} if config["model"] else {}
    for slot, role in _roles_by_slot(export, roles).items():
        chain = chain_of(roles[role], export, partial(_settings, export))
        owned[slot] = [each["model"] for each in chain]
        if variable := chain[0].pop("key_env", None):  # Some releases read it only in fallbacks.
            chain[0]["api_key"] = f"${{{variable}}}"
        _set(export, slot, _section(export, config, slot), chain[0])
        _set_fallbacks(export, config, slot, chain[1:], before.get(slot, [])[1:])
    for slot in (slot for slot in _SLOTS if slot in before and slot not in owned):
        settings = _section(export, config, slot)
        # Hermes cannot start without a default, and a model changed since is the user's.
        if slot != _DEFAULT and [settings.get("model")] == before[slot][:1]:
            _remove(settings, ("provider", "model", *_PER_HOST))
        _set_fallbacks(export, config, slot, [], before[slot][1:])
    return owned


def _roles_by_slot(export: Export, roles: Collection[str]) -> dict[str, str]:
    """Return the role that fills each slot: by --slot, by the role's name, or else the default."""
    known = [role for each in export.evals for role in each.entry.combo]
    for role, slot in export.slots.items():
        if role not in known:
            raise AgentoptError(f"--slot: {unknown_name('role', role, known)}")
        if slot not in (*_SLOTS, NOWHERE):
            raise AgentoptError(f"--slot: {unknown_name('slot', slot, (*_SLOTS, NOWHERE))}")
    by_slot: dict[str, list[str]] = {}
    for role in roles:
        name = role.lower().removeprefix("auxiliary.").replace("-", "_")
        is_named = name in _SLOTS and (len(roles) > 1 or NOWHERE in export.slots.values())
        by_slot.setdefault(export.slots.get(role, name if is_named else _DEFAULT), []).append(role)
    for slot, rivals in by_slot.items():
        if len(rivals) > 1:
            raise AgentoptError(
                f"{' and '.join(rivals)} would share Hermes' {slot} slot. Say where the others go, "
                f"as in: --slot {rivals[-1]}={_DELEGATION}. The slots are {', '.join(_SLOTS)}; "
                f"{NOWHERE} leaves a role out."
            )
    return {slot: by_slot[slot][0] for slot in _SLOTS if slot in by_slot}


def _section(export: Export, config: _Settings, slot: str) -> Any:
    """Return the mapping that holds a slot's settings, and add it if it is missing."""
    if slot in _AUXILIARY:
        return part(part(config, "auxiliary", dict, export.path), slot, dict, export.path)
    return part(config, "model" if slot == _DEFAULT else slot, dict, export.path)


def _settings(export: Export, pick: Pick) -> _Settings:
    """Return the settings with which Hermes calls the candidate, or raise `Unfit`."""
    name, provider, base_url, key_env, _ = endpoint_of(pick, export)
    if pick.model.body:
        raise Unfit(f"{pick} has a body. Use apply(), or the litellm or json format")
    if "${" in f"{name} {base_url}":
        raise Unfit(f"Hermes would put a variable's value into {pick}")
    if not base_url and provider in _BASE_URLS:
        base_url, key_env = _BASE_URLS[provider], key_env or key_variable(provider)
    if base_url:
        mode = {"api_mode": "anthropic_messages"} if provider == "anthropic" else {}
        key = {"key_env": key_env} if key_env else {"api_key": NO_KEY}
        return {"provider": "custom", "model": name, "base_url": base_url, **mode, **key}
    if key_env and key_env != (provider and key_variable(provider)):
        raise Unfit(f"{pick} has a key_env, which Hermes takes only with a base_url")
    if provider in _PROVIDERS:
        return {"provider": _PROVIDERS[provider], "model": name}
    export.notes.append(
        f"no provider of Hermes is known to serve {pick.model.name}, so it is left to the one in "
        "the file. Set provider and base_url beside it: they will be kept."
    )
    return {"model": name}


def _set(export: Export, slot: str, settings: _Settings, ours: _Settings) -> None:
    """Write `ours` into a slot's `settings`, and remove what belonged to another host."""
    stale: list[str] = []
    if "provider" in ours:
        was, place = (_place(each) for each in (settings, ours))
        if was != place:
            stale += _PER_HOST
        elif ours.get("api_key") == NO_KEY and any(map(settings.get, _KEYS)):
            ours = {key: value for key, value in ours.items() if key != "api_key"}
        elif any(key in ours for key in _KEYS):
            stale += _KEYS
        if was[0] not in (None, "auto", place[0]):
            export.notes.append(f"{slot} moves to the provider {place[0]}, from another.")
    elif slot != _DELEGATION and not settings.get("provider"):  # Delegation inherits a provider.
        ours = {"provider": "auto" if slot == _DEFAULT else "main", **ours}
    if slot == _DEFAULT:
        ours = {(_DEFAULT if key == "model" else key): value for key, value in ours.items()}
        stale.append("model")  # Hermes reads this as another spelling of `default`.
        if settings.get("context_length") and settings.get(_DEFAULT) != ours[_DEFAULT]:
            export.notes.append("model.context_length is kept. Check that it suits the new model.")
    if gone := _remove(settings, [name for name in stale if name not in ours]):
        export.notes.append(f"{slot} no longer has the {', '.join(gone)} of its last model.")
    settings.update(ours)


def _remove(settings: _Settings, names: Collection[str]) -> list[str]:
    """Remove the named settings that hold a value, and return their names."""
    gone = [name for name in names if settings.get(name)]
    for name in gone:
        del settings[name]
    return gone


def _place(settings: _Settings) -> tuple[Any, Any]:
    """Return the provider and the address, which together tell one host from another."""
    provider = settings.get("provider") or None
    is_own_host = provider == _PROVIDERS["azure"]  # The lockfile lacks an Azure address.
    return provider, None if is_own_host else settings.get("base_url") or None


def _set_fallbacks(
    export: Export, config: _Settings, slot: str, ours: list[_Settings], stale: list[str]
) -> None:
    """List our fallbacks and then the user's. `stale` names the models of the last export."""
    holder = config if slot == _DEFAULT else _section(export, config, slot)
    key = "fallback_chain" if slot in _AUXILIARY else "fallback_providers"
    others = list(part(holder, key, list, export.path))
    if not all(isinstance(entry, dict) for entry in others):
        raise AgentoptError(f"{export.path}: each entry of {key} must be a mapping.")
    entries = []
    for wanted in ours:
        named = (x for x in others if x.get("model") == wanted["model"])
        entry = next((x for x in named if x["model"] in stale or _place(x) == _place(wanted)), None)
        if entry is not None:
            others.remove(entry)
        entries.append(entry := entry or {})
        _set(export, f"a fallback of {slot}", entry, wanted)
    for name in set(stale) - {each["model"] for each in ours}:
        if first := next((x for x in others if x.get("model") == name), None):
            others.remove(first)
    holder[key] = entries + others
