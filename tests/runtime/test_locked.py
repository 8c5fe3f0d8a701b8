import subprocess
import sys

import pytest

from pytest_agentopt import AgentoptError, locked
from pytest_agentopt.gate.lockfile import LockEntry, update_lock


@pytest.fixture
def path(tmp_path, monkeypatch):
    path = tmp_path / "app" / "agentopt.lock.yaml"
    entry = LockEntry({"solver": "3", "turns": "3"}, values={("turns", "3"): 3})
    update_lock(path, {"test_qa": entry})
    (path.parent / "src").mkdir()
    monkeypatch.chdir(path.parent / "src")
    return path


def test_it_is_found_above_the_working_directory_and_gives_typed_parameters(path):
    assert locked("test_qa") == {"solver": "3", "turns": 3}


def test_a_path_may_be_the_file_or_its_folder(path):
    assert locked("test_qa", str(path)) == locked("test_qa", path.parent) == locked("test_qa")


def test_it_sees_a_new_file_and_not_a_callers_edit(path):
    locked("test_qa")["solver"] = "mine"
    assert locked("test_qa")["solver"] == "3"
    update_lock(path, {"test_qa": LockEntry({"solver": "new"})})
    assert locked("test_qa") == {"solver": "new"}


def test_a_damaged_baseline_does_not_stop_production(path):
    path.write_text(path.read_text() + "baselines:\n  test_qa: {datapoints: {q1: torn}}\n")
    assert locked("test_qa")["turns"] == 3


def test_errors_name_the_fix(path, tmp_path, monkeypatch):
    with pytest.raises(AgentoptError, match=r"unknown eval 'test_q'. Did you mean 'test_qa'"):
        locked("test_q")
    with pytest.raises(AgentoptError, match=r"cannot read the lockfile .*absent.yaml"):
        locked("test_qa", "absent.yaml")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AgentoptError, match=r"no agentopt.lock.yaml in .* or above it"):
        locked("test_qa")


def test_it_imports_nothing_heavy(path):
    code = (
        "import sys, pytest_agentopt; pytest_agentopt.locked('test_qa');"
        "print({'pytest', 'numpy', 'pandas', 'scipy', 'httpx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
