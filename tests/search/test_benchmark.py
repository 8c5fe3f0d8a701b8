import numpy as np

from benchmarks.selector_tables import equal_combos, recorded


def test_the_selector_benchmark_reads_a_recorded_table(tmp_path):
    (tmp_path / "own").mkdir()
    rows = ["solver,datapoint,score,cost_usd", "a,1,0,0.1", "a,2,1,0.2", "b,1,1,0.3", "b,2,1,0.4"]
    (tmp_path / "own" / "trials.csv").write_text("\n".join(rows))

    table = recorded(tmp_path, "own")

    assert table.scores.tolist() == [[0, 1], [1, 1]]
    assert table.costs.tolist() == [[0.1, 0.2], [0.3, 0.4]]


def test_the_luckiest_of_many_equal_combos_is_not_called_a_gain_on_the_current_one():
    changes = []
    for seed in range(12):
        table = equal_combos(None, np.random.default_rng(seed))
        decision, _ = table.decide("auto", seed, table.combos[seed])
        changes.append(decision.subject)

    assert np.mean([each.score_change for each in changes]) > 0.05
    assert all(each.score_interval[0] <= 0 <= each.score_interval[1] for each in changes)
