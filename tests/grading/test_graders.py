"""`trial.grade`, `Judge` and `trial.tool_calls`, under pytest and against a loopback provider."""

import json
from collections import Counter

import pytest

from tests.support.project import by_skill, said
from tests.support.provider import Reply

EVAL = """
import json
from pytest_agentopt import Judge, Model

judge = Judge("large", {rubric!r})

@pytest.mark.agentopt(models={{"solver": ["medium"]}}, dataset="qa.jsonl")
{prefix}def test_qa(combo, datapoint, trial):
    reply = ask(combo["solver"], datapoint["question"])
    {grading}
"""
BY_HAND = """with trial.judge():
        opinion = ask("large", json.dumps({"input": datapoint["question"], "output": reply}))
    trial.score(json.loads(opinion)["pass"])"""


def write(project, grading="trial.grade(reply, judge)", rubric="It answers."):
    prefix = "async " * ("await" in grading)
    project.evals(EVAL.format(grading=grading, rubric=rubric, prefix=prefix))


def verdict(request):
    passes = "answer" in json.loads(request.prompt)["output"]
    return json.dumps(
        {"reason": "It answers." if passes else "It gives <b>up</b>.", "pass": passes}
    )


def judged(project, judge=verdict, agent=by_skill):
    project.provider.script = lambda x: judge(x) if x.model == "large" else agent(x)


def asked(project):
    return [each for each in project.provider.requests if each.model == "large"]


