"""An eval is a test to every other plugin, and their tricks leave its figures alone."""

import os
import re
import sqlite3
from contextlib import closing

import pytest

from tests.support.project import LIGHT_AGENT, by_skill, said
from tests.support.provider import Reply

SITE = """
SECRET_KEY = "dummy"
INSTALLED_APPS = ["library"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "live.sqlite3"}}
"""
LENDING = """
from library.models import Book

def test_unit():
    pass

{mark}
@pytest.mark.agentopt(models={{"solver": ["small", "large"]}}, dataset="qa.jsonl")
def test_qa(combo, datapoint, {fixture}):
    Book.objects.create(title="made up")
    assert ask(combo["solver"], datapoint["question"]) == datapoint["answer"]
    assert Book.objects.count() == 1
"""


@pytest.mark.parametrize(
    ("mark", "fixture", "options"),
    [
        ("", "transactional_db", []),
        ("@pytest.mark.django_db", "", ["--agentopt-concurrency=4"]),
        ("@pytest.mark.django_db(transaction=True)", "", ["-n2"]),
    ],
)
def test_a_django_eval_gets_the_test_database(project, monkeypatch, mark, fixture, options):
    monkeypatch.delenv("PYTEST_ADDOPTS")
    project.ini("DJANGO_SETTINGS_MODULE = site_settings")
    project.write("agent.py", LIGHT_AGENT)
    project.write("site_settings.py", SITE)
    project.write("library/__init__.py", "")
    project.write(
        "library/models.py",
        "from django.db import models\nclass Book(models.Model): title = models.TextField()",
    )
    project.evals(LENDING.format(mark=mark, fixture=fixture))
    with closing(sqlite3.connect(project.path / "live.sqlite3", isolation_level=None)) as live:
        live.execute("CREATE TABLE library_book (id INTEGER PRIMARY KEY, title TEXT)")
        live.execute("INSERT INTO library_book VALUES (1, 'Emma')")

        result = project.search(*options, subprocess=True)

        assert live.execute("SELECT title FROM library_book").fetchall() == [("Emma",)]
    assert result.ret == 0
    assert [project.combos[each]["score"] for each in ("small", "large")] == [0.5, 0.9]


READER = """
import pytest

def note(when, session):
    evals = [each for each in session.items if each.get_closest_marker("agentopt")]
    uses = sum("tmp_path" in each.fixturenames and each.module.MODELS != [] for each in evals)
    with open("seen.txt", "a") as file:
        print(when, uses, file=file)

def pytest_collection_finish(session):
    note("collected", session)

@pytest.fixture(autouse=True)
def each_test(request):
    note("trial" if "combo" in request.fixturenames else "unit", request.session)
"""


@pytest.mark.parametrize("options", [[], ["-n1"], ["-k", "unit or verdict"]])
def test_whoever_reads_the_collected_items_finds_the_eval(project, options):
    project.write("agent.py", LIGHT_AGENT)
    project.write("conftest.py", READER)
    project.evals("""
    @pytest.mark.agentopt(models={"solver": ["small"]}, dataset="qa.jsonl")
    def test_qa(combo, datapoint, tmp_path):
        assert ask(combo["solver"], datapoint["question"])

    def test_unit():
        pass
    """)
    result = project.search(*options)
    seen = set((project.path / "seen.txt").read_text().splitlines())
    assert (result.ret, seen) == (0, {"collected 10", "unit 10", "trial 10"})
    assert len(project.provider.requests) == 10


