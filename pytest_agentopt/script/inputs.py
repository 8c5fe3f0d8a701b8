"""Checks a script's candidates, dataset and prices before any money is spent."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentopt.core.candidates import Candidates
from pytest_agentopt.core.datasets.base import MAX_DATAPOINTS
from pytest_agentopt.core.fingerprint import fingerprint, ids_from_content
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.runtime.errors import AgentoptError

_RATE_NAMES = {"input_price": "input", "output_price": "output"}


class Example(NamedTuple):
    """This is one (input, expected) pair of a script's dataset."""

    input: Any
    expected: Any
    sample: str  # This digest of the content keys the cache, which so outlives reordering.


def read_candidates(models: object, params: object) -> Candidates:
    if not (isinstance(models, Mapping) and isinstance(params, Mapping) and (models or params)):
        raise AgentoptError(
            'models and params each map a role to its candidates: {"solver": ["gpt-5.6-sol", ...]}'
        )
    return Candidates(models, params, guess_names=True)


def read_pairs(dataset: Any) -> dict[str, Example]:
    """Return the examples by their index, which is how a script's user finds a datapoint."""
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
    return {str(index): Example(*pair, samples[index]) for index, pair in enumerate(pairs)}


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
