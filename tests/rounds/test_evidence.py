"""A lock or a pass needs the combo's models to have been called, and its rivals to be measured."""

import pytest
import yaml

from tests.support.project import LIGHT_AGENT, by_skill, question_number, said
from tests.support.provider import Reply

EVAL = """
import functools

@functools.cache
def built_once(store=[]):
    return store

@pytest.mark.agentopt(models={models}, dataset="qa.jsonl")
def test_qa(combo, datapoint, trial):
    solver, question = combo["solver"], datapoint["question"]
    number = int(question.split()[1])
    seen = built_once()
    seen.append(solver)
    assert ({answer}) == datapoint["answer"]
"""
SOLVERS = {"solver": ["small", "medium", "large"]}
TWO_ROLES = {"planner": ["small", "large"], "solver": ["small", "large"]}
ALIASES = "{'cheap': 'small', 'dear': 'large'}"
FRESH = "--agentopt-cache=refresh"
FRESH_GATE = ("--agentopt-gate", FRESH, "--agentopt-json=out.json")


@pytest.fixture(autouse=True)
def _light_agent(project):
    project.write("agent.py", LIGHT_AGENT)


def agent(project, answer="ask(solver, question)", models=SOLVERS):
    project.evals(EVAL.format(models=models, answer=answer))


def locked(project):
    return project.lock["evals"]["test_qa"]["combo"] if project.lock_path.exists() else None


def causes(project):
    return [reason["cause"] for reason in project.result["verdict"]["reasons"]]


@pytest.mark.parametrize("selector", ["brute_force", "auto"])
@pytest.mark.parametrize(
    ("models", "answer", "why"),
    [
        ({"solver": ["small", "large"]}, "ask('medium', question)", "Whatever the solver"),
        ({"solver": ["large"]}, "ask('medium', question)", "called medium instead"),
        (SOLVERS, "ask(seen[0], question)", "the agent called"),
        (SOLVERS, "trial.add_cost(0.1) or ask(seen[0], question)", "the agent called"),
        (SOLVERS, "ask(seen[-2:][0], question)", "the agent called"),
        (SOLVERS, "ask(solver.replace('medium', 'large'), question)", "solver=medium"),
        (SOLVERS, "ask('large', f'{question} {len(seen)}')", "the agent called large"),
        ({"solver": ["cheap", "dear"]}, f"ask({ALIASES}[seen[0]], question)", "Whatever the"),
        (TWO_ROLES, "ask('medium', question) and ask(solver, question)", "Whatever the planner"),
        (TWO_ROLES, "ask(solver, question)", "No trial called a candidate for planner"),
    ],
)
def test_a_candidate_that_was_not_called_is_not_locked(project, selector, models, answer, why):
    agent(project, answer, models)
    result = project.search(selector=selector)
    assert (result.ret, project.result["chosen"], locked(project)) == (1, None, None)
    assert why in project.result["why"]


@pytest.mark.parametrize(
    ("models", "answer", "best"),
    [
        ({"solver": ["cheap", "dear"]}, f"ask({ALIASES}[solver], question)", "dear"),
        ({"solver": ["dear"]}, f"ask({ALIASES}[solver], question)", "dear"),
        (
            {"solver": ["small", "usual"]},
            "ask(solver.replace('usual', 'large'), question)",
            "usual",
        ),
        (
            {"solver": ["small", "large", "usual"]},
            "ask(solver.replace('usual', 'medium'), question)",
            "large",
        ),
        (SOLVERS, "ask(f'prod-{solver}', question)", "large"),
        ({"solver": ["large"]}, "ask(f'prod-{solver}', question)", "large"),
        (
            "{'solver': {m: functools.partial(ask, m) for m in MODELS}}",
            "solver(question)",
            "large",
        ),
        (SOLVERS, "ask('small' if number < 5 else solver, question)", "large"),
        (SOLVERS, "ask('small', question) and ask(solver, question)", "large"),
        (
            SOLVERS,
            "trial.add_cost(1) or ask('small', question) and f'answer {number}' * (solver < 'm')",
            "large",
        ),
        ({"solver": ["raw", "tidy"]}, "ask('large', question) + ' ' * (solver == 'raw')", "tidy"),
        (
            {"solver": ["small", "large"], "rescuer": ["medium"]},
            "ask(solver, question) or ask(combo['rescuer'], question)",
            "large",
        ),
    ],
)
def test_a_candidate_need_not_be_the_name_that_is_called(project, models, answer, best):
    def script(request):
        request.model = request.model.removeprefix("prod-")
        return by_skill(request)

    project.provider.script = script
    project.ini("agentopt_cache = off")
    agent(project, answer, models)
    assert project.search().ret == 0
    assert locked(project)["solver"] == best
    assert project.run(*FRESH_GATE).ret == 0


