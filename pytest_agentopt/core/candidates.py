"""Labels each role's candidates, and maps combos of labels back to the user's own objects."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from enum import Enum
from itertools import count
from types import MappingProxyType

from pytest_agentopt.core.problem import Combo, Space, check_roles
from pytest_agentopt.core.statistics import known_mean
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.swap.candidates import Candidate, Model
from pytest_agentopt.runtime.swap.matching import Match
from pytest_agentopt.runtime.swap.swaps import read_swaps

# These are the attributes or keys in which a prebuilt client may hold its model's name.
_MODEL_FIELDS = ("model_name", "model", "model_id")
_LOOSE_MODEL_FIELDS = (*_MODEL_FIELDS, "id", "name")
_LABEL_FIELDS = ("model", "model_name", "id", "name", "__name__")


class Candidates:
    """The candidates that a user gave for each role, and the space of combos that they make.

    `models` and `params` map each role to its candidates, and `where` keeps only some combos. With
    `guess_names`, any object gets a label from what it holds, numbered if need be. That is only for
    scripts, because a label that goes into a lockfile must not depend on a list's order.
    """

    def __init__(
        self,
        models: Mapping[str, object],
        params: Mapping[str, object],
        where: Callable[[Mapping[str, object]], object] | None = None,
        *,
        guess_names: bool = False,
        swap: object = None,
    ) -> None:
        check_roles(models, params)
        given = {**models, **params}
        self.by_role = {role: _by_label(role, each, guess_names) for role, each in given.items()}
        labels = {role: list(by_label) for role, by_label in self.by_role.items()}
        self.space = Space(labels, params=params)
        if where:
            allowed = [combo for combo in self.space.combos if self._allows(where, combo)]
            self.space = Space(labels, params=params, only=allowed)
        if not len(self.space):
            raise AgentoptError("where leaves no combo. It must return True for those to keep.")
        self._models = list(models)
        self.swaps = read_swaps(swap, {role: self.by_role[role] for role in models})
        fields = _LOOSE_MODEL_FIELDS if guess_names else _MODEL_FIELDS
        self.model_names = {
            (role, label): name
            for role in models
            for label, candidate in self.by_role[role].items()
            if (name := _name_in(candidate, fields))
        }

    def of(self, combo: Combo) -> dict[str, object]:
        """Return the user's own object for each role of a combo.

        The empty combo is the agent as it stands. An agent that still needs a combo gets the first.
        """
        labels = self.space.by_role(combo or self.space.combos[0])
        return {role: self.by_role[role][label] for role, label in labels.items()}

    def current(self, given: Mapping[str, object] | None) -> Combo | None:
        """Return the combo that is in production, from the marker's `current`.

        If none is given and only swapped roles have a choice, the result is the empty combo, which
        is the agent as it stands. Otherwise, with none given, the result is None.
        """
        open_roles = [role for role, labels in self.by_role.items() if len(labels) > 1]
        if given is None:
            return () if self.swaps and self.swaps.keys() >= set(open_roles) else None
        labels = {role: next(iter(by_label)) for role, by_label in self.by_role.items()}
        for role, candidate in given.items():
            if role not in labels:
                raise AgentoptError(f"current: {unknown_name('role', str(role), labels)}")
            labels[role] = self._label_of(role, candidate)
        if missing := [role for role in open_roles if role not in given]:
            raise AgentoptError(f"current needs a candidate for {', '.join(missing)} too")
        if (combo := self.space.find(labels)) is None:
            raise AgentoptError("current is a combo that `where` leaves out. Let `where` keep it.")
        return combo or None

    def _label_of(self, role: str, candidate: object) -> str:
        by_label = self.by_role[role]
        typed = _plain_label(candidate) or type(candidate).__name__
        alike = (label for label, each in by_label.items() if each == candidate)
        if (label := typed if typed in by_label else next(alike, None)) is not None:
            return label
        unknown = unknown_name(role, typed, by_label)
        raise AgentoptError(f"current: {unknown} To measure it, add it to the candidates.")

    def models_of(self, combo: Combo) -> dict[str, str | None]:
        """Return the model's name, if known, for each role that the agent takes from its combo.

        Parameters and swapped roles are left out.
        """
        labels = dict(zip(self.space.roles, combo, strict=False))
        taken = (role for role in labels if role in self._models and role not in self.swaps)
        return {role: self.model_names.get((role, labels[role])) for role in taken}

    def swaps_of(self, combo: Combo) -> dict[str, tuple[Match, Candidate]]:
        """Return each swapped role's match, and the candidate that serves it in this combo."""
        swaps = self.swaps.items() if combo else ()
        return {role: (x.match, x.candidates[self.space.by_role(combo)[role]]) for role, x in swaps}

    def list_prices(self, price_of: Callable[[str], float | None]) -> dict[str, float]:
        """Return each label's list price, if known. A candidate of two models gets their mean."""
        prices = {}
        for role in self._models:
            for label, candidate in self.by_role[role].items():
                names = [self.model_names.get((role, label), label)]
                if isinstance(candidate, Candidate):
                    names = [model.name for model in candidate.models]
                if (price := known_mean([price_of(name) for name in names])) is not None:
                    prices[label] = price
        return prices

    def _allows(self, where: Callable[[Mapping[str, object]], object], combo: Combo) -> bool:
        try:
            return bool(where(MappingProxyType(self.of(combo))))
        except Exception as error:
            described = self.space.describe(combo)
            raise AgentoptError(f"where raised {error!r} on {described}") from error


