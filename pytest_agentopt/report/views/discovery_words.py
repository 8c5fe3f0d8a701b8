"""Words the roles that discovery found in an agent, for every view."""

import json

from pytest_agentopt.core.text import count, excerpt, listed, percent, usd
from pytest_agentopt.discovery.roles import Discovery

# The suggested marker gets each of these arguments that the user's own lacks.
_TO_ADD = {
    "tolerance": "0.02,  # The loss of score that you would accept for a saving.",
    "monthly_volume": "100_000,  # Put in how many tasks the agent does in a month.",
}
NEXT = "Paste this over the marker, check the candidates, and run: pytest --agentopt-selector=auto"


def headline(found: Discovery) -> str:
    return f"{count(len(found.roles), 'role')} in {count(found.datapoints, 'datapoint')}"


def rows(found: Discovery) -> list[list[str]]:
    """Return a row of titles, and a row for each role."""
    costs = [role.cost_usd for role in found.roles if role.cost_usd is not None]
    total = sum(costs) if len(costs) == len(found.roles) else None
    table = [["role", "model", "calls", "cost", "share"]]
    for role in found.roles:
        models = ", ".join(role.models)
        share = percent((role.cost_usd or 0.0) / total if total else None, 0)
        table.append([role.name, models, f"{role.calls:,}", usd(role.cost_usd), share])
    return table


def check_sentences(found: Discovery) -> list[str]:
    """Say what trying the candidates cost, and why any was left out."""
    if not any(role.cheaper or role.left_out for role in found.roles):
        return []
    reasons: dict[str, dict[str, None]] = {}
    for model, why in (pair for role in found.roles for pair in role.left_out.items()):
        reasons.setdefault(excerpt(why.replace(model, "MODEL"), 160), {})[model] = None
    return [
        f"Each candidate answered one request of its role. That check cost {usd(found.check_usd)}.",
        *(f"Left out {listed(models)}: {why.rstrip('.')}." for why, models in reasons.items()),
    ]


def marker(found: Discovery) -> list[str]:
    """Return the lines of a marker that searches over these roles, for the user to paste."""
    roles = [role for role in found.roles if role.generates_text]
    lines = ["@pytest.mark.agentopt(", "    models={"]
    for role in roles:
        hint = "" if role.cheaper else "  # Add the models to try."
        names = list(dict.fromkeys([*role.models, *role.cheaper]))
        lines.append(f'        "{role.name}": {_literal(names)},{hint}')
    lines += ["    },", "    swap={"]
    lines += (f'        "{role.name}": {_literal(role.match)},' for role in roles)
    lines += ["    },", *(f"    {each}," for each in found.other_arguments)]
    given = {each.partition("=")[0] for each in found.other_arguments}
    return [*lines, *(f"    {name}={x}" for name, x in _TO_ADD.items() if name not in given), ")"]


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
