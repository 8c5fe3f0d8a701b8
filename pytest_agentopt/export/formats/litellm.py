"""Writes a LiteLLM proxy's config.yaml.

Each role is a `model_name`, and the model that the agent asks for is an alias of its role.
"""

from functools import partial
from typing import Any

from pytest_agentopt.core.text import listed
from pytest_agentopt.export.choice import Export, Pick, Unfit
from pytest_agentopt.export.endpoints import Endpoint, chain_of, endpoint_of
from pytest_agentopt.export.litellm_entry import BODY_SETTINGS, set_entry
from pytest_agentopt.export.yaml_file import Owned, edited, part
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.lockfile import NO_ROLE

# An export's record maps each role to its fallbacks' names, and has these two keys as well.
_SETTINGS, _ALIASES = "(settings)", "(aliases)"
# LiteLLM passes `extra_body` unchanged to these providers. None is an unknown provider.
_TAKE_A_BODY = ("openai", "azure", "openrouter", "hosted_vllm", None)

_Deployment = tuple[Endpoint, dict[str, Any]]


def render(export: Export, text: str) -> str:
    return edited(text, export.path, partial(_change, export))


def _change(export: Export, config: dict[str, Any], before: Owned) -> Owned:
    """Write the entries, aliases and fallbacks, and return the record of what is ours."""
    entries = part(config, "model_list", list, export.path)
    if not all(isinstance(entry, dict) for entry in entries):
        raise AgentoptError(f"{export.path}: each entry of model_list must be a mapping.")
    settings_before, aliases_before = before.pop(_SETTINGS, None), before.pop(_ALIASES, [])
    earlier = [name for role in before for name in (role, *before[role])]
    owned: Owned = {}
    names, settings = list[str](), list[str]()
    for role, picks in export.model_roles().items():
        chain = chain_of(picks, export, partial(_deployment, export))
        owned[role] = [f"{role}-fallback-{n}" for n in range(1, len(chain))]
        for name, deployment in zip([role, *owned[role]], chain, strict=True):
            names.append(name)
            own = [
                x.removeprefix(f"{name}.")
                for x in settings_before or ()
                if x.startswith(f"{name}.")
            ]
            # A stored record without a "(settings)" key does not say who wrote an entry's body.
            maybe_ours = BODY_SETTINGS if settings_before is None and name in earlier else ()
            written = set_entry(export, _entry(export, entries, name), *deployment, own, maybe_ours)
            settings += (f"{name}.{each}" for each in written)
    entries[:] = [
        x for x in entries if x.get("model_name") in names or x.get("model_name") not in earlier
    ]
    aliases = _aliases(export, owned)
    _set_aliases(export, config, aliases, aliases_before)
    # LiteLLM looks for fallbacks under the name that was asked for.
    by_alias = {alias: owned[role] for alias, role in aliases.items()}
    stale = dict.fromkeys(aliases_before, earlier)
    _set_fallbacks(export, config, owned | by_alias, before | stale)
    return owned | {_SETTINGS: settings} | ({_ALIASES: list(aliases)} if aliases else {})


def _aliases(export: Export, roles: Owned) -> dict[str, str]:
    """Return the role that stands for each model that an unedited agent asks for."""
    askers: dict[str, set[str]] = {}
    picks: dict[str, object] = {}
    for each in export.evals:
        swapped = [role for role in each.entry.swaps if role in roles and role in each.entry.combo]
        picks |= {role: each.picks(each.entry.combo)[role].plain for role in swapped}
        for role, models in each.entry.own_models.items():
            for model in models:
                askers.setdefault(model, set()).add(role if role in swapped else NO_ROLE)
        if unknown := [role for role in swapped if role not in each.entry.own_models]:
            export.notes.append(
                f"the agent must ask the proxy for {listed(unknown)}, as the lockfile does not say "
                "which model it asks for now. pytest --agentopt-rebase adds that."
            )
    aliases = {}
    for model, asking in askers.items():
        if not (swapped := sorted(asking - {NO_ROLE})):
            continue
        if NO_ROLE in asking or any(picks[role] != picks[swapped[0]] for role in swapped):
            export.notes.append(
                f"the agent asks for {model} in calls that need different models, and a proxy "
                f"cannot tell them apart. Have it ask for {listed(swapped)}, or use apply()."
            )
        elif model not in roles:
            aliases[model] = swapped[0]
    return aliases


def _set_aliases(
    export: Export, config: dict[str, Any], aliases: dict[str, str], before: list[str]
) -> None:
    """Write the aliases, and remove those of the last export that are no longer wanted.

    An alias wins over an entry of that name, so the user's own entry can stay as it is.
    """
    router = part(config, "router_settings", dict, export.path)
    known = part(router, "model_group_alias", dict, export.path)
    for model in set(before) - aliases.keys():
        known.pop(model, None)
    for model, role in aliases.items():
        if model not in before and known.get(model, role) != role:
            raise AgentoptError(
                f"{export.path} has your own alias for {model}, which the agent asks for. Remove "
                f"it, so that the export can send those calls to {role}."
            )
        known[model] = role
        export.notes.append(f"every call to this proxy for {model} now goes to {role}.")


def _deployment(export: Export, pick: Pick) -> _Deployment:
    """Return the candidate's endpoint, and its body with the mends that LiteLLM can make."""
    endpoint, body = endpoint_of(pick, export), {**(pick.model.body or {})}
    if body and endpoint.provider not in _TAKE_A_BODY:
        raise Unfit(f"{pick} has a body, which LiteLLM would not pass to {endpoint.provider} as is")
    if any(map(_removes_a_field, body.values())):
        raise Unfit(f"{pick} has a body that removes a nested field, which only apply() does")
    for mend in pick.mends:
        can_set = mend.action == "set" and endpoint.provider in _TAKE_A_BODY
        if "." not in mend.field and (can_set or mend.action == "remove"):
            body[mend.field] = mend.value
        else:
            export.notes.append(pick.needs(mend))
    return endpoint, body


def _removes_a_field(value: object) -> bool:
    return isinstance(value, dict) and any(x is None or _removes_a_field(x) for x in value.values())


def _entry(export: Export, entries: list[dict[str, Any]], name: str) -> dict[str, Any]:
    """Return the one entry with this `model_name`, and add it if there is none."""
    named = [entry for entry in entries if entry.get("model_name") == name]
    if len(named) > 1:
        raise AgentoptError(
            f"{export.path}: LiteLLM would share the calls of {name} among the {len(named)} "
            "entries with that model_name. Keep one."
        )
    if not named:
        entries.append({"model_name": name})
    return (named or entries)[-1]


def _set_fallbacks(export: Export, config: dict[str, Any], owned: Owned, before: Owned) -> None:
    """List our fallbacks for each role and then the user's, without the last export's."""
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
