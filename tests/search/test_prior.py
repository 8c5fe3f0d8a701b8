"""Searches that start from other tasks' trials."""

import numpy as np
import pandas as pd
import pytest

from pytest_agentopt import AgentoptError, replay

MODELS = [f"model-{number:02}" for number in range(24)]
SKILLS = np.linspace(-2.0, 1.0, len(MODELS))


def task(seed, skills=SKILLS, datapoints=150):
    """Simulated models of one price, so that only their scores tell them apart."""
    rng = np.random.default_rng(seed)
    logits = skills[:, None] + rng.normal(0, 1.5, datapoints) + rng.normal(0, 0.2, (len(MODELS), 1))
    scores = (logits + rng.logistic(size=logits.shape) > 0).astype(float)
    rows = [(MODELS[model], at, score, 0.01) for (model, at), score in np.ndenumerate(scores)]
    return pd.DataFrame(rows, columns=["solver", "datapoint", "score", "cost_usd"])


def regrets_and_spend(prior, seeds=8):
    lines = []
    for seed in range(seeds):
        table = task(seed)
        found, means = replay(table, seed=seed, prior=prior), table.groupby("solver").score.mean()
        lines.append([means.max() - means[found.chosen["solver"]], found.spent_usd])
    return np.mean(lines, axis=0)


def test_a_true_prior_saves_dollars_and_a_backward_one_does_not_lose_the_answer():
    plain, true, backward = map(regrets_and_spend, (None, task(100), task(100, SKILLS[::-1])))

    assert true[1] < 0.8 * plain[1]
    assert true[0] < plain[0] + 0.015
    assert backward[0] < plain[0] + 0.015


def test_a_prior_never_stands_in_for_a_trial():
    table = task(1)
    table.loc[table.solver == MODELS[-1], "score"] = 0.0
    table.loc[table.solver == MODELS[0], "score"] = 1.0

    found = replay(table, prior=[task(100), task(101)])

    assert found.chosen == {"solver": MODELS[0]}
    assert {each.combo for each in found.result.combos} == {(each,) for each in MODELS}


def test_a_file_as_a_spreadsheet_saves_it_guides_as_a_dataframe_does(tmp_path):
    prior, path = task(100), tmp_path / "Other.CSV"
    saved = prior.rename(columns={"solver": "Model"}).assign(Model=prior.solver.str.upper())
    path.write_text("Last quarter\n\n" + saved.to_csv(sep=";", decimal=",", index=False))

    spends = [replay(task(1), prior=each).spent_usd for each in (prior, [path], str(path), None)]

    assert spends[0] == spends[1] == spends[2] != spends[3]


def test_a_prior_of_other_models_changes_nothing_and_says_so():
    found = replay(task(1), prior=task(100).assign(solver=lambda x: "old-" + x.solver))

    assert found.spent_usd == replay(task(1)).spent_usd
    assert "No candidate's label is in the prior a DataFrame" in " ".join(found.result.notes)


def test_a_selector_that_takes_no_prior_says_so():
    found = replay(task(1, datapoints=10), "brute_force", prior=task(100))

    assert "The prior was not used" in " ".join(found.result.notes)


@pytest.mark.parametrize("prior", ["missing.csv", [3], {"a": 1}, pd.DataFrame({"a": [1]})])
def test_a_prior_that_is_no_trial_table_is_refused(prior):
    with pytest.raises(AgentoptError, match=r"^prior: "):
        replay(task(1, datapoints=10), prior=prior)


@pytest.mark.parametrize(("datapoints", "is_said"), [(16, True), (1500, False)])
def test_a_dataset_that_is_too_small_to_tell_is_called_so(datapoints, is_said):
    found = replay(task(3, datapoints=datapoints))

    assert ("too small to tell" in " ".join(found.result.notes)) is is_said


def test_a_search_that_has_found_the_best_of_sixteen_datapoints_knows_it():
    tables = [task(seed, datapoints=16) for seed in range(12)]
    found = [replay(table, seed=seed) for seed, table in enumerate(tables)]

    means = [table.groupby("solver").score.mean() for table in tables]
    right = [own[x.chosen["solver"]] == own.max() for x, own in zip(found, means, strict=True)]
    assert sum(right) >= 11
    assert abs(np.mean([each.confidence for each in found]) - np.mean(right)) < 0.12
