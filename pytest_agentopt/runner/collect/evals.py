"""Holds a collected eval.

pytest collects one item for each datapoint, called its anchor, so that `-k` and `-m` can select it.
An anchor never runs. A trial is a copy of it that is made when a selector asks.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from inspect import getdoc
from pathlib import Path
from types import MappingProxyType

import pytest

from pytest_agentopt.commands.spec import EvalSpec
from pytest_agentopt.core.datasets.base import own_copy
from pytest_agentopt.core.datasets.load import note_on_paths
from pytest_agentopt.core.prior import read_priors
from pytest_agentopt.core.problem import Problem, Space
from pytest_agentopt.core.readers.files import format_of
from pytest_agentopt.core.trial import Job
from pytest_agentopt.grading.labels import LABELS_NAME, Labels, read_labels
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.runner import internals
from pytest_agentopt.runner.collect.cases import make_cases, must_pass_ids
from pytest_agentopt.runner.collect.items import GROUPS, VERDICT_ID, EvalItem
from pytest_agentopt.runner.collect.marker import Marker, other_arguments
from pytest_agentopt.runner.collect.trial_ids import id_part, trial_id
from pytest_agentopt.runner.settings import settings_of
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.runtime.locked import locked_choice
from pytest_agentopt.runtime.swap.mends import Mends
from pytest_agentopt.runtime.swap.swaps import as_stored
from pytest_agentopt.runtime.swap.task import keys_for
from pytest_agentopt.search.evidence import seeded_order
from pytest_agentopt.wire.credentials import PLACEHOLDER

# An anchor has its eval and its datapoint's id here. A verdict has None for the id.
PART_OF = pytest.StashKey[tuple["Eval", str | None]]()
_DATAPOINTS_TO_DISCOVER_BY = 5
_PROMPT_TO_SHOW = 100
_PROMPT_TO_DISCOVER_BY = 100_000


class Eval:
    """An eval is a marked function with its checked marker, its datapoints and its items."""

    def __init__(self, nodeid: str, collected: Sequence[pytest.Function], mark: pytest.Mark):
        first = collected[0]
        self.nodeid = nodeid
        self.function = first.function
        self.marker = Marker(mark, first.originalname)
        self.candidates = self.marker.candidates
        self.settings = settings_of(first.config)
        self._discovers = self.settings.mode == "discover"
        self.space = Space({}) if self._discovers else self.candidates.space
        self._check_use_of_combo("combo" in first.fixturenames)
        if self.marker.dataset is not None and "datapoint" not in first.fixturenames:
            raise AgentoptError("it has a dataset, but never asks for `datapoint`")
        self._overrides = {**self.settings.prices, **self.marker.prices}
        noted = _PROMPT_TO_DISCOVER_BY if self._discovers else _PROMPT_TO_SHOW
        self.scope = replace(
            self.marker.scope,
            prices=PriceBook(self._overrides),
            transcribed=self.settings.include_outputs,
            notes_what_is_asked=self._discovers,
            longest_prompt=noted if self.settings.include_outputs else 0,
            mends=self._locked_mends(),
        )
        sources = self.marker.prior if self.settings.mode in ("search", "estimate") else []
        folder = first.path.parent
        self._prior_evals = [each for each in sources if _names_an_eval(each, folder)]
        tables = (each for each in sources if not _names_an_eval(each, folder))
        self._priors = tuple(read_priors(tables, folder))
        cases = make_cases(self.marker, collected)
        self._gate = replace(self.marker.gate, must_pass=must_pass_ids(self.marker, cases))
        self._values = {case.datapoint.id: case.values for case in cases if self._discovers}
        self.datapoints = {case.datapoint.id: case.datapoint for case in cases}
        self.anchors = {
            datapoint.id: internals.clone(item, id_part(datapoint.id), params)
            for datapoint, item, params, _ in cases
        }
        self.verdict = EvalItem.for_function(first, f"{first.originalname}[{VERDICT_ID}]")

    def _locked_mends(self) -> Mends:
        """Return the lockfile's mends, so that trials send the requests that production does."""
        if self.candidates.swaps and self.settings.lock_path:
            with suppress(AgentoptError):  # A broken lockfile is reported when it is needed.
                return locked_choice(self.marker.scope.name, self.settings.lock_path)[0].mends
        return {}

    def adopt(self, owner: "Eval") -> None:
        """Mark these items as belonging to `owner`, since pytest may collect one function twice."""
        self.verdict.stash[PART_OF] = (owner, None)
        for datapoint, anchor in self.anchors.items():
            anchor.stash[PART_OF] = (owner, datapoint)

    def trial_item(self, job: Job) -> pytest.Function:
        """Return a new item for the job, with its own copy of the datapoint and the combo."""
        anchor = self.anchors[job.datapoint]
        params = {name: own_copy(value) for name, value in anchor.callspec.params.items()}
        if "combo" in params:
            params["combo"] = MappingProxyType(own_copy(self.candidates.of(job.combo)))
        return internals.clone(anchor, trial_id(self.space, job), params)

    def spec(self, selected: Sequence[str]) -> EvalSpec:
        """Describe the eval and its selected datapoints, with no reference to pytest's objects."""
        marker, chosen = self.marker, set(selected)
        pins = {role: pin for role, pin in self.settings.pins.items() if role in self.space.roles}
        space = self.space if self.settings.mode == "rebase" else self._pinned_space(pins)
        problem = Problem(
            marker.name,
            space,
            tuple(each for id, each in self.datapoints.items() if id in chosen),
            marker.objective,
            marker.repeats,
            list_prices=self.candidates.list_prices(self.scope.prices.list_price),
            values={
                (role, label): value
                for role, by_label in self.candidates.by_role.items()
                for label, value in by_label.items()
                if isinstance(value, int | float | None) and _is_plain(value, label)
            },
            description=getdoc(self.function) or "",
            deselected=frozenset(self.datapoints) - chosen,
            model_names=self.candidates.model_names,
            swaps={} if self._discovers else as_stored(self.candidates.swaps),
            children=self.scope.children,
            metric_ranges=marker.gate.metric_ranges,
            priors=self._priors,
            current=marker.current if not marker.current or marker.current in space else None,
            monthly_volume=marker.monthly_volume,
            group=marker.group,
            human_labels=self._human_labels(),
        )
        skipped = internals.is_marked_skip(self.verdict)
        notes = [f"{marker.name}: {note}"] if (note := note_on_paths(marker.dataset)) else []
        if self.settings.mode in ("search", "estimate") and not skipped:
            self._check_keys(problem)
        return EvalSpec(
            problem,
            self.nodeid,
            self._gate,
            self._overrides,
            pins,
            self._groups(),
            skipped,
            notes,
            other_arguments(self.function, marker) if self._discovers else (),
            self._prior_evals,
            self.verdict.config.stash[GROUPS],
            self._to_discover(chosen) if self._discovers else {},
        )

    def _human_labels(self) -> Labels:
        path = self.settings.lock_path.with_name(LABELS_NAME)
        return read_labels(path, self.marker.name) if self.settings.mode == "search" else {}

    def _to_discover(self, chosen: Iterable[str]) -> dict[str, list[str]]:
        """Return the texts in each of the few datapoints that discovery runs."""
        ids = seeded_order(chosen, self.settings.seed)[:_DATAPOINTS_TO_DISCOVER_BY]
        return {id_: list(_texts_in(self._values[id_])) for id_ in ids}

    def _check_use_of_combo(self, asks_for_it: bool) -> None:
        passed = [role for role in self.space.roles if role not in self.candidates.swaps]
        if passed and not asks_for_it:
            raise AgentoptError(
                f"it never asks for `combo`, so every {passed[0]} would score the same. If the "
                "agent names its own models, give swap=... as --agentopt-discover prints it."
            )
        if asks_for_it and not self.space.roles and self.settings.mode in ("search", "estimate"):
            raise AgentoptError('there is nothing to search. Give models={"ROLE": ["MODEL", ...]}')

    def _check_keys(self, problem: Problem) -> None:
        """Raise if a candidate's key is missing. A gate needs only the locked ones' keys."""
        labels = problem.space.candidates
        used = (x.candidates[label] for role, x in problem.swaps.items() for label in labels[role])
        try:
            keys_for(used, stand_in=PLACEHOLDER if self.settings.cache == "only" else "")
        except AgentoptError as error:
            raise AgentoptError(f"{problem.name}: {error}") from None

    def _groups(self) -> dict[str, int]:
        """Number the datapoints by their wide fixtures' values, to run alike ones together."""
        keys = {id: internals.wide_params(anchor) for id, anchor in self.anchors.items()}
        ranks = {key: rank for rank, key in enumerate(dict.fromkeys(keys.values()))}
        return {id: ranks[key] for id, key in keys.items()} if len(ranks) > 1 else {}

    def _pinned_space(self, pins: Mapping[str, str]) -> Space:
        """Return the combos that agree with `--agentopt-combo`."""
        space = self.space
        for role, label in pins.items():
            if label not in space.candidates[role]:
                unknown = unknown_name(role, label, space.candidates[role])
                raise AgentoptError(f"--agentopt-combo, for {self.marker.name}: {unknown}")
        if not pins:
            return space
        places = [(space.roles.index(role), label) for role, label in pins.items()]
        pinned = Space(
            space.candidates | {role: (label,) for role, label in pins.items()},
            params=space.params,
            only=(each for each in space.combos if all(each[at] == pin for at, pin in places)),
        )
        if not len(pinned):
            raise AgentoptError(
                f"--agentopt-combo: `where` allows {self.marker.name} no such combo"
            )
        return pinned


def _names_an_eval(prior: object, folder: Path) -> bool:
    """Return whether a prior is the name of another eval, and not a trial table."""
    return (
        isinstance(prior, str)
        and format_of(Path(prior)) not in (".csv", ".tsv")
        and not (folder / prior).is_file()
    )


def _is_plain(value: object, label: str) -> bool:
    """Return whether the label is just the value written out, and YAML can hold the value."""
    return type(value).__module__ == "builtins" and str(value) == label


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(each)
