"""The chosen combo as a LiteLLM proxy's configuration."""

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
    """`models` has the model's name for each role that is not a parameter."""
    seen = {role: call for call in calls if call.status is CallStatus.OK for role in call.roles}
    entries = {}
    for role, model in sorted(models.items(), key=lambda pair: pair[0] in seen):
        endpoint = endpoint_called(seen[role]) if role in seen else endpoint_named(model)
        provider = re.sub(r"^text-completion-|/.*", "", endpoint.provider or "")
        params = params_for(endpoint._replace(key_env=key_variable(provider, key_variables)))
        entries[model] = {"model_name": model, "litellm_params": params}
    # In comments, as the proxy has no key for it.
    roles = dump(dict(combo)).splitlines()
    heading = "".join(f"# {line}\n" for line in ["The chosen combo:", *roles])
    return heading + dump({"model_list": [entries[model] for model in sorted(entries)]})
