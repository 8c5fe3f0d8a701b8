"""A user's project in a pytester folder: a dataset, an agent on the `openai` SDK, and evals."""

import csv
import json
import re
import textwrap

import yaml

# With the provider's default tokens, one call costs 0.001, 0.01 and 0.1 USD.
PRICES = {"small": 1, "medium": 10, "large": 100}
SKILL = {"small": 5, "medium": 8, "large": 9}

AGENT = """
import functools
import openai

@functools.cache
def client(kind=openai.OpenAI):
    return kind(max_retries=0)

def ask(model, prompt):
    messages = [{"role": "user", "content": prompt}]
    return client().chat.completions.create(model=model, messages=messages).choices[0].message.content

async def ask_async(model, prompt, own=None):
    messages = [{"role": "user", "content": prompt}]
    reply = await (own or client(openai.AsyncOpenAI)).chat.completions.create(model=model, messages=messages)
    return reply.choices[0].message.content
"""  # noqa: E501

# The SDK takes seconds to import in each new process.
LIGHT_AGENT = """
import os, httpx2

client = httpx2.Client(verify=False, timeout=600)

def ask(model, prompt):
    body = {"model": model, "messages": [{"role": "user", "content": prompt}]}
    reply = client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    return reply.raise_for_status().json()["choices"][0]["message"]["content"]

ask_async = None
"""

HEADER = """
import pytest
from agent import ask, ask_async

MODELS = ["small", "medium", "large"]
"""

QA = """
@pytest.mark.agentopt(models={{"solver": MODELS}}, dataset="qa.jsonl", {arguments})
def test_qa(combo, datapoint):
    assert ask(combo["solver"], datapoint["question"]) == datapoint["answer"]
"""


def question_number(request):
    return int(re.search(r"question (\d+)", request.prompt)[1])


def by_skill(request):
    """Of every ten questions, small answers five, medium eight and large nine."""
    number = question_number(request)
    return f"answer {number}" if number % 10 < SKILL[request.model] else "no idea"


class Project:
    def __init__(self, pytester, provider):
        self.pytester = pytester
        self.provider = provider
        self.path = pytester.path
        self.lock_path = self.path / "agentopt.lock.yaml"
        provider.script = by_skill
        self.ini()
        self.dataset(10)
        pytester.makepyfile(agent=AGENT)

    def ini(self, *lines):
        prices = [f"    {model} input={price} output=0" for model, price in PRICES.items()]
        own = ["[pytest]", "asyncio_default_fixture_loop_scope = function", "pythonpath = ."]
        self.write("pytest.ini", "\n".join([*own, *lines, "agentopt_prices =", *prices]))

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")

    def dataset(self, size):
        rows = (
            {"id": f"q{n}", "question": f"question {n}", "answer": f"answer {n}"}
            for n in range(size)
        )
        self.write("qa.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    def evals(self, source, name="test_evals.py"):
        self.write(name, HEADER + textwrap.dedent(source))

    def qa(self, arguments=""):
        self.evals(QA.format(arguments=arguments))

    def run(self, *args, subprocess=False):
        if subprocess:
            return self.pytester.runpytest_subprocess(*args, timeout=120)
        return self.pytester.runpytest_inprocess(*args)

    def search(self, *args, selector="brute_force", subprocess=False):
        reports = ["--agentopt-json=out.json", "--agentopt-csv=out.csv"]
        return self.run(f"--agentopt-selector={selector}", *reports, *args, subprocess=subprocess)

    def switch(self, *args, **more):
        """Search, and accept the challenger if there is one. Return the search's result."""
        result = self.search(*args, **more)
        if any("challenger" in entry for entry in self.lock["evals"].values()):
            assert self.run("--agentopt-accept").ret == 0
        return result

    @property
    def served(self):
        """The combo that the lockfile has for its first eval."""
        return next(iter(self.lock["evals"].values()))["combo"]

    @property
    def json(self):
        return json.loads((self.path / "out.json").read_text(encoding="utf-8"))

    @property
    def result(self):
        return self.json["evals"][0]

    @property
    def combos(self):
        return {"+".join(map(str, each["combo"].values())): each for each in self.result["combos"]}

    @property
    def trials(self):
        with (self.path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    @property
    def lock(self):
        return yaml.safe_load(self.lock_path.read_text(encoding="utf-8"))

    @property
    def bill(self):
        billed = self.provider.billed
        return sum(PRICES[request.model] * reply.input_tokens / 1e6 for request, reply in billed)


def said(result):
    """All that a run printed, with wrapped lines joined."""
    return " ".join(" ".join(result.outlines + result.errlines).split())
