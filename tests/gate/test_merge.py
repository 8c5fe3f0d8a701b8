"""Lockfiles that two branches changed, merged by git itself."""

import re
import subprocess

import pytest

from tests.support.project import said

ROW = '{{"id": "{0}", "question": "question {1}", "answer": "answer {1}"}}\n'
EVALS = """
ROLES = {"planner": MODELS, "solver": MODELS}

@pytest.mark.agentopt(models=ROLES, dataset="qa.jsonl")
def test_qa(combo, datapoint):
    ask(combo["planner"], "plan for " + datapoint["question"])
    assert ask(combo["solver"], datapoint["question"]) == datapoint["answer"]
"""


class Repository:
    def __init__(self, project):
        self.project = project
        project.evals(EVALS)
        project.dataset(4)
        project.write(".gitignore", "*\n!agentopt.lock.yaml\n!qa.jsonl")
        project.write(".gitattributes", "qa.jsonl merge=union")
        combo = "    combo:\n      planner: small\n      solver: small\n"
        project.lock_path.write_text(f"version: 1\nevals:\n  test_qa:\n{combo}")
        self.git("init", "-b", "ours")
        self.commit()

    def git(self, *words, check=True):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.test"]
        return subprocess.run(["git", *who, *words], check=check, capture_output=True)

    def commit(self, adds=None, **combo):
        lock = self.project.lock_path
        for role, model in combo.items():
            lock.write_text(re.sub(rf"{role}: \w+", f"{role}: {model}", lock.read_text(), count=1))
        with (self.project.path / "qa.jsonl").open("a") as file:
            file.write(ROW.format(adds, 1) if adds else "")
        assert self.project.run("--agentopt-rebase").ret == 0
        self.git("add", "-A")
        self.git("commit", "-m", "A change")

    def merge(self, ours, theirs, *settings):
        self.git("switch", "-c", "theirs")
        self.commit("z2", **theirs)
        self.git("switch", "ours")
        self.commit("z1", **ours)
        self.git(*settings, "merge", "theirs", check=False)
        assert "<<<<<<<" in self.project.lock_path.read_text()


@pytest.fixture
def repository(project, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    return Repository(project)


def locked(project):
    assert project.run("--agentopt-gate").ret == 0
    assert len(project.lock["baselines"]["test_qa"]["datapoints"]) == 6
    return "+".join(project.lock["evals"]["test_qa"]["combo"].values())


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ({}, {}, "small+small"),
        ({"solver": "large"}, {}, "small+large"),
        ({}, {"solver": "large"}, "small+large"),
        ({"solver": "large"}, {"solver": "large"}, "small+large"),
    ],
)
def test_a_rebase_keeps_the_changed_choice(repository, project, ours, theirs, expected):
    repository.merge(ours, theirs)
    assert "run: pytest --agentopt-rebase" in said(project.run("--agentopt-gate"))
    assert "Resolved the merge conflict" in said(project.run("--agentopt-rebase"))
    assert locked(project) == expected


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [({"solver": "medium"}, "small+medium"), ({"planner": "large"}, "large+small")],
)
def test_it_asks_before_spending_if_both_sides_changed_it(repository, project, theirs, expected):
    repository.merge({"solver": "large"}, theirs)
    before, project.provider.requests = project.lock_path.read_text(), []
    result = project.run("--agentopt-rebase", "--agentopt-cache=off")
    assert (result.ret, project.provider.requests, project.lock_path.read_text()) == (4, [], before)
    _, to_keep_theirs = re.findall(r"pytest (--agentopt-rebase.*)", result.stderr.str())
    assert project.run(*to_keep_theirs.split()).ret == 0
    assert locked(project) == expected


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_without_gits_index_it_goes_by_the_markers(repository, project, style, line_end):
    repository.merge({}, {"solver": "large"}, "-c", f"merge.conflictStyle={style}")
    repository.git("add", "-A")
    project.lock_path.write_text(project.lock_path.read_text(), newline=line_end)
    result = project.run("--agentopt-rebase")
    if style == "merge":  # Nothing says what both began from.
        assert "Which is it to be?" in said(result)
    else:
        assert locked(project) == "small+large"


def test_a_rebase_that_fails_leaves_the_conflict(repository, project):
    repository.merge({}, {"solver": "large"})
    before = project.lock_path.read_text()
    result = project.run("--agentopt-rebase", "--agentopt-cache=off", "--agentopt-budget=0.001")
    assert (result.ret, project.lock_path.read_text()) == (1, before)
    assert "Resolved" not in said(result)
