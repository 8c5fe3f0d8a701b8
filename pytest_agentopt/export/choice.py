"""Reads from the lockfile what there is to export: the evals, and the model behind each label."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pytest_agentopt.core.text import count, listed
from pytest_agentopt.export import providers
from pytest_agentopt.gate.lockfile import LockEntry, read_lock
from pytest_agentopt.metering.pricing import price_list
from pytest_agentopt.runtime.combo import Value
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.lockfile import read_document
from pytest_agentopt.runtime.swap.candidates import Candidate, Draft, Escalate, Model
from pytest_agentopt.runtime.swap.mends import Mend
from pytest_agentopt.wire.model_names import naming, spell_one_model

NOWHERE = "none"  # The slot of a role that is not to be exported.


class Unfit(AgentoptError):
    """The format cannot express a candidate."""


class ExportedEval(NamedTuple):
    """One eval of the lockfile.

    If its combo was edited after it was measured, it has no baseline and `measured` is empty.
    """

    name: str
    entry: LockEntry
    measured: Mapping[str, Any]  # The lockfile's score, cost and number of datapoints.

    def picks(self, combo: Mapping[str, str]) -> "dict[str, Pick]":
        return {role: Pick(self, role, label) for role, label in combo.items()}

    def sellers_of(self, model: str) -> set[str] | None:
        """Return the providers at whose prices the baseline's calls to `model` were charged.

        The result is None if the baseline has no priced call to it. The user's own `prices` name no
        provider.
        """
        prices = self.entry.baseline.prices if self.entry.baseline else {}
        called = naming(model, {name: name for name in prices})
        called = called or tuple(name for name in prices if spell_one_model(model, name))
        entries = [rates.entry for name in called for rates in prices[name]]
        listed_at = {each.partition("/")[0] for each in entries if not each.startswith("prices[")}
        return listed_at - {""} if called else None


class Pick(NamedTuple):
    """One role's candidate, in a combo or a fallback."""

    eval: ExportedEval
    role: str
    label: str

    def __str__(self) -> str:
        return f"{self.role}={self.label} of {self.eval.name}"

    @property
    def value(self) -> Candidate | Value:
        """Return the candidate or the parameter that the label stands for.

        Outside `swap` the lockfile has only the label, so text may be a model's name, a mapping's
        label or a parameter.
        """
        entry = self.eval.entry
        if swap := entry.swaps.get(self.role):
            if self.label not in swap.candidates:
                raise AgentoptError(f"{self}: {unknown_name('label', self.label, swap.candidates)}")
            return swap.candidates[self.label]
        return entry.typed({self.role: self.label})[self.role]

    @property
    def plain(self) -> Candidate | Value:
        """Return `value` in a form to compare: a `Model` that has only a name becomes that name."""
        value = self.value
        return value.name if isinstance(value, Model) and value == Model(value.name) else value

    def refuse_per_step(self) -> None:
        """Raise `Unfit` if the candidate picks a model at each step of the agent."""
        if isinstance(self.value, Escalate | Draft):
            raise Unfit(
                f"{self} is {type(self.value).__name__}(...), which picks a model at each step. "
                f"Only apply({self.eval.name!r}) serves that"
            )

    @property
    def model(self) -> Model:
        """Return the candidate as one `Model`, or raise `Unfit` if it is not one."""
        self.refuse_per_step()
        value = self.value
        if not isinstance(value, str | Model):
            raise Unfit(f"{self} is a parameter, not a model")
        return value if isinstance(value, Model) else Model(value)

    @property
    def mends(self) -> Sequence[Mend]:
        """Return the changes that the agent's requests need for this model to accept them."""
        model, by_model = self.value, self.eval.entry.mends.get(self.role, {})
        return by_model.get(model.address, ()) if isinstance(model, Model) else ()

    def needs(self, mend: Mend) -> str:
        """Return the note for a mend that a format cannot hold."""
        return f"{self} needs {mend}, or it rejects the agent's request. apply() does that."

    @property
    def names_no_called_model(self) -> bool:
        """Return whether the baseline shows that the eval called no model of this name.

        It can show that only if every call was priced, as its prices then list every model.
        """
        baseline = self.eval.entry.baseline
        if not (isinstance(self.value, str) and baseline and baseline.prices):
            return False
        is_all_priced = all(sample.cost_usd is not None for sample in baseline.samples)
        return is_all_priced and self.eval.sellers_of(self.label) is None

    @property
    def label_warning(self) -> str:
        """Return a warning if the role made calls but none to a model of this name, or else ""."""
        baseline = self.eval.entry.baseline if self.names_no_called_model else None
        if not (baseline and any(self.role in sample.usage for sample in baseline.samples)):
            return ""
        return (
            f"{self} seems to be a label and no model: the eval called {listed(baseline.prices)}."
        )

    @property
    def served(self) -> providers.Served | None:
        """Return who serves a model that has no `base_url`, or None if nothing tells.

        The prices in the baseline come first, then the model's name, then the price list.
        """
        name, chosen = self.model.name, self._replace(label=self.eval.entry.combo[self.role]).value
        sellers = self.eval.sellers_of(name)
        if not sellers and isinstance(chosen, str | Model) and not getattr(chosen, "base_url", ""):
            # A fallback has no baseline, but an agent on OpenRouter or Azure stays there.
            beside = self.eval.sellers_of(chosen if isinstance(chosen, str) else chosen.name) or ()
            sellers = {each for each in beside if price_list.find(name, each)}
        by_lists = providers.by_lists(name)
        if not sellers or len(sellers) > 1:
            return by_lists and by_lists._replace(is_a_guess=by_lists.is_a_guess or bool(sellers))
        by_seller = providers.by_seller(name, *sellers)
        # A host that the price list does not know is priced as the model's maker.
        return (
            by_lists if by_lists and by_seller == by_lists._replace(is_a_guess=False) else by_seller
        )


