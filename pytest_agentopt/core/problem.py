"""An eval as plain data: all that a search or a gate knows before its first trial."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.space import Space


@dataclass(frozen=True, slots=True)
class Datapoint:
    id: str
    fingerprint: str = ""  # A hash of its content, which shows an edit under the same id.
    category: str | None = None  # From the field that the marker's `slice_by` names.
    prompt: str | None = None  # From the field that the marker's `prompt` names.
    opening: str = ""  # A digest of how its longest text begins, if a provider could cache that.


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
