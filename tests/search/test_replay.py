"""Reading trial tables, and replaying a search on one."""

import re
from pathlib import Path

import pandas as pd
import pytest

from pytest_agentopt import AgentoptError, replay
from pytest_agentopt.core.readers.delimited import read_sheet
from pytest_agentopt.core.readers.trial_table import read_table
from tests.search.worlds import World, share

CLEAN = "model,datapoint,score,cost_usd,latency_s\nNA,007,1,0.5,\nb,007,0.25,,2\n"
DATA = Path(__file__).parents[3] / "shared" / "data" / "agentopt"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "trials.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


def cells(table):
    return [(*t.combo, t.datapoint, t.score, t.cost_usd, t.latency_s) for t in table]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "Trials, March\n\n" + CLEAN,
        "Trials,,,,\n,,,,\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("b,007", "b\xa0,007 "),
        CLEAN.replace("datapoint,score,cost_usd", "Datapoint, SCORE ,Cost USD"),
        CLEAN.replace("0.25", "25%").replace("0.5", "$0.50").replace(",1,", ",TRUE,"),
        ",model,datapoint,score,cost_usd,latency_s\n0,NA,007,1,0.5,\n1,b,007,0.25,,2\n",
    ],
)
def test_a_table_as_people_save_it(saved, text):
    table = read_table(saved(text))
    assert table.roles == ("model",)
    assert cells(table) == [("NA", "007", 1, 0.5, None), ("b", "007", 0.25, None, 2)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        (CLEAN.splitlines()[0], "has no trials"),
        (CLEAN.replace("datapoint", "id"), "no column 'datapoint'"),
        (CLEAN.replace("cost_usd", "cost"), "has 'cost' but no 'cost_usd'"),
        (CLEAN.replace("latency_s", "score"), "two columns are named 'score'"),
        (CLEAN.replace("0.25", "25"), "line 3: score is '25'"),
        (CLEAN.replace("0.5", "-1"), "line 2: cost_usd is '-1'"),
        (CLEAN.replace("0.5", '"1,234"'), "line 2: cost_usd is '1,234'"),
        (CLEAN.replace("b,", "NA,"), "line 3: the same combo and datapoint as line 2"),
        (CLEAN.replace("b,", ","), "line 3: model is empty"),
        (CLEAN + "c,1,1,1,1,1\n", "line 4: cell 6"),
        (CLEAN + "c,1,1\n", "line 4: the row ends after 3 of the 5 cells"),
        (CLEAN + '"c,1,1,1,1\n', "line 4: a quoted cell"),
        (CLEAN.replace("b", "é").encode("latin-1"), "line 3: not UTF-8"),
    ],
)
def test_a_bad_table_names_the_line_and_the_cause(saved, text, said):
    with pytest.raises(AgentoptError, match=re.escape(said)):
        read_table(saved(text))


def test_our_own_export_of_several_evals(saved):
    path = saved(
        "end,solver,datapoint,score,cost_usd,latency_s,repeat,trial:end,eval\n"
        "'=a,,'-1,1,1,1,0,passed,first\n'=a,,'-1,0,1,1,1,agent_error,first\n"
        ",b,x,1,1,1,0,passed,second\n"
    )
    with pytest.raises(AgentoptError, match=r"2 evals \(first, second\)"):
        read_table(path)
    found = replay(path, "brute_force", eval_name="first")
    assert (found.chosen, found.trials) == ({"end": "=a"}, 2)
    assert (found.result.table.trials[0].datapoint, found.result.combos[0].errors) == ("-1", 1)


def test_one_column_of_prose_keeps_its_other_separators(saved):
    sheet = read_sheet(saved('question\nred; green\n"one, two\nthree"\nfour\n'))
    assert sheet.rows == [(2, ["red; green"]), (3, ["one, two\nthree"]), (5, ["four"])]


def frame_of(world):
    columns = [*world.space.roles, "datapoint", "score", "cost_usd", "latency_s"]
    return pd.DataFrame(cells(world.table()), columns=columns)


def test_replay_follows_the_live_path_whatever_the_order_of_rows():
    world = World.random(0, (3, 3), 40)
    live = world.search("auto", seed=2)
    found = replay(frame_of(world).sample(frac=1, random_state=0), seed=2)
    assert found.chosen == world.space.by_role(live.chosen)
    assert cells(found.result.table) == cells(live.table)


def test_completing_the_winners_row_is_shown_apart():
    frame = frame_of(World.of(100, good=(1.0, 0.5), poor=(0.0, 0.25)))
    found = replay(frame, "arm_elimination", first_batch=10)
    assert (found.trials, found.spent_usd) == (20, 7.5)
    assert (found.baseline_trials, found.baseline_usd) == (90, 45.0)


def test_a_missing_row_is_a_free_skip_and_a_missing_cost_is_not_free():
    frame = frame_of(World.of(20, a=(share(0.5), 1.0), b=(share(0.45), 1.0)))
    found = replay(frame.iloc[:-4], "brute_force")
    assert (found.chosen, found.trials, found.spent_usd) == ({"model": "b"}, 36, 36)
    assert replay(frame.drop(columns="cost_usd"), "brute_force").spent_usd is None


def test_replay_takes_the_objective_and_a_client_and_catches_misspellings():
    frame = frame_of(World.of(20, dear=(1.0, 1.0), cheap=(share(0.9), 0.1)))
    assert replay(frame, tolerance=0.2).chosen == {"model": "cheap"}
    client = {"model": "adviser", "propose": lambda model, prompt: ('[{"model": "cheap"}]', 3.0)}
    assert replay(frame, "lm_proposal", **client).spent_usd == pytest.approx(3.8)
    with pytest.raises(AgentoptError, match="Did you mean 'tolerance'"):
        replay(frame, tolerence=0.2)


@pytest.mark.skipif(not DATA.is_dir(), reason=f"needs the recorded tables in {DATA}")
def test_the_published_figures_of_a_real_table():
    table = read_table(DATA / "hotpotqa.csv")
    whole = replay(table, "brute_force")
    assert whole.chosen == {"planner": "Ministral 3 8B", "solver": "Claude Opus 4.6"}
    assert round(whole.result.combos[0].score, 4) == 0.7427
    assert (whole.trials, round(whole.spent_usd, 2)) == (16168, 51.90)
    assert replay(table, "arm_elimination").spent_usd < whole.spent_usd / 2
    assert replay(table).spent_usd < whole.spent_usd / 3
