import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt import AgentoptError, fit_router
from pytest_agentopt.policies.router.regression import Features, Regression, folds_of
from tests.policies.world import COSTS, TOPICS, frame, prompts, solves, text_of

MMLU_PRO = Path(__file__).parents[3] / "shared" / "data" / "mmlu_pro"
UNSEEN = range(1000, 1060)


def choices(router, numbers=UNSEEN):
    return [router.choose(text_of(number))["solver"] for number in numbers]


@pytest.fixture(scope="module")
def router():
    return fit_router(frame(150), prompts(150))


def test_unseen_texts_get_the_cheapest_combo_that_will_do():
    router = fit_router(frame(240, ["small", "medium", "large"]), prompts(240))
    assert choices(router) == [["small", "medium", "large"][number % 3] for number in UNSEEN]


@pytest.mark.parametrize("text", ["", " ", "?!", "совсем другой язык", "hello a b c d e f g h i"])
def test_an_unfamiliar_text_gets_the_best_combo(router, text):
    assert router.choose(text) == {"solver": "large"}


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(st.characters(), max_size=50), st.sampled_from([1, 5000]))
def test_any_text_gets_a_combo(router, text, copies):
    assert router.choose(text * copies)["solver"] in ("small", "large")


def test_a_long_text_is_read_at_its_end_too(router):
    assert router.choose("bar " * 100_000 + text_of(0)) == {"solver": "small"}
    assert router.choose("bar " * 100_000 + text_of(2)) == {"solver": "large"}


def test_text_without_spaces_is_routed():
    def text(number):
        return ["你好谢谢", "发票退款", "定理证明"][number % 3] + chr(0x4E00 + number % 7)

    router = fit_router(frame(120), {number: text(number) for number in range(120)})
    assert [router.choose(text(n))["solver"] for n in (0, 1)] == ["small", "large"]


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_prompts_give_the_best_fixed_combo(seed):
    texts = random.Random(seed).sample(list(prompts(150).values()), 150)
    router = fit_router(frame(150), dict(enumerate(texts)), tolerance=0.1)
    assert router.kind == "fixed"
    assert "does not predict" in router.why
    assert set(choices(router)) == {"large"}


def test_one_cheap_combo_that_keeps_the_tolerance_takes_every_query():
    table = frame(100, solves=lambda model, number: model == "large" or number > 1)
    assert set(choices(fit_router(table, prompts(100), tolerance=0.05))) == {"small"}
    assert set(choices(fit_router(table, prompts(100), tolerance=0.01))) == {"large"}


def test_a_wider_tolerance_saves_more_and_is_kept(router):
    loose = choices(fit_router(frame(150), prompts(150), tolerance=0.25), range(1000, 1600))
    lost = np.mean([not solves(model, n) for n, model in enumerate(loose, start=1000)])
    assert loose.count("small") > 1.3 * choices(router, range(1000, 1600)).count("small")
    assert lost <= 0.25


def test_a_path_and_any_spelling_of_ids_give_the_same_router(router, tmp_path):
    frame(150).sample(frac=1, random_state=0).to_csv(tmp_path / "t.csv", index=False)
    as_text = {str(number): text for number, text in prompts(150).items()}
    assert fit_router(tmp_path / "t.csv", as_text) == router
    assert fit_router(frame(150), pd.Series(prompts(150))) == router
    assert fit_router(frame(150), {float(n): text for n, text in prompts(150).items()}) == router


def test_every_role_is_chosen():
    table = frame(150).assign(planner=lambda rows: "for-" + rows.solver)
    router = fit_router(table[["planner", *frame(1).columns]], prompts(150))
    assert router.choose(text_of(999)) == {"planner": "for-small", "solver": "small"}


def test_rows_with_gaps_are_enough():
    router = fit_router(frame(900).sample(frac=0.5, random_state=0), prompts(900))
    assert choices(router) == ["large" if number % 3 else "small" for number in UNSEEN]


def test_a_short_lucky_row_is_neither_the_best_nor_a_route():
    table = frame(150, ["large"], lambda model, number: number % 10 > 0)
    table = pd.concat([table, frame(8, ["tiny"], lambda model, number: True)])
    router = fit_router(table, prompts(150))
    assert set(choices(router)) == {"large"}
    assert "20 trials" in router.why


