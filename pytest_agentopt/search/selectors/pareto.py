"""Runs `auto` so that it settles every place on the Pareto frontier, and not only the winner."""

from pytest_agentopt.search.selectors.auto.selector import Auto
from pytest_agentopt.search.selectors.base import Setup
from pytest_agentopt.search.selectors.options import Positive


class Pareto(Auto):
    def __init__(self, setup: Setup, *, effort: Positive = 1.0) -> None:
        super().__init__(setup, effort=effort, pareto=True)