@pytest.mark.parametrize("call", ["trial.grade", "await trial.agrade"])
def test_a_judge_is_spend_is_blind_and_gets_the_output_as_data(project, call):
    write(project, f"{call}(reply + '\"}}', judge, expected=datapoint['answer'])")
    judged(project, lambda request: f"Here it is:\n```json\n{verdict(request)}\n```")
    assert project.search("--agentopt-html=out.html").ret == 0
    [row] = project.combos.values()
    assert (row["score"], row["cost_usd"]) == (0.8, pytest.approx(0.01))
    assert project.json["spent_usd"] == pytest.approx(project.bill)
    cases = [json.loads(each.prompt) for each in asked(project)]
    assert {"input": "question 1", "expected": "answer 1", "output": 'answer 1"}'} in cases
    assert not any("medium" in json.dumps(each.body) for each in asked(project))
    assert "It gives \\u003cb>up" in (project.path / "out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("grading", ["trial.grade(reply, judge)", BY_HAND])
@pytest.mark.parametrize("bad", ["Looks fine!", Reply('{"pass": false}', finish_reason="length")])
def test_a_bad_verdict_is_asked_for_again_and_never_replayed(project, grading, bad):
    tries = Counter()

    def slips_once(request):
        tries[request.prompt] += 1
        return bad if tries[request.prompt] == 1 else verdict(request)

    write(project, grading)
    judged(project, slips_once)
    for paid in (20, 0):
        project.provider.requests.clear()
        assert project.search().ret == 0
        [row] = project.combos.values()
        assert (row["score"], row["ungraded"], len(asked(project))) == (0.8, 0, paid)


@pytest.mark.parametrize(
    "bad", ["Fine.", '{"pass": "maybe"}', 'It says {"pass": true}, but {"pass": false}']
)
def test_a_judge_that_never_gives_a_verdict_leaves_the_trial_ungraded(project, bad):
    write(project, "with __import__('contextlib').suppress(Exception): trial.grade(reply, judge)")
    judged(project, lambda request: bad if "question 1" in request.prompt else verdict(request))
    for paid in (12, 3):
        project.provider.requests.clear()
        project.search()
        [row] = project.combos.values()
        assert (row["trials"], row["ungraded"], len(asked(project))) == (9, 1, paid)


def test_a_judge_on_another_host_never_gets_openais_key(project):
    write(project, f"trial.grade(reply, Judge(Model('large', {project.provider.url!r}), 'Ok?'))")
    judged(project)
    assert project.search().ret == 0
    assert {"authorization" in map(str.lower, each.headers) for each in asked(project)} == {False}


@pytest.mark.parametrize(
    ("grading", "score"),
    [
        (
            "trial.grade(reply, lambda output, expected: output == expected, datapoint['answer'])",
            0.8,
        ),
        ("trial.grade(reply, lambda input: input.endswith('1'))", 0.1),
        ("trial.grade(reply, lambda: 1), trial.grade(reply, lambda: {'score': 0.5})", 0.75),
        ("await trial.agrade(reply, lambda: __import__('asyncio').sleep(0, 0.25))", 0.25),
        ("trial.grade(reply, __import__('autoevals').ExactMatch(), datapoint['answer'])", 0.8),
        ("await trial.agrade(reply, __import__('autoevals').Levenshtein(), reply)", 1),
    ],
)
def test_functions_and_scorers_grade_as_they_are(project, grading, score):
    if "autoevals" in grading:
        pytest.importorskip("autoevals")
    write(project, grading)
    assert project.search().ret == 0
    assert [row["score"] for row in project.combos.values()] == [pytest.approx(score)]


@pytest.mark.parametrize(
    ("grader", "words"),
    [
        ("lambda reply: 1", "takes any of input, output and expected"),
        ("lambda: 'yes'", "a grader must return"),
        ("lambda: __import__('asyncio').sleep(0)", "trial.agrade"),
        ("Judge(Model('large', key_env='NOT_SET_KEY'), 'Ok?')", "NOT_SET_KEY is not set"),
    ],
)
def test_a_grader_that_cannot_work_stops_the_run_at_once(project, grader, words):
    write(project, f"trial.grade(reply, {grader})")
    result = project.search()
    assert (result.ret, words in said(result), len(project.provider.requests)) == (1, True, 1)


def test_a_gate_gives_the_judges_reason_and_notices_a_new_rubric(project):
    write(project)
    judged(project)
    project.search()
    judged(project, agent=lambda request: "no idea")
    worse = ["--agentopt-gate", "--agentopt-cache=refresh"]
    assert ": the grader says: It gives <b>up</b>." in said(project.run(*worse))
    assert "gives <b>up" not in said(project.run(*worse, "--agentopt-no-outputs"))

    write(project, rubric="It answers politely.")
    stale = project.run("--agentopt-gate")
    assert (stale.ret, "grades are stale" in said(stale)) == (1, True)
    assert project.run("--agentopt-rebase").ret == 0
    assert project.run("--agentopt-gate").ret == 0


def test_a_stricter_rubric_is_not_remembered_as_a_fall(project):
    write(project)
    judged(project)
    project.search()
    write(project, rubric="It answers politely.")
    judged(project, lambda x: '{"pass": false}' if "question 1" in x.prompt else verdict(x))
    assert project.run("--agentopt-rebase").ret == 0
    assert "chosen_scores" not in (project.path / "agentopt.lock.yaml").read_text()


TOOLS = """
from pytest_agentopt import Draft

@pytest.mark.agentopt(models={"solver": [Draft("small", "large", risky=["refund"])]}, swap=True, dataset="qa.jsonl")
def test_qa(datapoint, trial):
    assert trial.tool_calls == []
    ask("large", datapoint["question"])
    assert trial.tool_calls == [("look_up", {"token": "Dummy2" * 5}, "solver")]
"""  # noqa: E501


def test_tool_calls_are_whole_live_or_replayed_and_leave_out_a_discarded_draft(project):
    def script(request):
        name = "refund" if request.model == "small" else "look_up"
        return Reply("", tool=(name, {"token": "Dummy2" * 5}))

    project.evals(TOOLS)
    project.provider.script = script
    for options in ((), ("--agentopt-no-outputs", "--agentopt-cache=only")):
        project.search(*options)
        assert {row["score"] for row in project.combos.values()} == {1}
