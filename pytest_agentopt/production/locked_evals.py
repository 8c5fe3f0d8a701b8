"""Reads what a lockfile says of each eval, without its baseline's datapoints."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.production.expected import Expected, Searched, searched_from
from pytest_agentopt.runtime.lockfile import LockedChoice, choices_in, read_document
from pytest_agentopt.runtime.plain_yaml import Section


class LockedEval(NamedTuple):
    choice: LockedChoice
    expected: Expected

    @property
    def served(self) -> list[Searched]:
        """Return the figures of what production should be running: the choice and a challenger."""
        choice = self.choice
        found = (
            self.expected.figures_of(choice.combo, choice.policy.kind if choice.policy else ""),
            None if choice.challenger_policy else self.expected.figures_of(choice.challenger),
        )
        return [each for each in found if each]


def read_evals(path: Path) -> dict[str, LockedEval]:
    document = read_document(path)
    evals, baselines = document.part("evals"), document.part("baselines")
    return {
        name: LockedEval(choice, _expected(choice, evals.part(name), baselines.part(name)))
        for name, choice in choices_in(document).items()
    }


def price_books(locked: Mapping[str, LockedEval]) -> Callable[[str], PriceBook]:
    """Return a function that gives an eval's prices by its name."""
    return cache(lambda name: PriceBook(locked[name].expected.prices if name in locked else {}))


def _expected(choice: LockedChoice, entry: Section, baseline: Section) -> Expected:
    """Return the entry's `production`. An older lockfile has only its baseline's summary."""
    expected = Expected.from_plain(entry.part("production"))
    if expected.searched or not (summary := entry.part("measured")):
        return expected
    policy = choice.policy.kind if choice.policy else ""
    figures = replace(searched_from(summary), combo=choice.combo, policy=policy)
    prices = {
        str(rates.get("model")): {x: rates[x] for x in rates.keys() - {"model", "entry"}}
        for rates in baseline.parts("prices")
    }
    return replace(expected, searched=[figures], prices=prices)
