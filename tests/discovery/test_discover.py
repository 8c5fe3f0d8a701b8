"""Finding an agent's roles in its calls."""

import json
import random
import re
import uuid

import pytest

from pytest_agentopt.core.calls import Call
from pytest_agentopt.core.trial import End, Trial
from pytest_agentopt.discovery.roles import find_roles
from pytest_agentopt.metering.pricing.cheaper import cheaper_than
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.runtime.swap.matching import Asked, Written
from pytest_agentopt.runtime.swap.swaps import read_swaps
from pytest_agentopt.wire.formats.registry import BUILT_IN, EMBEDDINGS, recognise
from pytest_agentopt.wire.outcome import CallStatus
from tests.support.project import LIGHT_AGENT, said
from tests.support.recorded import recorded_calls

NAMES = ["Ann Lee", "Bo Chen", "Cy Diaz", "Di Fox", "Ed Gray"]
PREAMBLE = "You work for Acme, a shop. Be brief, kind and exact. Never promise what you cannot do."


def asked(system="", tools=(), callers=(), model="m", generates_text=True, user=""):
    return Asked(model, system, tuple(tools), tuple(callers), generates_text, user)


def roles_of(calls_in, texts=()):
    """`calls_in` gives the calls of the datapoint with this number."""

    def trial(number):
        calls = [Call("p", x.model, CallStatus.OK, cost_usd=1, asked=x) for x in calls_in(number)]
        return Trial((), str(number), End.PASSED, calls=tuple(calls))

    roles = find_roles(
        map(trial, range(5)), PriceBook(), {str(n): [x] for n, x in enumerate(texts)}
    )
    read_swaps({x.name: x.match for x in roles}, {x.name: {"m": "m"} for x in roles})
    return {role.name: (role.calls, role.match) for role in roles}


def test_dates_ids_and_names_in_a_prompt_do_not_make_more_roles():
    def calls(n):
        head = f"Ticket {uuid.UUID(int=n * 7**40)} from {NAMES[n]}. It is Monday 3 May."
        tier = "gold" if n % 2 else "silver"
        return [
            asked(f"{head} You are a careful planner. The customer is on the {tier} tier."),
            *(asked(f"{head} Step {step}. You are the billing agent.") for step in range(3)),
        ]

    assert roles_of(calls) == {
        "planner": (5, {"system": "You are a careful planner."}),
        "billing": (15, {"system": "You are the billing agent."}),
    }


def test_roles_that_share_a_long_preamble_are_told_apart():
    jobs = ("Summarise the thread.", "Critique the reply.")
    assert roles_of(lambda n: [asked(f"{PREAMBLE} For {NAMES[n]}. {job}") for job in jobs]) == {
        "summarizer": (5, {"system": jobs[0]}),
        "critic": (5, {"system": jobs[1]}),
    }


def test_without_a_telling_prompt_a_tool_a_caller_or_the_model_will_do():
    def calls(n):
        return [
            asked(PREAMBLE, callers=["app.ask", "app.make_plan", "test_app.test_it"]),
            asked(PREAMBLE, callers=["app.ask", "app.pick_tone.<lambda>"]),
            asked(PREAMBLE, tools=["refund"], callers=["app.first"]),
            asked(PREAMBLE, tools=["refund"], callers=["app.again"]),
            asked(model="other"),
            asked(model="text-embedding-3-small", generates_text=False),
        ]

    assert roles_of(calls) == {
        "planner": (5, {"caller": "app.make_plan"}),
        "pick_tone": (5, {"caller": "app.pick_tone"}),
        "refund": (10, {"tool": "refund"}),
        "agent": (5, {"model": "other"}),
        "embedder": (5, {"model": "text-embedding-3-small"}),
    }


QUESTIONS = [f"What is the capital of {x}?" for x in ("Peru", "Chad", "Fiji")]
QUESTIONS += [f"Please write a short poem about {x}." for x in ("rain", "snow")]


@pytest.mark.parametrize("system", ["", PREAMBLE])
def test_roles_whose_instructions_are_in_the_users_message_are_told_apart(system):
    jobs = "Make a plan for the task below.", "Review the work on the task below."
    found = roles_of(lambda n: [asked(system, user=f"{x} {QUESTIONS[n]}") for x in jobs], QUESTIONS)
    assert found == {"planner": (5, {"user": jobs[0]}), "reviewer": (5, {"user": jobs[1]})}


def test_questions_of_two_kinds_are_not_two_roles():
    found = roles_of(lambda n: [asked(user=QUESTIONS[n], callers=["app.ask"])], QUESTIONS)
    assert found == {"agent": (5, {"caller": "app.ask"})}


