import yaml

BEST = {"planner": "simulated-medium", "solver": "simulated-large"}


def test_a_copy_of_the_folder_alone_switches_gates_and_accepts(
    pytester, copy_example, provider, monkeypatch
):
    folder = copy_example("quickstart")
    (pytester.path / "questions.jsonl").unlink()
    monkeypatch.delenv("PYTHONPATH", raising=False)

    run = pytester.runpytest_subprocess(folder, "--agentopt-selector=auto")

    assert run.ret == 0
    run.stdout.fnmatch_lines(["provider: simulated*"])
    lock = yaml.safe_load((folder / "agentopt.lock.yaml").read_text())
    assert lock["evals"]["test_qa"]["combo"] == BEST
    agent = folder / "agent.py"
    source = agent.read_text()
    agent.write_text(source.replace('("Answer:")', '("Result:")'))
    pytester.runpytest_subprocess(folder, "--agentopt-gate").stdout.fnmatch_lines(["*gate FAILED*"])
    agent.write_text(source)
    assert pytester.runpytest_subprocess(folder, "--agentopt-accept").ret == 0
    accepted = yaml.safe_load((folder / "agentopt.lock.yaml").read_text())
    assert accepted["evals"]["test_qa"]["combo"] == lock["evals"]["test_qa"]["challenger"]
    assert not provider.requests, "the user's own OPENAI_BASE_URL must not be called"


def test_one_setting_swaps_in_the_users_provider(project, copy_example, monkeypatch):
    folder = copy_example("quickstart")
    monkeypatch.setenv("EXAMPLE_MODELS", "gpt-4o-mini")
    project.provider.script = lambda request: "The result. **Answer: 2,769**"

    run = project.search(folder)

    run.stdout.fnmatch_lines(["provider: real*"])
    assert {request.model for request in project.provider.requests} == {"gpt-4o-mini"}
    [combo] = project.combos.values()
    assert combo["score"] == 1 / 40
    assert combo["cost_usd"] > 0