def test_a_combo_of_unknown_cost_is_never_a_route():
    table = frame(150)
    table.loc[0, "cost_usd"] = None
    assert set(choices(fit_router(table, prompts(150)))) == {"large"}


@pytest.mark.parametrize(
    ("table", "texts", "options", "message"),
    [
        (frame(12), prompts(12), {}, "at least 30 .* there are 12. Add 18 more"),
        (frame(60), {f"q{n}": "x" for n in range(60)}, {}, "has 'q0', and the table has '0'"),
        (frame(60), ["a", "b"], {}, "must map each datapoint's id"),
        (frame(60), prompts(60) | {3: None}, {}, "datapoint 3 is not text"),
        (frame(60), prompts(60), {"tolerance": 5}, "For 5%, write 0.05"),
        (frame(60).assign(cost_usd=None), prompts(60), {}, "cost_usd are unknown"),
        (frame(60).assign(score=0), prompts(60), {}, "no combo .* scores above 0"),
    ],
)
def test_bad_input_names_its_cause(table, texts, options, message):
    with pytest.raises(AgentoptError, match=message):
        fit_router(table, texts, **options)


def test_a_free_best_combo_and_empty_prompts_give_the_fixed_combo():
    assert fit_router(frame(60).assign(cost_usd=0), prompts(60)).kind == "fixed"
    assert fit_router(frame(60), dict.fromkeys(range(60), "")).kind == "fixed"


def test_a_few_repeated_prompts_are_learned():
    router = fit_router(frame(90), {number: TOPICS[number % 3] for number in range(90)})
    assert [router.choose(each)["solver"] for each in TOPICS] == ["small", "large", "large"]


def test_the_regression_is_ridge_on_each_columns_known_rows(monkeypatch):
    monkeypatch.setattr("pytest_agentopt.policies.router.regression._PENALTIES", (12.0,))
    texts = list(prompts(60).values())
    features = Features(texts)
    targets = np.random.default_rng(0).normal(size=(60, 2))
    targets[::3, 1] = np.nan
    fitted = Regression(features, targets, folds_of(texts, 5))
    for column, target in enumerate(targets.T):
        known = np.isfinite(target)
        rows = features.matrix.toarray()[known]
        rows -= rows.mean(axis=0)
        exact = np.linalg.solve(rows.T @ rows + 12 * np.eye(rows.shape[1]), rows.T @ target[known])
        assert fitted.weights[:, column] == pytest.approx(exact, abs=1e-3)


def test_the_tolerance_is_kept_on_most_noisy_tables():
    chance = {"small": [0.8, 0.72, 0.2], "large": [0.8, 0.8, 0.8]}
    losses, costs = [], []
    for seed in range(10):
        draw = random.Random(seed)
        table = frame(400, solves=lambda model, n, draw=draw: draw.random() < chance[model][n % 3])
        chosen = choices(fit_router(table, prompts(400), tolerance=0.03), range(999, 1299))
        losses.append(0.8 - np.mean([chance[model][n % 3] for n, model in enumerate(chosen)]))
        costs.append(np.mean([COSTS[model] for model in chosen]))
    assert np.mean(losses) < 0.03
    assert np.mean(costs) < 0.8 * COSTS["large"]


@pytest.mark.skipif(not MMLU_PRO.exists(), reason=f"no trial table in {MMLU_PRO}")
def test_it_beats_a_random_mix_on_unseen_real_questions():
    table = pd.read_csv(MMLU_PRO / "trials.csv")
    with (MMLU_PRO / "prompts.jsonl").open(encoding="utf-8") as file:
        rows = [(row["datapoint"], row["prompt"]) for row in map(json.loads, file)]
    router = fit_router(table, dict(rows[:2000]))
    table = table.set_index(["agent", "datapoint"])
    routed = table.loc[[(router.choose(text)["agent"], id_) for id_, text in rows[2000:]]].mean()
    best, cheap = (
        table.loc[[(f"gemini-1.5-{size}-002", id_) for id_, _ in rows[2000:]]].mean()
        for size in ("pro", "flash")
    )
    share = (best.cost_usd - routed.cost_usd) / (best.cost_usd - cheap.cost_usd)
    assert share > 0.25
    assert routed.score > best.score - share * (best.score - cheap.score)