def test_a_loop_that_drops_its_tools_for_the_last_step_is_one_role():
    found = roles_of(lambda n: [asked(PREAMBLE, tools=["search"]), asked(PREAMBLE)])
    assert found == {"agent": (10, {"system": "You work for Acme, a shop."})}


def test_a_role_that_one_datapoint_needs_is_found():
    rare = {3: [asked("You are a translator of French.")], 4: [asked("You review refunds.")]}
    found = roles_of(lambda n: [asked("You triage tickets."), *rare.get(n, ())])
    assert {name: calls for name, (calls, _) in found.items()} == {
        "triage": 5,
        "translator": 1,
        "reviewer": 1,
    }


@pytest.mark.parametrize("seed", range(20))
def test_among_real_requests_each_call_matches_exactly_the_role_that_it_was_counted_in(seed):
    formats, draw, calls = BUILT_IN + EMBEDDINGS, random.Random(seed), recorded_calls()
    found = (recognise(formats, x["url"], {}, x["request"]) for x in draw.sample(calls, 12))
    requests = [Written(each, b"") for each in found if each and each.model]
    made = [draw.choices(requests, k=4) for _ in range(5)]
    roles = roles_of(
        lambda n: [x.asked(str, 10**5, with_user=True)._replace(callers=()) for x in made[n]]
    )
    for calls, match in roles.values():
        assert sum(each.fits(match) for some in made for each in some) == calls
    assert sum(calls for calls, _ in roles.values()) == 20


@pytest.mark.parametrize(
    ("model", "provider", "expected"),
    [
        ("gpt-4o-2024-08-06", "openai", "gpt-4o-mini"),
        ("openai/gpt-4.1", "proxy.test", "openai/gpt-4.1-mini"),
        ("claude-sonnet-4-5", "anthropic", "claude-haiku-4-5"),
        ("gemini-2.5-pro", "google", "gemini-2.5-flash"),
    ],
)
def test_cheaper_candidates_are_the_sellers_own_text_models(model, provider, expected):
    prices = PriceBook()
    cheaper = [
        x for size in cheaper_than(Call(provider, model, CallStatus.OK), prices) for x in size
    ]
    assert expected in cheaper
    assert all(prices.list_price(each) < prices.list_price(model) for each in cheaper)
    assert not re.search("embed|audio|image|tts", str(cheaper))


TWO_ROLES = """
import pytest
from agent import client

def ask(system, question):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return client().chat.completions.create(model="large", messages=messages).choices[0].message.content

@pytest.mark.agentopt(dataset="qa.jsonl", tolerance=0.15)
def test_qa(datapoint, trial):
    ask('You write "plans".', datapoint["question"])
    answer = ask("You are the solver. Key: sk-dummy-key-for-tests", datapoint["question"])
    with trial.judge():
        ask("You are the judge.", datapoint["question"])
    assert answer == datapoint["answer"]
"""  # noqa: E501


def test_the_printed_marker_can_be_pasted_and_searched(project):
    project.write("test_evals.py", TWO_ROLES)
    reports = [f"--agentopt-{kind}=out.{kind}" for kind in ("json", "html", "markdown", "csv")]
    result = project.run("--agentopt-discover", *reports)
    assert result.ret == 0
    assert "planner large 5 $0.50 50% solver large 5 $0.50 50%" in said(result)
    assert not project.lock_path.exists()
    for kind in ("html", "markdown"):
        assert "You are the solver." in (project.path / f"out.{kind}").read_text(encoding="utf-8")
    marker = re.search(r"(?ms)^@pytest.*?^\)$", result.stdout.str())[0]
    project.write("test_evals.py", re.sub("@pytest.*", lambda _: marker, TWO_ROLES))
    assert project.switch().ret == 0
    assert project.served == {"planner": "small", "solver": "medium"}


def test_it_ignores_the_markers_candidates_and_its_trials_can_be_rerun(project):
    project.qa()
    project.pytester.makepyfile(agent=LIGHT_AGENT)
    assert project.run("--agentopt-discover", "-n1", "--agentopt-json=out.json").ret == 0
    assert [(x["match"], x["calls"]) for x in project.result["roles"]] == [
        ({"caller": "agent.ask"}, 5)
    ]
    assert project.run("test_evals.py::test_qa[q1-as-is]").ret == 0


def test_with_no_outputs_no_prompt_is_shown(project):
    project.write("test_evals.py", TWO_ROLES)
    result = project.run("--agentopt-discover", "--agentopt-no-outputs", "--agentopt-json=out.json")
    assert result.ret == 0
    assert "You " not in said(result) + json.dumps(project.json)


def test_an_agent_that_is_not_seen_to_call_a_model_fails_it(project):
    project.evals("@pytest.mark.agentopt\ndef test_nothing(): pass")
    result = project.run("--agentopt-discover")
    assert result.ret == 1
    assert "children=True" in said(result)
