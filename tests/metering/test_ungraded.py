"""A judge's failure is not the agent's."""

import pytest

from pytest_agentopt import replay
from tests.support.project import LIGHT_AGENT, question_number, said
from tests.support.provider import Reply

JUDGED = """
def judge(answer):
    return ask("large", f"Grade {{answer}}")

def excused(answer):
    try:
        return judge(answer) or "0"
    except Exception:
        return "0"

@pytest.mark.agentopt(models={{"solver": ["small"]}}, dataset="qa.jsonl")
{mark}
def test_qa(combo, datapoint, trial):
    answer = ask(combo["solver"], datapoint["question"])
    with trial.judge():
        opinion = {inside}
    trial.score({outside})
"""
STYLES = {
    "read inside": ("float(judge(answer))", "opinion"),
    "read outside": ("judge(answer)", "float(opinion)"),
    "excused": ("excused(answer)", "opinion == '1'"),
}
FILTERED = Reply("", finish_reason="content_filter")


def judged(project, style="read inside", mark=""):
    inside, outside = STYLES[style]
    project.write("agent.py", LIGHT_AGENT)
    project.evals(JUDGED.format(inside=inside, outside=outside, mark=mark))


def judge_gives(project, reply, on):
    def script(request):
        if request.model != "large":
            return request.prompt
        return reply if question_number(request) in on else "1"

    project.provider.script = script


@pytest.mark.parametrize(
    ("style", "reply"),
    [
        *((style, each) for style in STYLES for each in (Reply("No.", 500), Reply("No.", 400))),
        *((style, FILTERED) for style in STYLES),
        ("read inside", Reply("Not for this one.", 403)),
        ("read inside", "Sure! I give it"),
        ("read outside", "Sure! I give it"),
        ("read inside", "7"),
        ("read inside", "nan"),
    ],
)
def test_a_failed_judge_costs_one_trial_and_no_points(project, style, reply):
    judged(project, style)
    judge_gives(project, reply, on={7})
    for _ in ("live", "replayed"):
        result = project.search()
        row = project.combos["small"]
        assert (row["score"], row["trials"], row["ungraded"], row["errors"]) == (1, 9, 1, 0)
        assert result.ret == 0
    assert "1 trial ungraded" in said(result)
    assert "1 ungraded in" in result.outlines[-1]
    assert replay("out.csv", selector="brute_force").chosen == {"solver": "small"}


def test_a_judge_that_hangs_leaves_the_trial_ungraded(project):
    judged(project, mark="@pytest.mark.timeout(0.5)")
    judge_gives(project, Reply("1", seconds=3), on={7})
    project.search()
    assert (project.combos["small"]["score"], project.combos["small"]["ungraded"]) == (1, 1)


@pytest.mark.parametrize("mode", ["selector=auto", "gate", "rebase"])
def test_too_many_ungraded_trials_mean_no_verdict(project, mode):
    judged(project)
    judge_gives(project, "", on=())
    project.search()
    before = project.lock_path.read_text()
    judge_gives(project, "I cannot say.", on={1, 2, 3})
    result = project.run(f"--agentopt-{mode}", "--agentopt-cache=refresh")
    assert (result.ret, project.lock_path.read_text()) == (1, before)
    assert "for a verdict" in said(result)
    assert "I cannot say." in said(result)
    assert "regression" not in said(result)


def test_a_judge_that_never_makes_sense_ends_the_search_early(project):
    project.dataset(100)
    judged(project)
    judge_gives(project, "8", on=range(100))
    result = project.search()
    assert "none of 30 trials could be graded" in said(result)
    assert len(project.provider.requests) == 30 * 3  # The agent asks once, and the judge twice.


@pytest.mark.parametrize(
    ("statement", "score", "ungraded"),
    [
        ("trial.score(1.0000001)", 1, 0),
        ("trial.score(-1e-17)", 0.9, 0),
        ("trial.score(float('nan'))", 1, 1),
        ("trial.score(float('nan')), trial.score(0.5)", 0.95, 0),
        ("trial.metric('overlap', float('nan'))", 1, 0),
        ("trial.score(float('nan')), 1 / 0", 0.9, 0),
        ("with trial.judge(): assert not ask('large', 'Grade question 7')", 0.9, 0),
    ],
)
def test_what_is_and_is_not_ungraded(project, statement, score, ungraded):
    project.evals(f"""
    @pytest.mark.agentopt(models={{"solver": ["small"]}}, dataset="qa.jsonl")
    def test_qa(combo, datapoint, trial):
        ask(combo["solver"], datapoint["question"])
        if datapoint["id"] == "q7":
            {statement}
    """)
    assert project.search().ret == 0
    assert project.combos["small"]["score"] == pytest.approx(score)
    assert project.combos["small"]["ungraded"] == ungraded
