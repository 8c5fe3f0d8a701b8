"""Several evals with one search and one choice: `group`."""

import pytest

from tests.support.project import LIGHT_AGENT, by_skill, question_number, said
from tests.support.provider import Reply

EVAL = """
@pytest.mark.agentopt(dataset=range({size}), group="bot", **dict(models={{"solver": MODELS}}) | dict({arguments}))
def test_{name}(combo, datapoint):
    {first}
    assert ask(combo["solver"], f"{name} question {{datapoint}}") == f"answer {{datapoint}}"
"""  # noqa: E501
# Alone, qa wants large (90%) and chat wants small (100%). Together, medium has the best mean.
CHAT = {"small": 10, "medium": 9, "large": 3}


def one(name, arguments="", size=10, first="pass"):
    return EVAL.format(name=name, arguments=arguments, size=size, first=first)


def script(request):
    if not request.prompt.startswith("chat"):
        return by_skill(request)
    number = question_number(request)
    return f"answer {number}" if number % 10 < CHAT[request.model] else "no idea"


@pytest.fixture
def project(project):
    project.provider.script = script
    return project


def locked(project):
    return {name: entry["combo"] for name, entry in project.lock["evals"].items()}


def both(model):
    return {"test_qa": {"solver": model}, "test_chat": {"solver": model}}


@pytest.mark.parametrize("selector", ["auto", "brute_force", "arm_elimination"])
def test_one_choice_is_locked_for_all_and_each_eval_is_gated_on_its_own(project, selector):
    project.evals(one("qa", size=30) + one("chat", size=30))

    result = project.search(selector=selector)

    assert result.ret == 0
    assert locked(project) == both("medium")
    assert [x["measured"]["score"] for x in project.lock["evals"].values()] == [0.9, 0.8]
    [group] = project.json["groups"]
    assert (group["name"], group["chosen"]) == ("bot", {"solver": "medium"})
    assert group["spent_usd"] == pytest.approx(project.bill) == project.json["spent_usd"]
    project.run("--agentopt-gate", "-k", "chat").assert_outcomes(passed=28, deselected=31)


@pytest.mark.parametrize(("qa", "chat"), [(200, 10), (10, 70), (30, 50)])
def test_each_eval_counts_equally_whatever_its_size(project, qa, chat):
    project.write("agent.py", LIGHT_AGENT)
    project.evals(one("qa", size=qa) + one("chat", size=chat))

    project.search("--agentopt-cache=off")

    assert locked(project) == both("medium")
    assert len(project.provider.requests) == 3 * (qa + chat)


@pytest.mark.parametrize("selector", ["auto", "brute_force"])
@pytest.mark.parametrize(
    ("qa", "chat", "model"),
    [
        ("min_score=0.85", "", "large"),
        ("", "min_score=0.95", "small"),
        ("max_cost=0.005", "", "small"),
    ],
)
def test_every_evals_constraints_hold(project, qa, chat, model, selector):
    project.evals(one("qa", qa, size=20) + one("chat", chat, size=30))

    project.search(selector=selector)

    assert locked(project) == both(model)


def test_constraints_that_no_combo_meets_together_fail_and_name_the_eval(project):
    project.evals(one("qa", "min_score=0.85") + one("chat", "min_score=0.8"))

    result = project.search()

    assert result.parseoutcomes()["failed"] == 2
    assert "test_qa: score" in said(result)
    assert not project.lock_path.exists()


def test_the_report_gives_the_groups_saving_and_each_evals_side(project):
    today = 'current={"solver": "large"}, tolerance=0.25, monthly_volume='
    project.evals(one("qa", f"{today}1000", size=30) + one("chat", f"{today}100", size=30))

    result = project.search("--agentopt-markdown=out.md", "--agentopt-html=out.html")

    sides = [each["against_current"] for each in project.json["evals"]]
    joint = project.json["groups"][0]["against_current"]
    assert [each["score_change"] for each in sides] == pytest.approx([-0.1, 0.6])
    assert [each["monthly_saving_usd"] for each in sides] == pytest.approx([90, 9])
    assert joint["score_change"] == pytest.approx(0.25)
    assert joint["payback_days"] == pytest.approx(30 * project.bill / 99)
    files = [(project.path / name).read_text(encoding="utf-8") for name in ("out.md", "out.html")]
    for text in (said(result), *files):
        assert "one search for 2 evals" in text
        assert "It saves about $99.00 a month at 1,100 tasks" in text


@pytest.mark.parametrize(("second", "narrowing"), [("range(30)", 1), ("range(30, 60)", 0.5**0.5)])
def test_only_evals_of_other_datapoints_narrow_the_groups_interval(project, second, narrowing):
    def of(name, numbers):
        own = one(name, 'current={"solver": "small"}', first="datapoint = datapoint['n']")
        return own.replace("range(10)", f"[dict(id=n, n=n) for n in {numbers}]")

    project.evals(of("qa", "range(30)") + of("again", second))

    project.search()

    side, joint = (project.json[key][0]["against_current"] for key in ("evals", "groups"))
    reaches = [joint["score_change"] - x["score_interval"][0] for x in (side, joint)]
    assert reaches[1] == pytest.approx(narrowing * reaches[0])


