"""The CI configuration that docs/gating.md offers."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

PAGE = (Path(__file__).parents[2] / "docs" / "gating.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"```yaml\n# (\S+\.yml)\n(.*?)```", PAGE, re.DOTALL))


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH")
def test_the_github_workflow_passes_actionlint():
    workflow = FILES[".github/workflows/agentopt.yml"]
    result = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize("name", [".github/workflows/agentopt.yml", ".gitlab-ci.yml"])
def test_the_jobs_use_options_that_exist(name, pytestconfig):
    options = set(re.findall(r"--agentopt-[a-z-]+", str(yaml.safe_load(FILES[name]))))
    assert "--agentopt-gate" in options
    for option in options:
        pytestconfig.getoption(option)


@pytest.mark.parametrize(
    ("event", "head", "actor", "runs"),
    [
        ("pull_request", "ours", "ada", True),
        ("pull_request", "a fork", "ada", False),
        ("pull_request", "ours", "dependabot[bot]", False),
        # Only what a run on the default branch saves can be restored by every pull request.
        ("push", None, "ada", True),
        # A schedule's actor is whoever last changed the workflow.
        ("schedule", None, "dependabot[bot]", True),
    ],
)
def test_the_job_runs_only_where_it_gets_secrets(event, head, actor, runs):
    condition = yaml.safe_load(FILES[".github/workflows/agentopt.yml"])["jobs"]["gate"]["if"]
    context = {
        "event_name": event,
        "event.pull_request.head.repo.full_name": head,
        "repository": "ours",
        "actor": actor,
    }
    python = re.sub(r"github\.([\w.]+)", lambda found: repr(context[found[1]]), condition)
    assert eval(python.replace("||", "or").replace("&&", "and")) is runs
