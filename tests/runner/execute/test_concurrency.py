"""Trials that overlap in one process."""

import json

import pytest

from tests.support.project import by_skill, said
from tests.support.provider import Reply

ISOLATED = """
import asyncio, contextvars, logging, time

wide, own = contextvars.ContextVar("wide"), contextvars.ContextVar("own")
flying = []

@pytest.fixture(scope="module")
def index():
    wide.set("built")

@pytest.fixture
def name(request, combo, datapoint):
    name = f"{{datapoint['id']}}-solver={{combo['solver']}}"
    own.set(name)
    yield [name]
    assert own.get() == name

@pytest.fixture
def late(request):
    return request.getfixturevalue("tmp_path")

{marker}
@pytest.mark.agentopt(models={{"solver": MODELS}}, dataset="qa.jsonl")
{kind}def test_qa(combo, datapoint, trial, index, name, late):
    (late / "name").write_text(name[0])
    flying.append(name)
    trial.metric("flying", len(flying))
    {sleep}(0.05)
    print("printed", own.get())
    logging.warning("logged %s", own.get())
    flying.remove(name)
    assert (late / "name").read_text() == own.get() == name[0]
    assert wide.get() == "built"
"""

KEEP_SECTIONS = """
import json

def pytest_runtest_logreport(report):
    if report.when == "call":
        with open("sections.jsonl", "a") as file:
            print(json.dumps([report.nodeid, report.capstdout, report.caplog]), file=file)
"""

ASYNC = {"kind": "async ", "sleep": "await asyncio.sleep"}
KINDS = {
    "sync": {"marker": "", "kind": "", "sleep": "time.sleep"},
    "own loop": {"marker": "", **ASYNC},
    "loop per test": {"marker": "@pytest.mark.asyncio", **ASYNC},
    "shared loop": {"marker": "@pytest.mark.asyncio(loop_scope='module')", **ASYNC},
}


def slowly(seconds):
    return lambda request: Reply(by_skill(request), seconds=seconds)


@pytest.mark.parametrize("kind", KINDS)
def test_each_trial_has_its_own_fixtures_output_and_logs(project, kind):
    project.evals(ISOLATED.format(**KINDS[kind]))
    project.write("conftest.py", KEEP_SECTIONS)
    result = project.search("--agentopt-concurrency=6")
    assert result.ret == 0
    assert [trial["end"] for trial in project.trials] == ["passed"] * 30
    flying = [
        float(value) for row in project.trials for key, value in row.items() if "flying" in key
    ]
    assert 1 < max(flying) <= 6
    lines = (project.path / "sections.jsonl").read_text().splitlines()[:-1]
    assert len(lines) == 30
    for nodeid, printed, logged in map(json.loads, lines):
        name = nodeid.partition("[")[2][:-1]
        assert printed == f"printed {name}\n"
        assert (logged.count("logged"), logged.split()[-1]) == (1, name)
    assert "printed" not in said(result)


def test_async_fixtures_share_the_trials_loop(project):
    project.evals("""
        import asyncio

        @pytest.fixture
        async def loop():
            yield asyncio.get_running_loop()
            await asyncio.sleep(0)

        @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl")
        async def test_qa(combo, datapoint, loop):
            await asyncio.sleep(0.01)
            assert loop is asyncio.get_running_loop()
    """)
    for scope in ("function", "session"):
        scopes = [f"-oasyncio_default_{of}_loop_scope={scope}" for of in ("test", "fixture")]
        assert project.search("--agentopt-concurrency=5", "--asyncio-mode=auto", *scopes).ret == 0
        assert [trial["end"] for trial in project.trials] == ["passed"] * 30


@pytest.mark.parametrize("selector", ["arm_elimination", "auto"])
def test_the_same_trials_and_choice_at_any_concurrency(project, selector):
    project.dataset(40)
    project.qa()
    runs = []
    for width in (1, 7):
        project.lock_path.unlink(missing_ok=True)
        project.search(f"--agentopt-concurrency={width}", "--agentopt-cache=off", selector=selector)
        rows = [(each["solver"], each["datapoint"], each["cost_usd"]) for each in project.trials]
        runs.append((rows, project.result["chosen"]))
    assert runs[0] == runs[1]