def test_a_role_that_one_eval_lacks_does_not_repeat_its_trials(project):
    own = 'models={"solver": MODELS, "critic": ["small", "medium"]}'
    project.evals(one("qa", own, first='ask(combo["critic"], "question 0")') + one("chat"))

    project.search("--agentopt-cache=off")

    assert locked(project) == both("medium") | {"test_qa": {"solver": "medium", "critic": "small"}}
    assert sum(x.prompt.startswith("chat") for x in project.provider.requests) == 30


def test_skipped_datapoints_do_not_change_an_evals_weight(project):
    project.evals(
        one("qa", size=20) + one("chat", size=40, first="datapoint < 10 or pytest.skip()")
    )

    project.search()

    assert locked(project) == both("medium")


@pytest.mark.parametrize(
    "selection",
    [["test_qa.py"], ["-k", "test_qa"], ["-k", "not chat or 3"], ["--deselect", "test_chat.py"]],
)
@pytest.mark.parametrize("was_locked", [False, True])
def test_a_group_selected_in_part_is_not_locked(project, selection, was_locked):
    project.evals(one("qa"), "test_qa.py")
    project.evals(one("chat"), "test_chat.py")
    if was_locked:
        project.search()

    result = project.search(*selection)

    assert "The lockfile is unchanged" in said(result)
    assert locked(project) == both("medium") if was_locked else not project.lock_path.exists()


def test_a_budget_that_cuts_a_group_short_locks_none_of_it(project):
    project.evals(one("qa", size=40) + one("chat", size=40))

    project.search("--agentopt-budget=3")

    assert project.json["spent_usd"] == pytest.approx(project.bill)
    assert project.bill <= 3.1
    assert not project.lock_path.exists()


def test_a_second_search_of_a_group_is_served_from_the_cache(project):
    project.evals(one("qa", size=40) + one("chat", size=30))
    project.search(selector="auto")
    project.provider.requests.clear()

    project.search(selector="auto")

    assert locked(project) == both("medium")
    assert not project.provider.requests


def test_a_model_that_is_refused_is_dropped_for_the_whole_group(project):
    gone = Reply("The model `medium` does not exist", status=404)
    project.provider.script = lambda x: gone if x.model == "medium" else script(x)
    project.evals(one("qa", size=30) + one("chat", size=30))

    project.search(selector="auto")

    assert locked(project) == both("small")
    assert sum(each.model == "medium" for each in project.provider.requests) <= 2


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_evals_in_two_modules_each_get_their_own_modules_fixtures(project, workers):
    fixture = """
@pytest.fixture(scope="module", autouse=True)
def mine():
    import os
    assert "OPEN_MODULE" not in os.environ
    os.environ["OPEN_MODULE"] = __name__
    yield
    del os.environ["OPEN_MODULE"]
"""
    check = 'import os; assert os.environ["OPEN_MODULE"] == __name__'
    project.write("agent.py", LIGHT_AGENT)
    for name in ("qa", "chat"):
        project.evals(fixture + one(name, size=30, first=check), f"test_{name}.py")
    project.evals("def test_unit(): pass", "test_unit.py")

    result = project.search("--agentopt-concurrency=4", *workers, subprocess=True)

    assert result.ret == 0
    assert locked(project) == both("medium")


def test_a_group_of_unedited_agents_is_compared_with_the_agent_as_it_stands(project):
    source = one("qa", "tolerance=0.25", size=30) + one("chat", size=20)
    source = source.replace("MODELS}", "MODELS[:2]}, swap=True")
    project.evals(source.replace('combo["solver"]', '"large"').replace("(combo, ", "("))

    project.search(selector="auto")

    joint = project.json["groups"][0]["against_current"]
    assert (joint["current"], joint["switch"]) == ({}, True)
    assert joint["current_score"] == pytest.approx(0.6)
    assert project.json["spent_usd"] == pytest.approx(project.bill)


@pytest.mark.parametrize(
    ("qa", "chat", "options", "message"),
    [
        ('models={"solver": ["small"]}', 'models={"solver": ["large"]}', [], "solver in common"),
        ('current={"solver": "small"}', 'current={"solver": "large"}', [], "must agree"),
        ("", "", ["--agentopt-option=holdout=0.2"], "takes no holdout"),
        ("", "", ["--agentopt-policy=cascade"], "policy"),
    ],
)
def test_a_group_that_cannot_be_searched_is_refused_before_any_call(
    project, qa, chat, options, message
):
    project.evals(one("qa", qa) + one("chat", chat))

    result = project.search(*options)

    assert result.ret != 0
    assert message in said(result)
    assert not project.provider.requests
