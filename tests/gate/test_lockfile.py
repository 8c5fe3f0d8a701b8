"""Writing the lockfile, and reading it back."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_agentopt import AgentoptError
from pytest_agentopt.core.calls import Rates
from pytest_agentopt.gate.baseline import Baseline, BaselineRow, RoleUsage, Sample
from pytest_agentopt.gate.lockfile import LockEntry, read_lock, update_lock
from pytest_agentopt.runtime.policy.policy_file import policy_reference
from tests.gate.scripted import OUTAGE, billed, call, lock, problem_of

HEAD = "version: 1\nevals:\n  test_qa:\n    combo:\n"
SWAP = HEAD + "      a: b\n    swap: {a: {match: {}, candidates: {b: %s}}}\n"
ROWS = HEAD + "      solver: a\nbaselines:\n  test_qa:\n    combo: {solver: a}\n    datapoints:\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agentopt.lock.yaml"


def test_a_missing_or_empty_file_has_no_entries(path):
    assert read_lock(path).evals == {}
    path.write_text("# nothing yet\n")
    assert read_lock(path).evals == {}


def test_a_baseline_reads_back_exactly(path):
    def agent(n, job):
        if (n, job.repeat) == (0, 1):
            return OUTAGE
        if n == 1:
            return {"score": 1 / 3, "cost_usd": None, "metrics": {"turns": 1e-7 / 3}}
        unmetered = replace(call("planner"), tokens=None)
        return billed(call(tokens=n * 7, price=1 / 7), unmetered) | {"latency_s": 0.123456}

    entry = lock(problem_of(8, repeats=2), agent)
    update_lock(path, {"test_qa": entry})
    assert read_lock(path).evals == {"test_qa": entry}
    assert entry.baseline.rows["q0"].samples[1] is None
    assert entry.baseline.rows["q1"].samples[0].cost_usd is None


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.text())
@example("no")
@example("007")
@example("1e3")
@example("3")
@example("null")
@example("2024-01-01")
@example("1:30")
@example("<<")
@example("a: b # c")
@example("x\n=======\ny")
@example("long " * 60)
def test_any_text_stays_text_for_us_and_for_plain_yaml(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("lock") / "agentopt.lock.yaml"
    sample = Sample(1.0, 0.1, 0.2, {text: 1.0}, {text: RoleUsage(1, 2, 3)})
    prices = {text: (Rates(text, 1.0, 2.0),)}
    entry = LockEntry(
        {text: text}, Baseline({text: text}, {text: BaselineRow("ab", (sample,))}, prices)
    )
    update_lock(path, {text: entry})
    assert read_lock(path).evals == {text: entry}
    assert yaml.safe_load(path.read_bytes())["evals"][text]["combo"] == {text: text}


def test_text_that_only_newer_yaml_would_retype_is_quoted(path):
    update_lock(path, {"test_qa": LockEntry({"a": "1e3", "b": "089"})})
    assert "a: '1e3'\n      b: '089'" in path.read_text()


@pytest.mark.parametrize("value", [3, 0.5, 1e-05, 1e20, -2, True, None])
def test_a_parameter_is_written_typed_and_read_as_its_label(path, value):
    entry = LockEntry({"knob": str(value)}, values={("knob", str(value)): value})
    update_lock(path, {"test_qa": entry})
    stored = yaml.safe_load(path.read_text())["evals"]["test_qa"]["combo"]["knob"]
    assert (stored, type(stored)) == (value, type(value))
    assert read_lock(path).evals["test_qa"] == entry


@pytest.mark.parametrize("label", ["no", "007", "1e3", "2024-01-01", "1_000"])
def test_a_hand_typed_label_is_taken_as_typed(path, label):
    path.write_text(f"{HEAD}      solver: {label}\n")
    assert read_lock(path).evals["test_qa"].combo == {"solver": label}


def test_a_thousand_datapoints_do_not_bury_any_combo(path):
    entry = lock(problem_of(1000), lambda n, job: billed(call("planner"), call()))
    update_lock(path, {"test_b": entry, "test_a": entry})
    lines = path.read_text().splitlines()
    assert lines[:14].count("      solver: small") == 2
    assert len(lines) < 2050
    assert path.stat().st_size < 2000 * 60


def test_the_order_of_updates_and_datapoints_leaves_no_trace(path, tmp_path):
    problem = problem_of(12)
    entry, backwards = lock(problem), lock(replace(problem, datapoints=problem.datapoints[::-1]))
    other = tmp_path / "other.yaml"
    for name in ("test_a", "test_b"):
        update_lock(path, {name: entry})
    for name in ("test_b", "test_a"):
        update_lock(other, {name: backwards})
    assert path.read_bytes() == other.read_bytes()


def test_an_update_leaves_other_entries_and_unknown_keys_alone(path):
    update_lock(path, {"test_a": lock(problem_of(3), lambda n, job: billed(call()))})
    path.write_text(path.read_text().replace("    measured:", "    owner: ada\n    measured:"))
    before = path.read_text().splitlines()
    update_lock(path, {"test_b": lock(problem_of(4))})
    after = iter(path.read_text().splitlines())
    assert all(line in after for line in before)


def test_an_update_that_changes_nothing_does_not_touch_the_file(path):
    path.write_bytes(b"# mine\r\nversion: 1\r\nevals: {test_qa: {combo: {solver: a}}}\r\n")
    before = path.read_bytes()
    update_lock(path, {"test_qa": LockEntry({"solver": "a"})})
    assert path.read_bytes() == before


def test_simultaneous_updates_lose_nothing_and_leave_no_other_file(path):
    names = [f"test_{n}" for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: update_lock(path, {name: LockEntry({"a": name})}), names))
    assert list(read_lock(path).evals) == names
    assert list(path.parent.iterdir()) == [path]


def test_a_policy_file_comes_and_goes_with_its_entry(path):
    document = {"kind": "router"}
    reference = policy_reference(document, "test_qa", path)
    entry = LockEntry({"solver": "a"}, policy=reference, policy_document=document)
    update_lock(path, {"test_qa": entry})
    update_lock(path, {"test_other": LockEntry({"solver": "b"})})
    assert read_lock(path).evals["test_qa"].policy == reference
    assert path.with_name(reference.file).exists()
    update_lock(path, {"test_qa": LockEntry({"solver": "a"})})
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (HEAD + "<<<<<<< HEAD\n      a: b\n=======\n      a: c\n>>>>>>> x\n", "line 5: an unres"),
        (HEAD + "      a: b\n      a: c\n", "line 6: 'a' is already on line 5"),
        (HEAD + "      a: b\n\tc: d\n", "line 6: not YAML: a tab"),
        (HEAD + "      a: [b, c]\n", "line 5: role 'a' must have one candidate"),
        (HEAD, "line 4: 'combo' must be a mapping"),
        (HEAD.replace("combo:", "combo: {}"), "line 4: a combo must give each role"),
        (HEAD.replace("combo", "combos") + "      a: b\n", "line 4: .* Did you mean 'combo'"),
        (HEAD.replace("evals", "Evals") + "      a: b\n", "line 2: .* Did you mean 'evals'"),
        (HEAD + "      a: b\n    fallbacks: [c]\n", "line 6: 'fallbacks' must be a list of map"),
        (HEAD + "      a: b\n    policy: {kind: k, file: setup.py, sha256: x}\n", "line 6: 'file'"),
        ("version: 99\nevals: []\n", "line 1: lockfile version 99 is newer"),
        (HEAD + "      a: b\n    children: yes\n", "line 6: 'children' must be true or false"),
        (HEAD + "      a: b\n    swap: {a: {match: {}}}\n", "line 6: the swap of 'a' needs"),
        (SWAP % "{escalate: {first: x, than: y}}", "line 6: .* Did you mean 'then'"),
        (SWAP % "{escalate: {first: x}}", "line 6: 'escalate' lacks the name of a model"),
        (SWAP % "{draft: {drafter: x, checker: y, final: yes}}", "line 6: .* True or False"),
        ("version: one\n", "line 1: 'version' must be a whole number"),
        ("name: CI\n", "line 1: not a lockfile"),
        ("- a\n", "line 1: not a lockfile"),
        ("version: 1\nevals: &a [*a]\n", "not YAML"),
        ("version: 1\n\x00", "not YAML"),
        (ROWS + "      q1: ab 1 0.1\n", "line 10: datapoint 'q1' must hold"),
        (ROWS + "      q1: ab 7 0.1 0.1\n", "line 10: datapoint 'q1' must hold"),
        (ROWS + "      q1: ab 1 nan 0.1\n", "line 10: datapoint 'q1' must hold"),
        (ROWS + "      q1: ab 1 0.1 0.1 5\n", "line 10: datapoint 'q1' must hold"),
        (ROWS + "      q1: ab -\n    prices: [{model: m, input: x}]\n", "line 11: the price"),
        (ROWS + "      q1: ab -\n    rivals: {score: many}\n", "line 11: rivals must be"),
    ],
)
def test_a_broken_file_is_named_with_its_line_and_never_overwritten(path, content, said):
    path.write_text(content)
    with pytest.raises(AgentoptError, match=rf"agentopt.lock.yaml.*{said}"):
        read_lock(path)
    with pytest.raises(AgentoptError):
        update_lock(path, {"test_other": LockEntry({"solver": "a"})})
    assert path.read_text() == content


def test_a_file_saved_on_windows_reads_the_same(path):
    entry = lock(problem_of(3))
    update_lock(path, {"test_qa": entry})
    text = path.read_text()
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_lock(path).evals["test_qa"] == entry
    path.write_text(text, encoding="utf-16")
    with pytest.raises(AgentoptError, match="Save it as UTF-8"):
        read_lock(path)
