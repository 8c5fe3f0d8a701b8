"""Trials that disturb each other are found by running some of them again, alone."""

import pytest

from tests.support.project import LIGHT_AGENT, by_skill, said
from tests.support.provider import Reply

EVAL = """
import contextlib, datetime, io, os, random, signal, time, types, uuid
import freezegun

shared = types.SimpleNamespace(model="", notes=[], busy=False)

@pytest.mark.agentopt(models={{"solver": ["small", "large"]}}, dataset="qa.jsonl")
def test_qa(combo, datapoint, trial):
    model, question = combo["solver"], datapoint["question"]
    {body}
    assert answer == datapoint["answer"]
"""
OVERLAPPING = "--agentopt-concurrency=8"
SHARED_MODEL = """shared.model = model
    ask(model, "Plan for " + question)
    answer = ask(shared.model, question)"""
SHARING = {
    "a model": SHARED_MODEL,
    "a model, with an id in the prompt": """shared.model = model
    ask(model, f"{question} {uuid.uuid4()}")
    answer = ask(shared.model, question)""",
    "a list": """shared.notes.clear()
    shared.notes.append(ask(model, question))
    ask(model, "Check " + question)
    answer = "".join(shared.notes)""",
    "a resource that is held": """if shared.busy:
        raise RuntimeError("in use")
    shared.busy = True
    try:
        answer = ask(model, question)
    finally:
        shared.busy = False""",
    "the main thread, with the error hidden": """answer = ask(model, question)
    try:
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    except ValueError:
        answer = "the tool failed" if question[-1] in "024" else answer""",
    "stdout": """with contextlib.redirect_stdout(io.StringIO()) as printed:
        print(ask(model, question), end="")
    answer = printed.getvalue()""",
    "the time": """with freezegun.freeze_time(f"200{question[-1]}-01-01"):
        answer = ask(model, question)
        assert datetime.date.today().year % 10 == int(question[-1])""",
}
RANDOM = {
    "nothing": "answer = ask(model, question)",
    "an id": 'answer = ask(model, f"{question} {uuid.uuid4()}")',
    "the time": "answer = ask(model, f\"{question} at {time.strftime('%X')}\")",
    "a number": 'answer = ask(model, f"{question} x{random.randrange(10**6)}")',
    "a choice of prompt": 'answer = ask(model, question + random.choice(["", "", "", "?"]))',
    "a grade": "answer = ask(model, question); trial.score(random.random() < 0.7)",
}


@pytest.fixture(autouse=True)
def _slow_provider(project):
    project.write("agent.py", LIGHT_AGENT)
    project.provider.script = lambda request: Reply(by_skill(request), seconds=0.015)


def scores(project):
    return [project.combos[each]["score"] for each in ("small", "large")]


@pytest.mark.parametrize("kind", SHARING)
def test_trials_that_share_state_get_the_scores_of_a_serial_run(project, kind):
    project.evals(EVAL.format(body=SHARING[kind]))
    result = project.search(OVERLAPPING, "--agentopt-cache=off")
    assert (result.ret, scores(project)) == (0, [0.5, 0.9])
    assert "runs serially" in said(result)
    assert project.result["spent_usd"] == pytest.approx(project.bill)


def test_workers_go_serial_together(project):
    project.dataset(20)
    project.evals(EVAL.format(body=SHARING["a list"]))
    result = project.search(OVERLAPPING, "-n2")
    assert (result.ret, scores(project)) == (0, [0.5, 0.9])
    assert said(result).count("runs serially") == 1


def test_a_gate_does_not_blame_overlapping_on_the_change(project):
    project.evals(EVAL.format(body=SHARING["a list"]))
    project.search()
    result = project.run("--agentopt-gate", "--agentopt-cache=refresh", OVERLAPPING)
    assert (result.ret, "runs serially" in said(result)) == (0, True)


@pytest.mark.parametrize("kind", RANDOM)
def test_a_random_agent_keeps_overlapping_and_the_check_is_free(project, kind):
    project.evals(EVAL.format(body=RANDOM[kind]))
    result = project.search(OVERLAPPING, "--agentopt-cache=off")
    assert (result.ret, len(project.provider.requests)) == (0, 20)
    assert "serially" not in said(result)
    is_comparable = kind in ("nothing", "an id", "the time")
    assert ("could not be checked" not in said(result)) is is_comparable


def test_a_trial_that_pays_in_other_ways_is_not_run_again(project):
    project.evals(EVAL.format(body="answer = ask(model, question); trial.add_cost(1)"))
    result = project.search(OVERLAPPING)
    assert project.json["spent_usd"] == pytest.approx(project.bill + 20)
    assert "running one again may cost money" in said(result)
