from benchmarks.selector_tables import recorded


def test_the_selector_benchmark_reads_a_recorded_table(tmp_path):
    (tmp_path / "own").mkdir()
    rows = ["solver,datapoint,score,cost_usd", "a,1,0,0.1", "a,2,1,0.2", "b,1,1,0.3", "b,2,1,0.4"]
    (tmp_path / "own" / "trials.csv").write_text("\n".join(rows))

    table = recorded(tmp_path, "own")

    assert table.scores.tolist() == [[0, 1], [1, 1]]
    assert table.costs.tolist() == [[0.1, 0.2], [0.3, 0.4]]
