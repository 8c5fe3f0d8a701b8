import json
from contextlib import suppress
from pathlib import Path

from pytest_agentopt import apply, record_score


def test_failed_tasks_become_datapoints(service, ask):
    def imported(*words):
        said = service.run(
            "import", "late.jsonl", service.log, "--to", "d.jsonl", "--force", *words
        )
        return said, [json.loads(line) for line in Path("d.jsonl").read_text().splitlines()]

    key = "sk-proj-A1b2C3d4E5f6G7h8I9j0K1l2"
    for text, score in {
        "good": 1,
        f"bad {key}": 0,
        "unknown": None,
        "raises": None,
        None: 0,
    }.items():
        with suppress(KeyError), apply("agent", log=service.log, text=text) as task:
            ask()
            if text == "raises":
                raise KeyError
        if score is not None:
            record_score("late.jsonl", task.id, score)
    said, rows = imported("--failed")
    assert [(x["input"], x["score"], x["error"], x["calls"]) for x in rows] == [
        ("bad [redacted]", 0, None, 1),
        ("raises", 0, "KeyError", 1),
    ]
    assert "Give apply() text=" in said
    assert [each["score"] for each in imported()[1]] == [1, 0, None, 0]
    assert "named 'agent'" in imported("--name", "other")[0]
    assert "d.jsonl is not one" in service.run("import", "d.jsonl", "--failed", "--to", "e.jsonl")
