"""Lists a script's chosen models for a LiteLLM proxy. `export` builds each entry."""

import re
from collections.abc import Iterable, Mapping

from pytest_agentopt.core.calls import Call
from pytest_agentopt.export.endpoints import endpoint_called, endpoint_named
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
        provider = re.sub(r"^text-completion-|/.*", "", endpoint.provider or "")
        params = params_for(endpoint._replace(key_env=key_variable(provider, key_variables)))
        entries[model] = {"model_name": model, "litellm_params": params}
    # The combo goes in comments, because the proxy has no setting for it.
    roles = dump(dict(combo)).splitlines()
    heading = "".join(f"# {line}\n" for line in ["The chosen combo:", *roles])
    return heading + dump({"model_list": [entries[model] for model in sorted(entries)]})
