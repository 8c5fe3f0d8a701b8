"""Defines what a policy does, and converts that to and from the versioned data that stores it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_agentopt.runtime.combo import Combo, Value
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.policy.cascade import Stage, Tier
from pytest_agentopt.runtime.policy.router import Router

VERSION = 1


@dataclass(frozen=True)
class Plan:
    """The rules of a policy. With no router and no earlier stages, every query goes to `fixed`."""

    roles: tuple[str, ...]
    fixed: Combo  # The combo that a router falls back on, and that a cascade ends with.
    router: Router | None = None
    earlier: tuple[Stage, ...] = ()  # A cascade's stages before `fixed`.
    # This holds the value behind each (role, label) that is a number, a truth value or None.
    values: Mapping[tuple[str, str], Value] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return "router" if self.router else "cascade" if self.earlier else "fixed"

    @property
    def combos(self) -> tuple[Combo, ...]:
        cheaper = self.router.cheaper if self.router else (each.combo for each in self.earlier)
        return (self.fixed, *cheaper)

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.earlier, Stage(self.fixed))

    def by_role(self, combo: Combo) -> dict[str, str]:
        return dict(zip(self.roles, combo, strict=True))

    def typed(self, combo: Combo) -> dict[str, Any]:
        """Return the combo as the eval got it, such as 3 for the label "3" of a number."""
        return {pair[0]: self.values.get(pair, pair[1]) for pair in self.by_role(combo).items()}


def to_document(plan: Plan) -> dict[str, Any]:
    document: dict[str, Any] = {
        "version": VERSION,
        "kind": plan.kind,
        "roles": list(plan.roles),
        "fixed": plan.by_role(plan.fixed),
    }
    used = {pair for combo in plan.combos for pair in plan.by_role(combo).items()}
    if values := [[*pair, plan.values[pair]] for pair in sorted(used & plan.values.keys())]:
        document["values"] = values
    if router := plan.router:
        document["router"] = {
            "cheaper": [plan.by_role(combo) for combo in router.cheaper],
            "savings": list(router.savings),
            "price": router.price,
            "intercept": list(router.intercept),
            "per_log_length": list(router.per_log_length),
            "log_length_range": list(router.log_length_range),
            "least_familiar": router.least_familiar,
            "unfitted_choices": dict(router.unfitted_choices),
            "weights": {token: list(row) for token, row in router.weights.items()},
        }
    if plan.earlier:
        document["stages"] = [
            {
                "combo": plan.by_role(stage.combo),
                "agreement": stage.agreement,
                "tiers": [_tier_document(tier) for tier in stage.tiers],
            }
            for stage in plan.earlier
        ]
    return document


def from_document(document: Any, source: str) -> Plan:
    """Return the plan in a policy file's data. An error names the file as `source`."""
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise AgentoptError(
            f"{source} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade pytest-agentopt."
        )
    try:
        if version != VERSION:
            raise ValueError("no format version")
        roles = tuple(document["roles"])
        plan = Plan(
            roles,
            _combo(document["fixed"], roles),
            _router(document["router"], roles) if "router" in document else None,
            tuple(_stage(each, roles) for each in document.get("stages", ())),
            {(role, label): value for role, label, value in document.get("values", ())},
        )
        if plan.kind != document["kind"]:
            raise ValueError(f"no rules for a {document['kind']}")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise AgentoptError(
            f"{source} is not a policy file ({type(error).__name__}: {error}). "
            "Restore it, or fit the policy again."
        ) from error
    return plan


def _tier_document(tier: Tier) -> dict[str, object]:
    """Return a tier as data. JSON has no infinity, so an infinite threshold is left out."""
    bounds = {"escalate_below": tier.escalate_below, "accept_at": tier.accept_at}
    return {"check": tier.check} | {key: at for key, at in bounds.items() if math.isfinite(at)}


def _stage(stage: Mapping[str, Any], roles: Sequence[str]) -> Stage:
    tiers = tuple(
        Tier(
            each["check"],
            float(each.get("escalate_below", -math.inf)),
            float(each.get("accept_at", math.inf)),
        )
        for each in stage["tiers"]
    )
    return Stage(_combo(stage["combo"], roles), bool(stage["agreement"]), tiers)


def _router(router: Mapping[str, Any], roles: Sequence[str]) -> Router:
    cheaper = tuple(_combo(each, roles) for each in router["cheaper"])
    width = 1 + len(cheaper)
    shortest, longest = _numbers(router["log_length_range"], 2)
    weights = {token: _numbers(row, 1 + width) for token, row in router["weights"].items()}
    if any(row[0] <= 0 for row in weights.values()):
        raise ValueError("a token's rarity is not positive")
    if any(choice not in range(width) for choice in router["unfitted_choices"].values()):
        raise ValueError("a choice names no combo")
    return Router(
        cheaper=cheaper,
        savings=_numbers(router["savings"], len(cheaper)),
        price=float(router["price"]),
        intercept=_numbers(router["intercept"], width),
        per_log_length=_numbers(router["per_log_length"], width),
        log_length_range=(shortest, longest),
        weights=weights,
        least_familiar=float(router["least_familiar"]),
        unfitted_choices=router["unfitted_choices"],
    )


def _combo(by_role: Mapping[str, str], roles: Sequence[str]) -> Combo:
    return tuple(by_role[role] for role in roles)


def _numbers(values: Sequence[float], count: int) -> tuple[float, ...]:
    if len(values) != count or not all(map(math.isfinite, values)):
        raise ValueError(f"expected {count} finite numbers, not {values}")
    return tuple(values)