class ExportedRole(NamedTuple):
    """A role's chosen candidate, and its distinct fallbacks in order."""

    chosen: Pick
    fallbacks: list[Pick]


@dataclass
class Export:
    """One run of `agentopt export`: what it writes, and the notes that it will print."""

    evals: list[ExportedEval]
    path: Path  # The file to update, which is used only in messages.
    slots: Mapping[str, str]  # The Hermes slot that --slot gives to a role.
    notes: list[str] = field(default_factory=list)

    def roles(self) -> dict[str, ExportedRole]:
        """Merge the evals by role, for a format that holds one candidate for each role.

        Evals that chose differently for a role are refused, and so are policies.
        """
        roles: dict[str, ExportedRole] = {}
        for each in self.evals:
            if policy := each.entry.policy:
                raise Unfit(
                    f"{each.name} has a {policy.kind}, which only load_policy({each.name!r}) "
                    "serves. To ship one combo instead, search again without --agentopt-policy"
                )
            for role, pick in each.picks(each.entry.combo).items():
                if self.slots.get(role) == NOWHERE:
                    continue
                pick.refuse_per_step()
                self.notes += filter(None, [pick.label_warning])
                first, fallbacks = roles.setdefault(role, ExportedRole(pick, []))
                if first.plain != pick.plain:
                    raise AgentoptError(f"{first} differs from {pick}. Choose with --eval NAME.")
                for combo in each.entry.fallbacks:
                    other = each.picks(combo).get(role, pick)
                    if all(other.plain != known.plain for known in (first, *fallbacks)):
                        fallbacks.append(other)
        return roles

    def model_roles(self) -> dict[str, ExportedRole]:
        """Return `roles` without the parameters, for a format that holds only models."""
        roles = self.roles()
        for role, (pick, fallbacks) in list(roles.items()):
            is_unknown = pick.names_no_called_model and not providers.by_lists(pick.label)
            if is_unknown and pick.label_warning:
                raise AgentoptError(
                    f"{pick.label_warning} Label the candidate with its model's name."
                )
            if is_unknown or not isinstance(pick.value, str | Model):
                self.notes.append(f"{pick} is left out, as it is no model that the eval called.")
                del roles[role]
            elif len(set(self._fallback_labels(role))) > 1:
                self.notes.append(
                    f"the evals differ in their fallbacks for {role}, so it gets them all: "
                    f"{listed(each.label for each in fallbacks)}. --eval NAME takes one's."
                )
        if not roles and not all(each.entry.is_as_it_stands for each in self.evals):
            raise AgentoptError("there is nothing to export, as no role is a model.")
        return roles

    def _fallback_labels(self, role: str) -> Iterator[tuple[str, ...]]:
        """Yield, for each eval that has the role, its chosen label and then its fallbacks."""
        for _, entry, _ in self.evals:
            if role in entry.combo:
                labels = (each.get(role, entry.combo[role]) for each in entry.fallbacks)
                yield tuple(dict.fromkeys([entry.combo[role], *labels]))


def read_export(
    lock: Path, names: Sequence[str], path: Path, slots: Mapping[str, str], *, all_fallbacks: bool
) -> Export:
    """Return the evals that are named, or else all that have had models to choose from."""
    document = read_document(lock)
    entries = read_lock(lock, document).evals
    export = Export([], path, slots)
    with_models = [name for name, entry in entries.items() if entry.combo or entry.swaps]
    for name in dict.fromkeys(names) or with_models:
        if name not in entries:
            raise AgentoptError(f"{lock}: {unknown_name('eval', name, entries)}")
        entry = entries[name]
        if name not in with_models:
            raise AgentoptError(
                f"{name} has no models to choose from, so it has nothing to export."
            )
        if entry.is_as_it_stands:
            export.notes.append(f"{name} keeps the agent's own models, so none is exported for it.")
        held_back = [each for each in entry.fallbacks if each in entry.failover_only]
        if held_back and not all_fallbacks:
            entry = replace(entry, fallbacks=[x for x in entry.fallbacks if x not in held_back])
            export.notes.append(
                f"{name} has {count(len(held_back), 'fallback')} that may score past the "
                "tolerance. Such ones are left out, unless you give --all-fallbacks."
            )
        measured: Mapping[str, Any] = document["evals"][name].part("measured")
        if entry.baseline and entry.baseline.combo != entry.combo:
            entry, measured = replace(entry, baseline=None), {}
        export.evals.append(ExportedEval(name, entry, measured))
    if not export.evals:
        raise AgentoptError(f"{lock} has nothing to export: no eval in it has chosen any models.")
    return export
