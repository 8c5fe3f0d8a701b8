"""An eval of a two-step agent that names its own model."""

UNEDITED = """
from pytest_agentopt import Draft, Escalate, Model, apply

def plan(question):
    return ask("large", f"plan for {{question}}")

def solve(question):
    return ask("large", question)

@pytest.mark.agentopt(dataset="qa.jsonl", {arguments})
def test_qa(datapoint, trial):
    question = datapoint["question"]
    {body}
"""
TWO_STEPS = 'plan(question); assert solve(question) == datapoint["answer"]'


def write(project, arguments="", body=TWO_STEPS):
    project.evals(UNEDITED.format(arguments=arguments, body=body))


def gate(project, *options):
    return project.run("--agentopt-gate", "--agentopt-json=out.json", *options)
