"""An eval as plain data: its roles, combos and datapoints, as known before its first trial."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod

from pytest_agentopt.core.objective import Objective, Range
from pytest_agentopt.core.text import described
from pytest_agentopt.runtime.combo import Combo
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.swap.swaps import Swaps

__all__ = ["Combo", "Datapoint", "Effects", "Prior", "Problem", "Space", "check_roles"]

MAX_COMBOS = 1_000_000
# Each role is a column of the trial table, beside these.
RESERVED_ROLES = ("datapoint", "score", "cost_usd", "latency_s")


def check_roles(models: Collection[object], params: Collection[object]) -> None:
    for role in (*models, *params):
        if not (isinstance(role, str) and role):
            raise AgentoptError(f"a role's name must be text, not {role!r}")
        if role.casefold() in RESERVED_ROLES:
            raise AgentoptError(f"{role!r} is a column of the trial table. Rename the role.")
        if role in models and role in params:
            raise AgentoptError(f"{role!r} is in both models and params. Keep one.")


class Space:
    """Knows labels only, so it can be sent between processes. Parameters count as roles."""

    def __init__(
        self,
        candidates: Mapping[str, Sequence[str]],
        *,
        params: Iterable[str] = (),
        only: Iterable[Combo] | None = None,
    ) -> None:
        self.candidates = {role: tuple(labels) for role, labels in candidates.items()}
        self.roles = tuple(self.candidates)
        self.params = frozenset(params)
        self._only = None if only is None else dict.fromkeys(only)
        size = prod(map(len, self.candidates.values())) if self._only is None else len(self._only)
        self._size = size
        if size > MAX_COMBOS:
            raise AgentoptError(
                f"{size:,} combos are over the limit of {MAX_COMBOS:,}. Use fewer candidates."
            )

    def __len__(self) -> int:
        return self._size

    def __contains__(self, combo: Combo) -> bool:
        if self._only is not None:
            return combo in self._only
        return len(combo) == len(self.roles) and all(
            label in labels for label, labels in zip(combo, self.candidates.values(), strict=True)
        )

    @cached_property
    def combos(self) -> tuple[Combo, ...]:
        return tuple(product(*self.candidates.values()) if self._only is None else self._only)

    def by_role(self, combo: Combo) -> dict[str, str]:
        """The empty combo is the agent as it stands."""
        return dict(zip(self.roles, combo, strict=bool(combo)))

    def find(self, by_role: Mapping[str, str]) -> Combo | None:
        """The combo with these labels, if it is in this space."""
        if set(by_role) != set(self.roles):
            return None
        combo = tuple(by_role[role] for role in self.roles)
        return combo if combo in self else None

    def describe(self, combo: Combo) -> str:
        return described(self.by_role(combo))


@dataclass(frozen=True, slots=True)
class Datapoint:
    id: str
    fingerprint: str = ""  # A hash of its content, which shows an edit under the same id.
    category: str | None = None  # From the field that the marker's `slice_by` names.
    prompt: str | None = None  # From the field that the marker's `prompt` names.
    opening: str = ""  # A digest of how its longest text begins, if a provider could cache that.


Effects = Mapping[str, Mapping[str, float]]
"""By role and label, in lower case: how far the candidate moves a result from the usual."""


@dataclass(frozen=True)
class Prior:
    name: str  # Of the file or the eval whose trials it sums up.
    scores: Effects
    log_costs: Effects


@dataclass(frozen=True)
class Problem:
    name: str
    space: Space
    datapoints: tuple[Datapoint, ...]
    objective: Objective = field(default_factory=Objective)
    repeats: int = 1
    # Input plus output USD per million tokens, for the labels whose price is known.
    list_prices: Mapping[str, float] = field(default_factory=dict)
    # The value behind each (role, label) that is not text, so that the lockfile keeps its type.
    values: Mapping[tuple[str, str], int | float | bool | None] = field(default_factory=dict)
    description: str = ""  # The eval's docstring.
    deselected: frozenset[str] = frozenset()  # Ids that exist, but that this run leaves out.
    # The model that each (role, label) is expected to call, where its candidate tells.
    model_names: Mapping[tuple[str, str], str] = field(default_factory=dict)
    swaps: Swaps = field(default_factory=dict)  # As a lockfile holds them, with no function.
    children: bool = False  # Whether the calls of child processes are metered and swapped.
    metric_ranges: Mapping[str, Range] = field(default_factory=dict)
    priors: tuple[Prior, ...] = ()
    current: Combo | None = None  # In production today. Empty for the agent as it stands.
    monthly_volume: float | None = None
    group: str = ""

    def labels_of(self, combo: Combo) -> dict[str, str]:
        """Return the combo as a lockfile holds it.

        The agent as it stands has no label for a swapped role, and keeps the others' only ones.
        """
        unswapped = (each for each in self.space.candidates.items() if each[0] not in self.swaps)
        return self.space.by_role(combo) or {role: labels[0] for role, labels in unswapped}

    def combo_of(self, labels: Mapping[str, str]) -> Combo | None:
        """Return the combo that a lockfile's labels stand for, if this eval can still run it."""
        return () if self.swaps and labels == self.labels_of(()) else self.space.find(labels)
