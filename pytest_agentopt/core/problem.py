"""Describes an eval as plain data: its roles, combos and datapoints, before its first trial."""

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
# Each role becomes a column of the trial table, so it cannot have the name of another column.
RESERVED_ROLES = ("datapoint", "score", "cost_usd", "latency_s")


def check_roles(models: Collection[object], params: Collection[object]) -> None:
    """Raise if a role's name is not text, is reserved, or is both a model and a parameter."""
    for role in (*models, *params):
        if not (isinstance(role, str) and role):
            raise AgentoptError(f"a role's name must be text, not {role!r}")
        if role.casefold() in RESERVED_ROLES:
            raise AgentoptError(f"{role!r} is a column of the trial table. Rename the role.")
        if role in models and role in params:
            raise AgentoptError(f"{role!r} is in both models and params. Keep one.")


class Space:
    """Every combo that a search may try. Parameters count as roles.

    It holds only labels, so it can be sent between processes. `candidates` has each role's labels.
    Every combination of them is in the space, unless `only` lists the allowed ones.
    """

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
        """Return each role's label. The empty combo, the agent as it stands, gives no roles."""
        return dict(zip(self.roles, combo, strict=bool(combo)))

    def find(self, by_role: Mapping[str, str]) -> Combo | None:
        """Return the combo with these labels, or None if it is not in this space."""
        if set(by_role) != set(self.roles):
            return None
        combo = tuple(by_role[role] for role in self.roles)
        return combo if combo in self else None

    def describe(self, combo: Combo) -> str:
        return described(self.by_role(combo))


@dataclass(frozen=True, slots=True)
class Datapoint:
    """What a search knows of one item of the dataset. The item's own value is not here."""

    id: str
    fingerprint: str = ""  # A hash of its content, which shows an edit under the same id.
    category: str | None = None  # The value of the field that the marker's `slice_by` names.
    prompt: str | None = None  # The value of the field that the marker's `prompt` names.
    # A digest of how its longest text begins. It is empty if a provider could not cache that text.
    opening: str = ""


Effects = Mapping[str, Mapping[str, float]]
"""How far each candidate moves a result from the mean, by role and then label, in lower case."""


@dataclass(frozen=True)
class Prior:
    """Each candidate's effect on the score and on the log of the cost, as seen in another task."""

    name: str  # The name of the file or the eval whose trials it sums up.
    scores: Effects
    log_costs: Effects


@dataclass(frozen=True)
class Problem:
    """Everything that a search or a gate knows of an eval before running it."""

    name: str
    space: Space
    datapoints: tuple[Datapoint, ...]
    objective: Objective = field(default_factory=Objective)
    repeats: int = 1  # How many trials each combo gets on each datapoint that it is run on.
    # This is the input price plus the output price, in USD per million tokens, for each label whose
    # price is known.
    list_prices: Mapping[str, float] = field(default_factory=dict)
    # This holds the value behind each (role, label) that is not text, so that the lockfile keeps
    # its type.
    values: Mapping[tuple[str, str], int | float | bool | None] = field(default_factory=dict)
    description: str = ""  # The eval's docstring.
    deselected: frozenset[str] = frozenset()  # The ids of datapoints that this run leaves out.
    # This holds the model that each (role, label) is expected to call, if its candidate says.
    model_names: Mapping[tuple[str, str], str] = field(default_factory=dict)
    # The swaps are as a lockfile holds them, so an `Escalate` has only its function's name.
    swaps: Swaps = field(default_factory=dict)
    children: bool = False  # Whether the calls of child processes are metered and swapped.
    # The limits on metrics' means.
    metric_ranges: Mapping[str, Range] = field(default_factory=dict)
    priors: tuple[Prior, ...] = ()
    # This is the combo in production today. It is empty for the agent as it stands (with no model
    # swapped), and None if it is not known.
    current: Combo | None = None
    monthly_volume: float | None = None  # How many tasks production runs in a month.
    group: str = ""  # Evals with the same group share one search and one choice.
    # These are people's verdicts on outputs, by datapoint and then by the output's id.
    human_labels: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)

    def labels_of(self, combo: Combo) -> dict[str, str]:
        """Return the combo as a lockfile holds it.

        The agent as it stands has no label for a swapped role, and keeps the others' only ones.
        """
        unswapped = (each for each in self.space.candidates.items() if each[0] not in self.swaps)
        return self.space.by_role(combo) or {role: labels[0] for role, labels in unswapped}

    def combo_of(self, labels: Mapping[str, str]) -> Combo | None:
        """Return the combo that a lockfile's labels stand for, if this eval can still run it."""
        return () if self.swaps and labels == self.labels_of(()) else self.space.find(labels)
