"""Defines `ModelSelector`, the search for a script or a notebook."""

import asyncio
import math
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import getdoc, signature
from os import PathLike
from pathlib import Path
from typing import Any

from pytest_agentopt.commands.run import run_commands
from pytest_agentopt.commands.spec import Command, CommandSettings, EvalSpec
from pytest_agentopt.core import real_time
from pytest_agentopt.core.objective import OBJECTIVE_FIELDS, Objective
from pytest_agentopt.core.problem import Datapoint, Problem
from pytest_agentopt.core.text import without_ci_commands
from pytest_agentopt.core.trial import Ending, Job
from pytest_agentopt.metering.budget import Budget
from pytest_agentopt.metering.cache.request_key import read_ignored
from pytest_agentopt.metering.cache.responses import CACHE_MODES
from pytest_agentopt.metering.cache.tape import Playback
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.proposer import ask_client, ask_model
from pytest_agentopt.metering.scope import Scope, TrialLimits
from pytest_agentopt.report.model import RunReport
from pytest_agentopt.rounds.ordering import opening_of
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.script.agentopt_names import selector_name, selector_options
from pytest_agentopt.script.attempt import ScriptTrial, background_loop
from pytest_agentopt.script.inputs import read_candidates, read_pairs, read_prices
from pytest_agentopt.script.results import SelectionResults
from pytest_agentopt.script.trial_pool import ScriptPool
from pytest_agentopt.search.plan import plan_search
from pytest_agentopt.search.result import SearchResult


class ModelSelector:
    """Finds the best candidate for each role of an agent.

    `agent(models)` builds an object whose `run(input)` gives the answer, `dataset` holds
    (input, expected) pairs, and `eval_fn(expected, actual)` gives a bool or a grade from 0 to 1.
    `run` and `eval_fn` may be async. Further keywords are the objective (`tolerance=0.02`) or
    the selector's options (`delta=0.05`).
    """

    def __init__(
        self,
        agent: Callable[[dict[str, Any]], Any],
        models: Mapping[str, Any],
        eval_fn: Callable[[Any, Any], Any],
        dataset: Any,
        method: str = "auto",
        *,
        model_prices: Mapping[str, Mapping[str, float]] | None = None,
        node_descriptions: Mapping[str, str] | None = None,
        proposer_client: Any = None,
        params: Mapping[str, Any] | None = None,
        current: Mapping[str, Any] | None = None,
        monthly_volume: float | None = None,
        repeats: int = 1,
        seed: int | None = None,
        budget: float | None = None,
        cache: str = "on",
        store_dir: str | PathLike[str] = ".agentopt",
        children: bool = False,
        cache_ignore: Sequence[str] = (),
        max_trial_cost: float | None = None,
        max_trial_calls: int | None = None,
        max_trial_seconds: float | None = None,
        **settings: Any,
    ) -> None:
        _check_takes("agent", agent, "models")
        _check_takes("eval_fn", eval_fn, "expected", "actual")
        _check_positive(repeats=repeats, max_trial_calls=max_trial_calls, whole=True)
        _check_positive(
            budget=budget,
            max_trial_cost=max_trial_cost,
            max_trial_seconds=max_trial_seconds,
            monthly_volume=monthly_volume,
        )
        if not isinstance(current, Mapping | None):
            raise AgentoptError(f"current takes a mapping of role to label, not {current!r:.80}")
        if cache not in CACHE_MODES:
            raise AgentoptError(unknown_name("cache mode", cache, CACHE_MODES))
        self._agent = agent
        self._eval_fn = eval_fn
        self._candidates = read_candidates(models, params or {})
        self._pairs = read_pairs(dataset)
        self._scope = Scope(
            prices=read_prices(model_prices or {}),
            limits=TrialLimits(max_trial_cost, max_trial_calls, max_trial_seconds),
            children=children,
            ignored=read_ignored(cache_ignore),
        )
        self._budget = budget
        self._settings = CommandSettings(
            mode="search", cache=cache, store_dir=Path(store_dir).resolve()
        )
        self._ask = ask_model if proposer_client is None else partial(ask_client, proposer_client)
        wish = settings.pop("objective", "") if method == "lm_proposal" else ""
        roles = (f"{role}: {text}" for role, text in (node_descriptions or {}).items())
        self._problem = Problem(
            getattr(agent, "__name__", "agent"),
            self._candidates.space,
            tuple(
                Datapoint(id, opening=opening_of(each.input)) for id, each in self._pairs.items()
            ),
            Objective.taken_from(settings),
            repeats,
            list_prices=self._candidates.list_prices(self._scope.prices.list_price),
            model_names=self._candidates.model_names,
            description="\n".join([getdoc(agent) or "", *roles, wish]).strip(),
            current=self._candidates.current(current),
            monthly_volume=monthly_volume,
        )
        others = [*OBJECTIVE_FIELDS, *signature(ModelSelector).parameters.keys() - {"settings"}]
        options = selector_options(method, settings, len(self._problem.space), others)
        self._plan = plan_search(selector_name(method), options, seed or 0)
        self._plan.check(self._problem)
        self.results: SelectionResults | None = None
        """These are the latest search's results, even if it was interrupted or raised."""

    def select_best(self, parallel: bool = False, max_concurrent: int = 20) -> SelectionResults:
        """Run the search. With `parallel`, up to `max_concurrent` trials are in flight."""
        width = _width(parallel, max_concurrent)
        # An agent that starts an event loop of its own cannot do so under a running one.
        inline = self._scope.limits.seconds is None and not _loop_is_running()
        return _conclude(*self._search(width, inline, background_loop(), threading.Event()))

    async def select_best_async(
        self, parallel: bool = False, max_concurrent: int = 20
    ) -> SelectionResults:
        """Run the search without blocking the caller's event loop, and async agents on it."""
        width, cancelled = _width(parallel, max_concurrent), threading.Event()
        loop = asyncio.get_running_loop()
        search = loop.run_in_executor(None, self._search, width, False, loop, cancelled)
        try:
            return _conclude(*await asyncio.shield(search))
        except asyncio.CancelledError:
            cancelled.set()
            await search
            raise

    def _search(
        self,
        width: int,
        inline: bool,
        loop: asyncio.AbstractEventLoop,
        interrupted: threading.Event,
    ) -> tuple[SearchResult, SelectionResults]:
        started = real_time.monotonic()
        meter = Meter(self._settings.store_dir, self._settings.cache, Budget(self._budget))

        prepare = partial(self._prepare, meter, loop)
        pool = ScriptPool(prepare, width, inline, interrupted)
        notes: list[str] = []

        def go_serial(why: str) -> None:
            pool.go_serial()
            notes.append(f"The search was run again serially, because {why}.")

        command = Command(
            spec=EvalSpec(self._problem),
            settings=self._settings,
            budget=meter.budget,
            execute=pool,
            go_serial=go_serial,
            propose=partial(self._ask, meter, self._scope.prices),
            note=notes.append,
            plan=self._plan,
        )
        with meter:
            [(report, _, error, _)] = run_commands([command])
        if error:
            raise error
        search = report.search
        assert search is not None
        notes += [pool.check.caveat] if pool.check and pool.check.caveat else []
        run = RunReport(
            "search", [report], meter.spent_usd, self._budget, meter.unowned_calls, notes=notes
        )
        seconds = real_time.monotonic() - started
        self.results = SelectionResults(run, search, self._candidates, seconds)
        return search, self.results

    def _prepare(
        self,
        meter: Meter,
        loop: asyncio.AbstractEventLoop,
        taped: bool,
        job: Job,
        playback: Playback | None,
    ) -> ScriptTrial:
        pair = self._pairs[job.datapoint]
        roles = self._candidates.models_of(job.combo)
        scope = self._scope.for_job(job, pair.sample, roles=roles, taped=taped, playback=playback)
        return ScriptTrial(
            job,
            meter.open(scope),
            loop,
            build=partial(self._agent, self._candidates.of(job.combo)),
            pair=pair,
            grade=self._eval_fn,
            redact=meter.redact,
        )


