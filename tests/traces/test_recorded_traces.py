import json

import pytest

from pytest_agentopt.core.datasets.load import load_dataset
from tests.support.recorded import DATA
from tests.support.traces import counts


@pytest.fixture
def expected():
    if not (DATA / "traces").exists():
        pytest.skip(f"no recorded traces in {DATA}")
    return {
        path.with_name(name): reading
        for path in sorted(DATA.glob("traces/*/expected.json"))
        for name, reading in json.loads(path.read_text()).items()
    }


def test_real_traces_are_read_as_expected(expected, run_import, tmp_path):
    rows = run_import(*expected).rows

    assert len(load_dataset("out.jsonl", tmp_path)) == 20
    for row, (path, want) in zip(rows, expected.items(), strict=True):
        unknown_if_zero = want["output_tokens"] or None
        assert counts(row) == (want["llm_calls"], want["input_tokens"], unknown_if_zero), path
        assert row["models"] == want["models"], path
        asked = want["first_user_message"].removeprefix("Message: ")  # Not in the agent's input.
        assert row["input"].lstrip().startswith(asked), path
        assert row["output"], path


def test_real_traces_give_each_tool_call_once(expected, run_import):
    rows = zip(expected, run_import(*expected).rows, strict=True)
    called = {path.name.split("-20")[0]: row["tool_calls"] for path, row in rows}

    assert called["openai-agents"] == [{"name": "get_weather", "arguments": {"city": "Tokyo"}}]
    assert called["langgraph-python"] == [{"name": "Web-Search", "arguments": {"query": "example"}}]
    assert [x["name"] for x in called["OPENAI_trace.json"]] == ["get_current_time", "write_file"]
    assert [len(called[x]) for x in ("agno", "claude-agent", "autogen")] == [1, 2, 0]
    assert len(called["tempo_export_with_batches.json"]) == 1
    assert called["beeai"] is None