@pytest.mark.parametrize("kind", ["sync", "own loop"])
def test_a_lazy_client_is_built_by_the_first_trial_alone(project, kind, monkeypatch):
    monkeypatch.setattr("pytest_agentopt.runner.execute.trial_pool._LONGEST_HEAD_START_S", 60)
    source = """
        import asyncio, time

        clients = []

        @pytest.mark.agentopt(models={{"solver": MODELS}}, dataset="qa.jsonl")
        {kind}def test_qa(combo, datapoint):
            if not clients:
                {sleep}(0.05)
                clients.append(1)
            ask(combo["solver"], datapoint["question"])
            assert len(clients) == 1
    """
    project.evals(source.format(**KINDS[kind]))
    project.search("--agentopt-concurrency=8")
    assert [trial["end"] for trial in project.trials] == ["passed"] * 30


def test_the_window_slides_past_a_slow_trial(project):
    project.evals("""
        import itertools, threading

        started, others_done = itertools.count(), threading.Event()

        @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl")
        def test_qa(combo, datapoint):
            number = next(started)
            if number == 29:
                others_done.set()
            assert number != 0 or others_done.wait(30)
    """)
    project.search("--agentopt-concurrency=2")
    assert {trial["end"] for trial in project.trials} == {"passed"}


@pytest.mark.parametrize(
    ("arguments", "fixture", "statement", "reason"),
    [
        ("", "monkeypatch", "monkeypatch.setenv('X', '1')", "it uses monkeypatch"),
        ("", "capsys", "pass", "it uses capsys"),
        ("", "indirect", "pass", "it uses monkeypatch"),
        ("", "environment", "pass", "it sets the variable SOLVER"),
        ("", "", "with contextlib.chdir('..'): pass", "working directory"),
        ("", "", "with mock.patch('agent.unused', create=True): pass", "it uses mock.patch"),
        ("", "database", "database.execute('select 1')", "tied to one thread"),
        ("serial=True", "", "pass", "serial=True"),
        (
            "",
            "request",
            "request.getfixturevalue('tmp_path')",
            "tmp_path fixture",
        ),
    ],
)
def test_what_cannot_overlap_runs_serially_and_says_why(
    project, arguments, fixture, statement, reason
):
    project.provider.script = slowly(0.005)
    project.evals(f"""
        import contextlib, os, sqlite3
        from unittest import mock

        @pytest.fixture
        def environment(combo):
            os.environ["SOLVER"] = combo["solver"]
            yield
            del os.environ["SOLVER"]

        @pytest.fixture
        def indirect(request):
            request.getfixturevalue("monkeypatch")

        @pytest.fixture
        def database():
            with contextlib.closing(sqlite3.connect(":memory:")) as connection:
                yield connection

        @pytest.mark.agentopt(models={{"solver": MODELS}}, dataset="qa.jsonl", {arguments})
        def test_qa(combo, datapoint, {fixture}):
            {statement}
            assert ask(combo["solver"], datapoint["question"]) == datapoint["answer"]
    """)
    result = project.search("--agentopt-concurrency=8")
    assert said(result).count(reason) == 1
    assert project.provider.peak_in_flight == 1
    assert (len(project.trials), project.combos["large"]["score"]) == (30, pytest.approx(0.9))


def test_a_variable_that_is_set_once_does_not_make_the_eval_serial(project, monkeypatch):
    monkeypatch.setenv("SET_ON_IMPORT", "")
    project.evals("""
        import os

        @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl")
        def test_qa(combo, datapoint):
            if combo["solver"] == "large":
                os.environ["SET_ON_IMPORT"] = "1"
    """)
    result = project.search("--agentopt-concurrency=4")
    assert [trial["end"] for trial in project.trials] == ["passed"] * 30
    assert "serially" not in said(result)


