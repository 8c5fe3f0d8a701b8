"""Lists a script's chosen models for a LiteLLM proxy. `export` builds each entry."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from pytest_agentopt.core.calls import Call
from pytest_agentopt.export.endpoints import NO_KEY, Endpoint, endpoint_called, endpoint_named
from pytest_agentopt.export.litellm_entry import params_for
from pytest_agentopt.export.providers import key_variable
from pytest_agentopt.runtime.plain_yaml import dump
from pytest_agentopt.wire.outcome import CallStatus


def render(
    combo: Mapping[str, str],
    models: Mapping[str, str],
    key_variables: Mapping[str, str],
    calls: Iterable[Call] = (),
) -> str:
    """Return a `model_list` with an entry for each model, under the model's own name.

    `models` has the model's name for each role that is not a parameter. `key_variables` maps a
    provider to the variable that holds its key. A model is exported as it was last called with
    success in `calls`, or else by what its name implies.
    """
    seen = {role: call for call in calls if call.status is CallStatus.OK for role in call.roles}
    entries = {}
    # Roles that were called come last, so that theirs is the entry for a shared model.
    for role, model in sorted(models.items(), key=lambda pair: pair[0] in seen):
        endpoint = endpoint_called(seen[role]) if role in seen else endpoint_named(model)
        key_env = _key_variable_for(endpoint, key_variables)
        params = params_for(endpoint._replace(key_env=key_env))
        if endpoint.base_url:
            params.setdefault("api_key", NO_KEY)
        entries[model] = {"model_name": model, "litellm_params": params}
    # The combo goes in comments, because the proxy has no setting for it.
    roles = dump(dict(combo)).splitlines()
    heading = "".join(f"# {line}\n" for line in ["The chosen combo:", *roles])
    return heading + dump({"model_list": [entries[model] for model in sorted(entries)]})


def _key_variable_for(endpoint: Endpoint, given: Mapping[str, str]) -> str | None:
    """Return the variable with the endpoint's key, or None if no key is known to be meant for it.

    A provider's usual key goes to another host only if the provider's SDK is set to go there too.
    """
    provider = re.sub(r"^text-completion-|/.*", "", endpoint.provider or "")
    variable = key_variable(provider, given)
    if not endpoint.base_url or provider == "azure" or variable in given.values():
        return variable
    sdk_url = os.environ.get(f"{provider.upper()}_BASE_URL", "")
    return variable if urlsplit(sdk_url).netloc == urlsplit(endpoint.base_url).netloc else None
