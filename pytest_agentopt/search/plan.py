"""Finds a selector by name, and checks its options before any money is spent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from pkgutil import resolve_name
from types import MappingProxyType
from typing import Annotated, Any, NoReturn

from pytest_agentopt.core.problem import Problem
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.search.evidence import seeded_order
from pytest_agentopt.search.selectors.base import Selector, Setup
from pytest_agentopt.search.selectors.options import Number, declared_options, read_options
from pytest_agentopt.search.selectors.registry import BUILT_IN

_SHARE_OR_COUNT = "a share of the datapoints below 1, or a whole number of them"


def _holdout(value: object) -> float:
    size = Number(_SHARE_OR_COUNT, 0)(value)
    if size > 1 and size % 1:
        raise ValueError(_SHARE_OR_COUNT)
    return size


def no_client(model: str, prompt: str) -> NoReturn:
    """Stand in for `propose` where none was given, and say how to give one."""
    raise AgentoptError(
        "this selector asks a model, so it needs a client: "
        "pass propose=, a function from (model, prompt) to (reply, usd)"
    )


@dataclass(frozen=True)
class SearchPlan:
    """A selector with its checked options, ready to be started on any problem."""

    name: str
    selector: type[Selector]
    options: Mapping[str, Any]
    seed: int
    holdout: float = 0.0  # Below 1 it is a share of the datapoints, and otherwise a number of them.

    def check(self, problem: Problem) -> None:
        """Raise `AgentoptError` if the selector cannot handle the problem."""
        self.start(problem)

    def start(self, problem: Problem, propose: Callable[[str, str], str] = no_client) -> Selector:
        """Return a new selector for the problem, which never sees the held-out datapoints."""
        limit = self.selector.max_combos
        if limit is not None and len(problem.space) > limit:
            raise AgentoptError(
                f"{self.name} handles up to {limit:,} combos, and {problem.name} has "
                f"{len(problem.space):,}. Use the selector auto, or fewer candidates."
            )
        setup = Setup(problem, self.split(problem)[0], self.seed, propose)
        return self.selector(setup, **self.options)

    def split(self, problem: Problem) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the ids that the search may use, in its order, and those that are held out."""
        order = seeded_order((each.id for each in problem.datapoints), self.seed)
        held = int(self.holdout)
        if 0 < self.holdout < 1:
            held = max(round(self.holdout * len(order)), 1)
        if held and held >= len(order):
            raise AgentoptError(
                f"holdout={self.holdout:g} leaves none of the {len(order)} datapoints of "
                f"{problem.name} for the search. Hold out fewer."
            )
        return order[: len(order) - held], order[len(order) - held :]


def plan_search(
    selector: str,
    options: Mapping[str, object] = MappingProxyType({}),
    seed: int = 0,
    extra: Mapping[str, type] = MappingProxyType({}),
) -> SearchPlan:
    """Return the plan for the named selector.

    `extra` has the selectors of other plugins. The values of options may be command-line text.
    """
    if isinstance(seed, bool) or not isinstance(seed, Integral):
        raise AgentoptError(f"the seed must be a whole number, not {seed!r}")
    found = find_selector(selector, extra)
    if "delta" in options and "delta" not in declared_options(found):
        raise AgentoptError(
            f"{selector} gives no guarantee, so it takes no delta. "
            "Use arm_elimination, epsilon_lucb or threshold_se."
        )
    read = read_options(selector, found, options, {"holdout": Annotated[float, _holdout]})
    holdout = read.pop("holdout", 0.0)
    return SearchPlan(selector, found, read, int(seed), holdout)


def find_selector(name: str, extra: Mapping[str, type]) -> type[Selector]:
    if name in BUILT_IN:
        if name in extra:
            raise AgentoptError(f"a plugin adds a selector {name!r}, which is built in. Rename it.")
        found = resolve_name(f"{__package__}.selectors.{BUILT_IN[name]}")
    elif name in extra:
        found = extra[name]
    else:
        raise AgentoptError(unknown_name("selector", name, [*BUILT_IN, *extra]))
    if not (isinstance(found, type) and issubclass(found, Selector)):
        raise AgentoptError(f"the selector {name!r} must be a subclass of pytest_agentopt.Selector")
    return found
