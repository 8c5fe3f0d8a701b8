"""No combo is cheap because another ran first: the provider's prompt cache, and the agent's own."""

import threading
import time
from bisect import bisect_left

import pytest

from tests.support.project import LIGHT_AGENT, said
from tests.support.provider import Reply

PRICES = "prices={'long': {'input': 10, 'output': 0, 'cache_read': 1}}"
FRESH_GATE = ("--agentopt-gate", "--agentopt-cache=refresh")


def common_length(one, other):
    return bisect_left(range(1, len(one) + 1), True, key=lambda end: one[:end] != other[:end])


class Caching:
    """Bills a tenth for a long prefix that it has answered, among its last `size` prompts."""

    def __init__(self, project, size=1000, seconds=0.0):
        self.prompts, self.bill, self.size, self.seconds = [], 0.0, size, seconds
        self.lock = threading.Lock()
        project.provider.script = self

    def __call__(self, request):
        recent = self.prompts[-self.size :]
        shared = max((common_length(request.prompt, old) for old in recent), default=0) // 4
        tokens, cached = len(request.prompt) // 4, shared // 128 * 128 if shared >= 1024 else 0
        time.sleep(self.seconds)
        with self.lock:
            self.prompts.append(request.prompt)
            self.bill += (10 * (tokens - cached) + cached) / 1e6
        return Reply("yes", input_tokens=tokens, cached_tokens=cached)


def evaluate(project, *prompts, dataset="'qa.jsonl'", variants=3):
    """Each variant ends its prompts otherwise, so that our own cache cannot serve it."""
    project.evals(f"""
    DOCUMENTS = [{{"id": f"q{{n}}", "text": f"{{n % 5}}".ljust(16384, "d")}} for n in range(45)]
    VARIANTS = {{"v": range({variants})}}

    @pytest.mark.agentopt(
        models={{"solver": ["long"]}}, params=VARIANTS, dataset={dataset}, {PRICES}
    )
    def test_qa(combo, datapoint):
        own, system = datapoint["id"].ljust(16384, "d"), "s" * 8192
        for prompt in [{", ".join(prompts)}]:
            ask(combo["solver"], prompt + str(combo["v"]))
    """)


def costs(project):
    return [each["cost_usd"] for each in project.combos.values()]


def finding(project, kind):
    return next((each for each in project.result["findings"] if each["kind"] == kind), None)


@pytest.mark.parametrize("selector", ["brute_force", "auto"])
@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize(
    ("prompts", "tokens"),
    [
        (["own"], 40960),
        (["system + own"], 2048 + 40960),
        (["system + own", "system + own + 'Sure?'"], 2048 + 40960 + 6144),
    ],
    ids=["nothing shared", "a system prompt", "and a second turn"],
)
def test_cost_is_productions_and_spend_is_the_bill(project, prompts, tokens, concurrency, selector):
    provider = Caching(project, seconds=0.01)
    evaluate(project, *prompts)

    project.search(f"--agentopt-concurrency={concurrency}", selector=selector)

    assert costs(project) == pytest.approx([tokens / 1e6] * 3, rel=0.005)
    assert project.json["spent_usd"] == pytest.approx(provider.bill)
    assert provider.bill < 0.6 * project.result["uncached_usd"]


@pytest.mark.parametrize("cache", ["on", "refresh", "off"])
def test_a_baseline_is_not_cheap_because_a_search_ran_just_before(project, cache):
    provider = Caching(project)
    evaluate(project, "system + own")
    project.search("--agentopt-combo=v=0")
    project.write(
        "agentopt.lock.yaml", "version: 1\nevals: {test_qa: {combo: {solver: long, v: 1}}}"
    )
    assert project.run("--agentopt-rebase", f"--agentopt-cache={cache}").ret == 0
    provider.prompts.clear()
    assert project.run(*FRESH_GATE).ret == 0
    assert project.run("--agentopt-gate").ret == 0


def test_workers_that_each_see_a_part_give_the_same_costs(project):
    Caching(project, seconds=0.02)
    evaluate(project, "system + own")
    project.write("agent.py", LIGHT_AGENT)
    project.search("-n2", subprocess=True)
    assert costs(project) == pytest.approx([0.043008] * 3, rel=0.005)