def _by_label(role: str, given: object, guess_names: bool) -> dict[str, object]:
    """Return one role's candidates by label. If they came as a mapping, its keys are the labels."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise AgentoptError(f"role {role!r} takes a list of candidates. Write [{given!r}].")
    by_label: dict[str, object] = {}
    for each in given:
        if not guess_names:
            label = _own_label(role, each)
        else:
            label = str(each) if isinstance(given, Mapping) else _guessed_label(each, by_label)
        if label in by_label:
            way_out = '. To keep both, label them: {"LABEL": ...}' * (each != by_label[label])
            raise AgentoptError(f"role {role!r} lists {label!r} twice{way_out}")
        by_label[label] = given[each] if isinstance(given, Mapping) else each
    if not by_label:
        raise AgentoptError(f"role {role!r} has no candidates")
    # A set's order differs between processes.
    return dict(sorted(by_label.items())) if isinstance(given, set | frozenset) else by_label


def _plain_label(candidate: object) -> str | None:
    """Return the label of a candidate that spells itself, such as a name or a number, or None."""
    if isinstance(candidate, Candidate):
        return candidate.label
    if isinstance(candidate, Enum):
        return candidate.value if isinstance(candidate, str) else candidate.name
    return str(candidate) if isinstance(candidate, str | int | float | None) else None


def _own_label(role: str, candidate: object) -> str:
    """Return a label that depends on the candidate alone, or raise if it has no name."""
    label = _plain_label(candidate) or getattr(candidate, "__name__", "")
    if label == "<lambda>" or not label.strip():
        shown = repr(candidate) if isinstance(candidate, str) else type(candidate).__name__
        raise AgentoptError(
            f"a candidate of role {role!r} ({shown}) has no name. Give the role a mapping of"
            ' label to candidate: {"LABEL": ...}'
        )
    return label


def _guessed_label(candidate: object, taken: Container[str]) -> str:
    """Return a label for any object, adding a number if its name is already taken."""
    if (plain := _plain_label(candidate)) is not None:
        return plain
    # Two clients of one model may differ in another way, such as temperature.
    name = _name_in(candidate, _LABEL_FIELDS) or type(candidate).__name__
    labels = (f"{name} #{number}" if number > 1 else name for number in count(1))
    return next(label for label in labels if label not in taken)


def _name_in(candidate: object, fields: Sequence[str]) -> str | None:
    """Return the candidate if it is a name, or else the name that it holds in one of `fields`."""
    if isinstance(candidate, Model):
        return candidate.name
    if isinstance(candidate, Mapping):
        names = [candidate.get(field) for field in fields]
    else:
        names = [candidate, *(getattr(candidate, field, None) for field in fields)]
    return next((str.__str__(name) for name in names if isinstance(name, str) and name), None)