def test_a_plugin_that_is_only_installed_leaves_trials_overlapping(project, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS")
    project.provider.script = lambda request: Reply(by_skill(request), seconds=0.05)
    project.qa()
    result = project.search("--agentopt-concurrency=8")
    assert "django" in said(result)
    assert "serially" not in said(result)
    assert project.provider.peak_in_flight > 1


FREEZES = {
    "freezegun": "freezegun.freeze_time('2020-02-02')",
    "time-machine": "time_machine.travel(1580601600, tick=False)",
}


@pytest.mark.parametrize("library", FREEZES)
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_our_clocks_run_while_an_evals_is_frozen(project, library, kind):
    project.dataset(2)
    project.provider.script = lambda request: Reply(by_skill(request), seconds=0.1)
    asking = "ask(*question)" if kind == "def" else "(await twice(question))[0]"
    project.evals(f"""
    import asyncio, freezegun, openai, time_machine

    async def twice(question):
        async with openai.AsyncOpenAI() as own:
            return await asyncio.gather(ask_async(*question, own), ask_async(*question, own))

    @pytest.mark.agentopt(models={{"solver": ["small"]}}, dataset="qa.jsonl", max_trial_seconds=20)
    {kind} test_qa(combo, datapoint):
        question = combo["solver"], datapoint["question"]
        with {FREEZES[library]} as clock:
            (getattr(clock, "shift", None) or clock.tick)(86400)
            assert {asking} == datapoint["answer"]
    """)
    for paid in (True, False):
        project.search()
        assert project.combos["small"]["score"] == 1
        assert 0.1 <= project.combos["small"]["latency_s"] < 20
        assert bool(project.json["spent_usd"]) is paid
    with closing(sqlite3.connect(project.path / ".agentopt/store.sqlite3")) as store:
        (stored_at,) = store.execute("SELECT min(stored_at) FROM responses").fetchone()
    assert stored_at > (project.path / "qa.jsonl").stat().st_mtime - 5


def test_a_models_text_gives_a_build_server_no_command(project):
    project.evals("""
    @pytest.mark.agentopt(models={"solver": ["small"]}, dataset="qa.jsonl")
    def test_qa(combo, datapoint):
        if "::" in (reply := ask(combo["solver"], datapoint["question"])):
            raise ValueError(reply)
    """)
    project.search()
    project.provider.script = lambda request: "::error::a ##[error]b ##vso[task.complete]\n" * 30
    for mode in ("selector=auto", "gate"):
        lines = project.run(f"--agentopt-{mode}", "--agentopt-cache=refresh").outlines
        assert any("error::a" in line for line in lines)
        assert not [line for line in lines if re.search(r"^\s*::|##\w*\[", line)]


def test_what_workers_notice_reaches_the_user(project):
    project.write("agent.py", LIGHT_AGENT)
    project.evals("""
    @pytest.mark.agentopt(models={"solver": ["small"]}, dataset="qa.jsonl")
    def test_qa(combo, datapoint):
        ask(combo["solver"], datapoint["question"]), ask("large", datapoint["question"])
    """)
    limits = ["--agentopt-max-in-flight=smal=1", "--agentopt-max-in-flight=large=1"]
    searched = said(project.search("-n1", *limits))
    assert "no call went to 'smal'" in searched
    assert "no call went to 'large'" not in searched
    named = said(project.run("-n1", "test_evals.py::test_qa[q1-solver=small]"))
    assert "'large', which is not in its combo" in named


def test_replaying_needs_no_right_to_write(project, monkeypatch):
    project.qa()
    project.search()
    store = project.path / ".agentopt"
    before = {path: path.read_bytes() for path in store.iterdir()}
    # Modes do not bind root, so the files must show that nothing was written.
    access, connect, opened = os.access, sqlite3.connect, []
    monkeypatch.setattr(
        os, "access", lambda path, *mode, **more: path != store and access(path, *mode, **more)
    )
    monkeypatch.setattr(sqlite3, "connect", lambda at, **k: opened.append(at) or connect(at, **k))
    assert project.run("--agentopt-gate", "--agentopt-cache=only").ret == 0
    assert {path: path.read_bytes() for path in store.iterdir()} == before
    assert {each.rpartition("?")[2] for each in opened} == {"immutable=1"}
