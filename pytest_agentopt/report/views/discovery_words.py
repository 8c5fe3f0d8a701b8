"""What the views say of an agent's roles."""

import json

from pytest_agentopt.core.text import count, percent, usd
from pytest_agentopt.discovery.roles import Discovery

COLUMNS = ("role", "model", "calls", "cost", "share")
NEXT = "Paste this over the marker, check the candidates, and run: pytest --agentopt-selector=auto"


def headline(found: Discovery) -> str:
    return f"{count(len(found.roles), 'role')} in {count(found.datapoints, 'datapoint')}"


def rows(found: Discovery) -> list[list[str]]:
    costs = [role.cost_usd for role in found.roles if role.cost_usd is not None]
    total = sum(costs) if len(costs) == len(found.roles) else None
    return [
        [
            role.name,
            ", ".join(role.models),
            f"{role.calls:,}",
            usd(role.cost_usd),
            percent((role.cost_usd or 0.0) / total if total else None, 0),
        ]
        for role in found.roles
    ]


def marker(found: Discovery) -> list[str]:
    """Its lines, as Python."""
    roles = [role for role in found.roles if role.generates_text]
    lines = ["@pytest.mark.agentopt(", "    models={"]
    for role in roles:
        hint = "" if role.cheaper else "  # Add the models to try."
        names = list(dict.fromkeys([*role.models, *role.cheaper]))
        lines.append(f'        "{role.name}": {_literal(names)},{hint}')
    lines += ["    },", "    swap={"]
    lines += (f'        "{role.name}": {_literal(role.match)},' for role in roles)
    return [*lines, "    },", *(f"    {each}," for each in found.other_arguments), ")"]


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
