from pathlib import Path

from pytest_agentopt import apply, locked
from pytest_agentopt.gate.lockfile import LockEntry, update_lock
from pytest_agentopt.production.expected import Expected
from tests.support.project import said

SWAPPED = """
@pytest.mark.agentopt(models={"solver": ["medium"]}, swap=True, dataset="qa.jsonl", tolerance=0.15)
def test_qa(datapoint):
    assert ask("large", datapoint["question"]) == datapoint["answer"]
"""


def test_a_challenger_is_withdrawn_and_an_accepted_one_is_undone(service, project, monkeypatch):
    def served(share):
        with apply("test_qa", canary=share) as task:
            return task.combo

    monkeypatch.chdir(project.path)
    project.evals(SWAPPED)
    project.search()
    unproven = project.lock_path.read_text()
    kept = project.lock["evals"]["test_qa"]["production"]
    assert [(x["combo"], x["score"], x["cost_usd"]) for x in kept["searched"]] == [
        *[({"solver": "medium"}, 0.8, 0.01), ({}, 0.9, 0.1)]
    ]
    assert (kept["tolerance"], kept["prices"]["medium"]["input"]) == (0.15, 10)
    assert served(1) == {"solver": "medium"}
    assert "withdrew solver=medium" in service.run("rollback")
    assert served(1) == {}

    project.lock_path.write_text(unproven)
    assert "accepted on your word" in said(project.run("--agentopt-accept"))
    assert "no challenger to withdraw." in service.run("rollback", "--challenger")
    assert served(0) == {"solver": "medium"}
    assert "--agentopt-rebase" in service.run("rollback")
    assert (served(0), "measured" in project.lock["evals"]["test_qa"]) == ({}, False)
    assert ("no switch to undo" in service.run("rollback"), service.code) == (True, 1)
    assert project.run("--agentopt-gate").ret == 1
    assert project.run("--agentopt-rebase").ret == 0


def test_a_group_goes_back_together_to_before_its_last_switch(service):
    def entry(turns, previous):
        values = {("turns", str(turns)): turns}
        expected = Expected(previous=previous and {"turns": previous})
        return LockEntry({"turns": str(turns)}, values=values, group="all", expected=expected)

    path = Path("agentopt.lock.yaml")
    update_lock(path, {"a": entry(2, 1), "b": entry(2, 1), "c": entry(2, 1)})
    update_lock(path, {"a": entry(3, 2), "b": entry(3, 2)})
    service.lock(expected=Expected(previous={"solver": "retired"}))
    assert "with --eval: a, agent, b" in service.run("rollback", "--switch")
    assert "candidates of 'solver'" in service.run("rollback", "--switch", "--eval", "agent")
    service.run("rollback", "--eval", "a")
    assert [locked(name) for name in "abc"] == [{"turns": 2}] * 3