def _conclude(search: SearchResult, results: SelectionResults) -> SelectionResults:
    """Return the results, after raising or warning if the search did not end well."""
    if search.ending is Ending.INTERRUPTED:
        raise KeyboardInterrupt
    if search.ending is Ending.ERROR:
        raise AgentoptError(without_ci_commands(search.ending_message))
    if search.ending is not Ending.COMPLETE:
        why = without_ci_commands(search.ending_message)
        warnings.warn(f"The search stopped early: {why}", stacklevel=3)
    elif search.chosen is None:
        warnings.warn(f"No combo was chosen. {search.why}", stacklevel=3)
    elif search.unmeasured_rival:
        warnings.warn(f"The choice is not settled. {search.unmeasured_rival}", stacklevel=3)
    return results


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _width(parallel: bool, max_concurrent: int) -> int:
    _check_positive(max_concurrent=max_concurrent, whole=True)
    return max_concurrent if parallel else 1


def _check_positive(whole: bool = False, **values: object) -> None:
    for name, value in values.items():
        is_number = isinstance(value, int) or (isinstance(value, float) and not whole)
        if value is not None and not (is_number and 0 < value < math.inf):  # type: ignore[operator]
            kind = "a whole number" if whole else "a number"
            raise AgentoptError(f"{name} must be {kind} above 0, not {value!r}")


def _check_takes(name: str, function: Any, *arguments: str) -> None:
    """Raise if the function cannot take these arguments, before that looks like a bad agent."""
    try:
        signature(function).bind(*arguments)
    except ValueError:  # Some built-in functions have no signature.
        pass
    except TypeError:
        raise AgentoptError(
            f"{name} must be a class or function that can be called as "
            f"{name}({', '.join(arguments)}), not {function!r:.80}"
        ) from None
