import json
import subprocess
import sys

import pytest

from pytest_agentopt import AgentoptError, Policy, fit_router, load_policy, locked
from pytest_agentopt.gate.lockfile import LockEntry, update_lock
from pytest_agentopt.runtime.policy.policy_file import policy_reference
from tests.policies.world import World, frame, prompts, text_of


@pytest.fixture(scope="module")
def document():
    return World().fit("router").document


@pytest.fixture
def lock(tmp_path):
    return tmp_path / "agentopt.lock.yaml"


def write(lock, document, name="qa"):
    reference = policy_reference(document, name, lock)
    entry = LockEntry({"solver": "large"}, policy=reference, policy_document=document)
    update_lock(lock, {name: entry})
    return lock.with_name(reference.file)


def test_production_imports_neither_pytest_nor_numpy(lock, document):
    write(lock, document)
    script = f"""
import sys
from pytest_agentopt import failover, load_policy
print(load_policy("qa").choose({text_of(0)!r}), failover("qa", str))
print({{"pytest", "numpy", "scipy", "pandas", "sklearn"}} & set(sys.modules))
"""
    said = subprocess.check_output([sys.executable, "-c", script], cwd=lock.parent, text=True)
    assert said.splitlines() == ["{'solver': 'small'} {'solver': 'large'}", "set()"]


def test_locked_still_gives_the_fixed_combo_and_any_name_stays_in_the_folder(lock, document):
    assert write(lock, document, "../a/b").parent == lock.parent
    assert load_policy("../a/b", lock).kind == "router"
    assert locked("../a/b", lock) == {"solver": "large"}


def test_with_no_policy_locked_the_fixed_combo_serves(lock):
    lock.write_text("version: 1\nevals:\n  qa:\n    combo: {solver: large, turns: 3}\n")
    policy = load_policy("qa", lock)
    assert policy.kind == "fixed"
    assert policy.choose("text") == policy.run("text", dict).reply == locked("qa", lock)


def test_a_parameter_keeps_its_type(lock, document):
    write(lock, document | {"values": [["solver", "small", 3]]})
    assert load_policy("qa", lock).choose(text_of(0)) == {"solver": 3}


def test_a_saved_router_chooses_as_it_did(tmp_path):
    router = fit_router(frame(90), prompts(90), tolerance=0.2)
    router.save(tmp_path / "router.json")
    loaded = Policy.load(tmp_path / "router.json")
    texts = [text_of(number) for number in range(500, 700)]
    assert list(map(loaded.choose, texts)) == list(map(router.choose, texts))


def test_a_formatter_does_not_break_the_file(lock, document):
    text = json.dumps(document, indent=2, sort_keys=True)
    write(lock, document).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_policy("qa", lock).choose(text_of(0)) == {"solver": "small"}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:200], "is not a policy file"),
        (lambda text: "[]", "is not a policy file"),
        (lambda text: text.replace('"savings": [', '"savings": [1, '), "expected 1 finite"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "Upgrade pytest-agentopt"),
        (lambda text: text.replace("small", "tiny"), "is not the policy that"),
    ],
)
def test_a_spoiled_file_names_its_cause(lock, document, spoil, message):
    file = write(lock, document)
    file.write_text(spoil(file.read_text()))
    with pytest.raises(AgentoptError, match=message):
        load_policy("qa", lock)


def test_a_file_that_was_not_deployed_is_named(lock, document):
    write(lock, document).unlink()
    with pytest.raises(AgentoptError, match=r"agentopt\.lock\.qa\.policy\.json.*deployed"):
        load_policy("qa", lock)
