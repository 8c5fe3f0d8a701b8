"""Fits a router on a trial table, with no pytest and no new calls."""

import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pytest_agentopt.core.objective import Objective
from pytest_agentopt.core.readers.trial_table import TableSource, read_table
from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.policies.logged_decisions import DecisionLog, read_log
from pytest_agentopt.policies.router.fit import fit_routes
from pytest_agentopt.policies.router.training_data import gather
from pytest_agentopt.policies.shortlist import standings_on, strongest, well_measured
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.policy.policy import Policy

FEWEST_DATAPOINTS = 30  # This is a judgement, and is enough only for a plain signal.


def fit_router(
    table: TableSource,
    prompts: Mapping[Any, str],
    tolerance: float = 0.01,
    *,
    log: str | PathLike[str] | None = None,
    eval_name: str | None = None,
) -> Policy:
    """Learn the cheapest combo for a text that keeps the score within `tolerance` of the best.

    `table` is a path or a DataFrame, and `prompts` maps its datapoint ids to their text. Only
    datapoints that are in both are used. `log` is a task log to learn from as well.
    """
    objective = Objective(tolerance=tolerance)
    trials = read_table(table, eval_name)
    texts = _texts(prompts, trials)
    scores = {
        combo: [each.score or 0.0 for id_, each in trials.outcomes(combo).items() if id_ in texts]
        for combo in trials.combos
    }
    fixed = strongest(standings_on(trials, well_measured(scores), texts), objective)
    if fixed is None:
        raise AgentoptError(
            "no combo in the trial table scores above 0: there is no router to fit."
        )
    if fixed.cost_usd is None:
        raise AgentoptError(
            f"a router needs the costs of the best combo ({', '.join(fixed.combo)}), and some of "
            "its cost_usd are unknown. Give its models `prices`, or fill in the table."
        )
    found = DecisionLog([], 0) if log is None else read_log(Path(log))
    logged = found.usable(trials.roles, eval_name)
    if log is not None and not logged:
        warnings.warn(f"{log} has no outcome or correction for this eval yet.", stacklevel=2)
    data = gather(trials, trials.combos, texts, logged)
    plan, why = fit_routes(data, trials.combos.index(fixed.combo), objective.tolerance)
    if found.torn_lines:
        why += f" Unfinished lines of the log that were left out: {found.torn_lines:,}."
    return Policy(plan, name=eval_name or "", why=why)


def _texts(prompts: Mapping[Any, str], table: TrialTable) -> dict[str, str]:
    """Return the prompt of each scored datapoint that has one.

    They are sorted by the table's ids, so that the order of its rows cannot change the router.
    """
    if not hasattr(prompts, "items") or hasattr(prompts, "columns"):
        raise AgentoptError(
            f"prompts must map each datapoint's id to its text, and is a {type(prompts).__name__}. "
            "Use dict(zip(ids, texts))."
        )
    by_id = {_plain_id(id_): text for id_, text in prompts.items()}
    scored = sorted({trial.datapoint for trial in table if trial.score is not None})
    texts = {id_: by_id[_plain_id(id_)] for id_ in scored if _plain_id(id_) in by_id}
    for id_, text in texts.items():
        if not isinstance(text, str):
            raise AgentoptError(f"the prompt of datapoint {id_} is not text: {text!r:.80}")
    if scored and by_id and not texts:
        raise AgentoptError(
            f"no id in prompts is a datapoint of the table: prompts has {next(iter(by_id))!r:.80}, "
            f"and the table has {scored[0]!r}. Key the prompts by the table's datapoint column."
        )
    if len(texts) < FEWEST_DATAPOINTS:
        raise AgentoptError(
            f"a router needs at least {FEWEST_DATAPOINTS} datapoints with a score and a prompt, "
            f"and there are {len(texts)}. Add {FEWEST_DATAPOINTS - len(texts)} more; a faint "
            "signal takes a thousand or so."
        )
    return texts


def _plain_id(id_: object) -> str:
    """Return one spelling for 7, 7.0 and "7", as pandas turns whole numbers into floats."""
    text = str(id_).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text
