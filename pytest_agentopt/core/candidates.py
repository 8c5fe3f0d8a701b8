"""The model behind each candidate, as far as the candidate tells."""

from collections.abc import Mapping, Sequence

from pytest_agentopt.core.space import Combo, Space
from pytest_agentopt.metering.pricing.price_book import PriceBook

_NAME_FIELDS = ("model_name", "model", "model_id")


class CandidateModels:
    def __init__(
        self,
        space: Space,
        candidates: Mapping[str, Mapping[str, object]],
        other_fields: Sequence[str] = (),
    ) -> None:
        self._space = space
        self._roles = [role for role in space.roles if role not in space.params]
        self.names = {
            (role, label): name
            for role in self._roles
            for label, candidate in candidates[role].items()
            if (name := name_in(candidate, (*_NAME_FIELDS, *other_fields)))
        }

    def of(self, combo: Combo) -> dict[str, str | None]:
        pairs = zip(self._space.roles, combo, strict=True)
        return {pair[0]: self.names.get(pair) for pair in pairs if pair[0] in self._roles}

    def list_prices(self, prices: PriceBook) -> dict[str, float]:
        return {
            label: price
            for role in self._roles
            for label in self._space.candidates[role]
            if (price := prices.list_price(self.names.get((role, label), label))) is not None
        }


def name_in(candidate: object, fields: Sequence[str]) -> str | None:
    """The candidate if it is a name, else the name that a prebuilt client holds."""
    if isinstance(candidate, Mapping):
        names = [candidate.get(field) for field in fields]
    else:
        names = [candidate, *(getattr(candidate, field, None) for field in fields)]
    return next((str.__str__(name) for name in names if isinstance(name, str) and name), None)