def test_a_parametrized_wide_fixture_is_never_switched_under_a_trial(project):
    project.evals("""
        import time

        @pytest.fixture(scope="module", params=["en", "de"])
        def index(request):
            print("building")
            state = {"open": True}
            yield state
            state["open"] = False

        @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl")
        def test_qa(combo, datapoint, index):
            time.sleep(0.01)
            assert index["open"]
    """)
    result = project.search("--agentopt-concurrency=8", "-s")
    assert [trial["end"] for trial in project.trials] == ["passed"] * 60
    assert said(result).count("building") <= 4


def test_a_limit_on_calls_in_flight_holds_and_is_not_latency_or_a_timeout(project):
    project.provider.script = slowly(0.1)
    project.qa("max_trial_seconds=1.5")
    project.search("--agentopt-concurrency=30", "--agentopt-max-in-flight=127.0.0.1=1")
    assert project.provider.peak_in_flight == 1
    assert "over_limit" not in {trial["end"] for trial in project.trials}


@pytest.mark.parametrize("kind", [*KINDS, "blocked loop"])
def test_a_hung_trial_holds_up_no_other_and_cannot_go_on_spending(project, kind):
    source = """
        import asyncio, time

        {marker}
        @pytest.mark.agentopt(models={{"solver": ["small"]}}, dataset="qa.jsonl")
        {kind}def test_qa(combo, datapoint):
            while datapoint["id"] == "q4":
                {sleep}(0.05)
            {sleep}(0.01)
    """
    project.evals(source.format(**KINDS.get(kind, {**KINDS["own loop"], "sleep": "time.sleep"})))
    result = project.search("--agentopt-concurrency=4", "--timeout=0.7", subprocess=kind == "sync")
    assert result.ret == 0
    ends = {trial["datapoint"]: trial["end"] for trial in project.trials}
    assert ends == {f"q{n}": "over_limit" if n == 4 else "passed" for n in range(10)}


def test_an_abandoned_thread_is_refused_its_calls(project):
    project.evals("""
        import threading

        later, refused = threading.Event(), threading.Event()

        @pytest.fixture(scope="module", autouse=True)
        def wake_the_abandoned():
            yield
            later.set()
            assert refused.wait(30)

        @pytest.mark.agentopt(models={"solver": ["small"]}, dataset="qa.jsonl", max_trial_seconds=0.3)
        def test_qa(combo, datapoint):
            if datapoint["id"] == "q4":
                later.wait()
                try:
                    ask(combo["solver"], "question 4")
                finally:
                    refused.set()
    """)  # noqa: E501
    assert project.search("--agentopt-concurrency=4").ret == 0
    assert not project.provider.requests


def test_trials_may_make_loggers_while_pytest_walks_them(project):
    project.evals("""
        import logging, sys

        @pytest.fixture(scope="module", autouse=True)
        def eager_threads():
            interval, loggers = sys.getswitchinterval(), logging.root.manager.loggerDict
            sys.setswitchinterval(1e-5)
            yield
            sys.setswitchinterval(interval)
            for name in [name for name in loggers if name.startswith("made ")]:
                del loggers[name]

        @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl")
        def test_qa(combo, datapoint):
            for n in range(300):
                logging.getLogger(f"made {combo['solver']} {datapoint['id']} {n}")
    """)
    assert project.search("--agentopt-concurrency=8").ret == 0


def test_coverage_sees_overlapping_trials(project):
    project.evals("""
        @pytest.mark.agentopt(models={"solver": MODELS}, dataset="qa.jsonl")
        def test_qa(combo, datapoint):
            if combo["solver"] == "large":
                print("only ever on a thread")
    """)
    project.write("agent.py", "ask = ask_async = None")
    result = project.search("--agentopt-concurrency=4", "--cov=test_evals", subprocess=True)
    result.stdout.fnmatch_lines(["test_evals.py * 100%"])