def test_the_hook_sees_the_cost_that_the_report_has(project):
    Caching(project)
    evaluate(project, "own")
    project.write("conftest.py", "def pytest_agentopt_trial(trial): print('cost', trial.cost_usd)")
    assert said(project.search("-s")).count("cost 0.0409") == 30


@pytest.mark.parametrize("concurrency", [1, 8])
def test_datapoints_that_share_a_document_run_together_and_pay_for_it_once(project, concurrency):
    provider = Caching(project, size=2, seconds=0.05 * (concurrency > 1))
    provider.size *= concurrency
    evaluate(project, "datapoint['text'] + datapoint['id']", dataset="DOCUMENTS", variants=2)

    project.search(f"--agentopt-concurrency={concurrency}")

    miss, hit = 0.04096, 0.004096
    assert provider.bill == pytest.approx(5 * miss + 85 * hit, rel=0.01)
    assert costs(project) == pytest.approx([(5 * miss + 40 * hit) / 45] * 2, rel=0.01)
    prefixes = finding(project, "prompt_cache")["prefixes"]
    assert [each["datapoints"] for each in prefixes] == [9] * 5
    assert all(each["hit_rate"] > 0.85 for each in prefixes)
    assert project.run("--agentopt-gate").ret == 0
    provider.prompts.clear()
    assert project.run(*FRESH_GATE).ret == 0


@pytest.mark.parametrize(
    ("prompt", "saving"),
    [
        ("f'Ticket {datapoint[\"id\"]}. ' + system", 2048 * 9 / 1e6),
        ("system + datapoint['id']", None),
    ],
)
def test_a_changing_value_before_a_fixed_text_is_reported_with_its_price(project, prompt, saving):
    Caching(project)
    evaluate(project, prompt, variants=1)
    project.search()
    found = finding(project, "prompt_cache_wasted")
    assert (found and found["saving_usd"]) == (saving and pytest.approx(saving, rel=0.15))


TWO_ROLES = """
import functools, random
memory = {{}}

def by_hand(model, prompt):
    if (model, prompt) not in memory:
        memory[model, prompt] = ask(model, prompt)
    return memory[model, prompt]

remembering = functools.cache(ask)

@pytest.mark.agentopt(models={{"planner": ["large"], "solver": MODELS}}, dataset="qa.jsonl")
def test_qa(combo, datapoint):
    {plan}(combo["planner"], "Plan " + datapoint["question"])
    ask(combo["solver"], datapoint["question"])
"""


@pytest.mark.parametrize("cache", ["on", "off"])
@pytest.mark.parametrize("plan", ["remembering", "by_hand"])
def test_replies_that_the_agent_remembers_are_within_each_combos_bounds(project, plan, cache):
    project.evals(TWO_ROLES.format(plan=plan))

    result = project.search(f"--agentopt-cache={cache}")

    assert project.combos["large+small"]["cost_usd"] == pytest.approx(0.101)
    for solver, usd in {"medium": 0.01, "large": 0.1}.items():
        row = project.combos[f"large+{solver}"]
        assert (row["cost_usd"], row["cost_bounds"]) == (None, pytest.approx([usd, usd + 0.1]))
    assert "remembers replies of 'large'" in said(result)
    assert project.json["spent_usd"] == pytest.approx(project.bill)
    result.assert_outcomes(passed=31)


def test_an_agent_that_takes_another_path_is_not_taken_for_one_that_remembers(project):
    project.evals(TWO_ROLES.format(plan="combo['solver'] == 'small' and ask"))
    project.search()
    assert sorted(costs(project)) == pytest.approx([0.01, 0.1, 0.101])
    assert len(project.provider.requests) == 40


def test_a_rerun_that_replays_little_says_where_and_what_to_ignore(project):
    source = """
    import uuid

    @pytest.mark.agentopt(models={{"solver": MODELS}}, dataset="qa.jsonl", {})
    def test_qa(combo, datapoint):
        ask(combo["solver"], f"Ticket {{uuid.uuid4()}}: " + datapoint["question"])
    """
    project.evals(source.format(""))
    assert "Little was replayed" not in said(project.search())
    project.search()
    (advice,) = (each["text"] for each in project.result["troubles"])
    assert "messages[0], which holds a UUID" in advice

    project.evals(source.format(advice[advice.index("cache_ignore") : -2]))
    project.search()
    assert "Little was replayed" not in said(project.search())
    assert project.result["replayed_calls"] == 30
