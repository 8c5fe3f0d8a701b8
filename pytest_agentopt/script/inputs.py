"""A script's candidates, dataset and prices, checked before any money is spent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentopt.core.candidates import name_in
from pytest_agentopt.core.datasets.base import MAX_DATAPOINTS
from pytest_agentopt.core.fingerprint import fingerprint, ids_from_content
from pytest_agentopt.core.space import Combo, Space, check_roles
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.runtime.errors import AgentoptError

_NAME_FIELDS = ("model", "model_name", "id", "name", "__name__")
_RATE_NAMES = {"input_price": "input", "output_price": "output"}


class Pair(NamedTuple):
    input: Any
    expected: Any
    sample: str  # From the content, so that the cache outlives reordering.


@dataclass(frozen=True)
class Candidates:
    by_role: Mapping[str, Mapping[str, object]]  # Role to label to candidate.
    space: Space

    def of(self, combo: Combo) -> dict[str, object]:
        return {role: self.by_role[role][label] for role, label in self._labels(combo)}

    def model_names(self, combo: Combo) -> dict[str, str]:
        """A name for each role's model, or else its label."""
        return {
            role: self._model_name(role, label)
            for role, label in self._labels(combo)
            if role not in self.space.params
        }

    def _labels(self, combo: Combo) -> Iterable[tuple[str, str]]:
        return self.space.by_role(combo).items()

    def _model_name(self, role: str, label: str) -> str:
        return _name_of(self.by_role[role][label]) or label


def read_candidates(models: object, params: object) -> Candidates:
    if not (isinstance(models, Mapping) and isinstance(params, Mapping) and (models or params)):
        raise AgentoptError(
            'models and params each map a role to its candidates: {"solver": ["gpt-4o", ...]}'
        )
    check_roles(models, params)
    by_role = {role: _by_label(role, given) for role, given in {**models, **params}.items()}
    labels = {role: list(candidates) for role, candidates in by_role.items()}
    return Candidates(by_role, Space(labels, params=params))


def read_pairs(dataset: Any) -> dict[str, Pair]:
    """By id, which is the index: a script's user has no other way to find a datapoint."""
    if hasattr(dataset, "itertuples"):
        dataset = list(dataset.itertuples(index=False, name=None))
    is_sequence = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not is_sequence or isinstance(dataset, str | bytes | Mapping):
        raise AgentoptError(
            f"dataset must be a list of (input, expected) pairs, not {type(dataset).__name__}"
        )
    if not len(dataset):
        raise AgentoptError("the dataset is empty. A search needs at least one datapoint.")
    if len(dataset) > MAX_DATAPOINTS:
        raise AgentoptError(f"the dataset has over {MAX_DATAPOINTS:,} pairs. Use a sample of it.")
    pairs = [_pair(position, dataset[position]) for position in range(len(dataset))]
    root = Path.cwd()
    samples = ids_from_content(fingerprint(pair, root) for pair in pairs)
    return {str(index): Pair(*pair, samples[index]) for index, pair in enumerate(pairs)}


def read_prices(given: object) -> PriceBook:
    if not isinstance(given, Mapping):
        raise AgentoptError(
            'model_prices maps a model to {"input_price": ..., "output_price": ...}, '
            "in USD per million tokens"
        )
    return PriceBook({model: _our_rates(rates) for model, rates in given.items()})


def _our_rates(rates: Any) -> Any:
    if not isinstance(rates, Mapping):
        return rates
    return {_RATE_NAMES.get(name, name): rate for name, rate in rates.items()}


def _pair(position: int, item: Any) -> tuple[Any, Any]:
    # A row with two fields would unpack too, into its field names.
    splits = isinstance(item, Iterable) and not isinstance(item, str | bytes | Mapping | set)
    parts = tuple(item) if splits else ()
    if len(parts) != 2:
        raise AgentoptError(
            f"dataset[{position}] must be an (input, expected) pair, not {item!r:.80}"
        )
    return parts[0], parts[1]


def _by_label(role: str, given: object) -> dict[str, object]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise AgentoptError(f"role {role!r} takes a list of candidates. Write [{given!r}].")
    if isinstance(given, Mapping):
        by_label = {str(label): candidate for label, candidate in given.items()}
    else:
        by_label = {}
        for candidate in sorted(given, key=str) if isinstance(given, set | frozenset) else given:
            by_label[_new_label(role, candidate, by_label)] = candidate
    if not by_label:
        raise AgentoptError(f"role {role!r} has no candidates")
    return by_label


def _new_label(role: str, candidate: object, taken: Mapping[str, object]) -> str:
    if candidate is None or isinstance(candidate, str | int | float):
        label = _name_of(candidate) or str(candidate)
        if label in taken:
            raise AgentoptError(f"role {role!r} lists {label!r} twice")
        return label
    # Two clients of one model may differ in another way, such as temperature.
    name = _name_of(candidate) or type(candidate).__name__
    labels = (name, *(f"{name} #{number}" for number in range(2, len(taken) + 2)))
    return next(label for label in labels if label not in taken)


def _name_of(candidate: object) -> str | None:
    return name_in(candidate, _NAME_FIELDS)