@pytest.mark.parametrize("mode", ["gate", "rebase"])
@pytest.mark.parametrize("model", ["medium", "large"])
def test_a_change_that_stops_calling_the_locked_model_gets_no_pass(project, mode, model):
    project.provider.script = lambda request: f"answer {question_number(request)}"
    agent(project, models={"solver": ["small", "large"]})
    project.write("agentopt.lock.yaml", "version: 1\nevals: {test_qa: {combo: {solver: small}}}")
    assert project.run("--agentopt-rebase").ret == 0
    agent(project, f"ask({model!r}, question)", {"solver": ["small", "large"]})
    assert project.run(f"--agentopt-{mode}", "--agentopt-json=out.json").ret == 1
    assert "not_called" in causes(project)


def failing(model, status):
    def script(request):
        fails = request.model == model
        return (
            Reply("Not now.", status, headers={"retry-after": "0"}) if fails else by_skill(request)
        )

    return script


@pytest.mark.parametrize("selector", ["brute_force", "auto"])
@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_a_locked_model_that_cannot_be_measured_stays_locked(project, selector, status):
    agent(project, models={"solver": ["small", "large"]})
    project.search()
    before = project.lock_path.read_text()
    project.provider.script = failing("large", status)
    result = project.search(FRESH, selector=selector)
    assert (result.ret, project.lock_path.read_text()) == (1, before)
    assert "solver=large" in project.result["unmeasured_rival"]
    assert "Best of those measured: solver=small" in said(result)


@pytest.mark.parametrize(("failed", "kept"), [({0, 1}, False), ({0, 1, 2, 3, 4, 5}, True)])
def test_a_limit_on_some_requests_does_not_unseat_the_locked_model(project, failed, kept):
    agent(project, models={"solver": ["small", "large"]})
    project.search()
    before, limited = project.lock_path.read_text(), failing("large", 429)
    project.provider.script = lambda r: (limited if question_number(r) in failed else by_skill)(r)
    project.search(FRESH)
    assert locked(project) == {"solver": "large"}
    assert (project.lock_path.read_text() == before) is kept


def test_a_rate_limit_that_sets_in_leaves_a_first_search_unlocked(project):
    agent(project)
    asked = []

    def script(request):
        asked.append(request.model)
        is_over = request.model == "large" and asked.count("large") > 4
        return (
            Reply("Slow down.", 429, headers={"retry-after": "0"}) if is_over else by_skill(request)
        )

    project.provider.script = script
    assert (project.search().ret, locked(project)) == (1, None)
    project.provider.script = by_skill
    assert (project.search().ret, locked(project)) == (0, {"solver": "large"})


def test_a_rival_that_was_losing_anyway_does_not_hold_the_lock_up(project):
    project.dataset(40)
    agent(project)
    asked = []

    def script(request):
        asked.append(request.model)
        is_down = request.model == "small" and asked.count("small") > 33
        return Reply("Down.", 503) if is_down else by_skill(request)

    project.provider.script = script
    assert (project.search().ret, locked(project)) == (0, {"solver": "large"})
    assert project.combos["small"]["provider_errors"] == 7


def test_a_retired_model_is_not_replayed_until_it_answers_again(project):
    agent(project)
    project.search()
    project.provider.script = lambda request: (
        Reply("The model `large` does not exist.", 404, code="model_not_found")
        if request.model == "large"
        else by_skill(request)
    )
    assert project.run(*FRESH_GATE).ret == 1
    assert "no such model" in said(project.search("--agentopt-cache=only"))
    assert (project.search().ret, locked(project)) == (0, {"solver": "medium"})

    project.provider.script = by_skill
    project.provider.requests.clear()
    project.search()
    assert (project.combos["large"]["score"], len(project.provider.requests)) == (0.9, 1)


GRADED = """
@pytest.mark.agentopt(models={{"solver": ["large"]}}, dataset="qa.jsonl", repeats={repeats})
def test_qa(combo, datapoint, trial):
    answer = ask(combo["solver"], datapoint["question"])
    trial.score({grade})
    assert answer == datapoint["answer"]
"""


@pytest.mark.parametrize(("grade", "repeats"), [(0.9, 1), (1, 1), (0.5, 2)])
@pytest.mark.parametrize(("newly_failing", "expected"), [(0, []), (1, []), (12, ["regression"])])
def test_a_grade_does_not_hide_failed_asserts(project, grade, repeats, newly_failing, expected):
    project.dataset(30)
    project.evals(GRADED.format(grade=grade, repeats=repeats))
    assert "failed an assert in" in said(project.search())
    assert "q9" in project.lock["baselines"]["test_qa"]["failed_asserts"]
    project.provider.script = lambda r: "no" if question_number(r) < newly_failing else by_skill(r)
    project.run(*FRESH_GATE)
    assert causes(project) == expected


def test_an_older_baseline_cannot_vouch_for_asserts_that_all_fail(project):
    project.evals(GRADED.format(grade=0.9, repeats=1))
    project.search()
    lock = project.lock
    del lock["baselines"]["test_qa"]["failed_asserts"]
    project.write("agentopt.lock.yaml", yaml.safe_dump(lock))
    assert project.run(*FRESH_GATE).ret == 0
    project.provider.script = lambda request: "no"
    project.run(*FRESH_GATE)
    assert causes(project) == ["stale"]
