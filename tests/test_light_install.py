"""What `pip install --no-deps PATH pyyaml` leaves: our package and PyYAML, in a fresh venv."""

import shutil
import subprocess
import sysconfig
import venv
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import pytest

STORED = Path(__file__).with_name("stored_formats")
SWAPPED = """\
version: 2
evals:
  agent:
    combo: {solver: small}
    swap:
      solver: {match: {model: large}, candidates: {small: small}}
"""
PRODUCTION = """
import sys
from pytest_agentopt import apply, failover, load_policy, locked

tried = []

def agent(combo):
    tried.append(combo)
    if len(tried) == 1:
        raise ConnectionError
    return combo

assert failover("test_routed", agent) != locked("test_routed") == tried[0]
assert load_policy("test_routed").kind == "router"
assert load_policy("test_routed").choose("What is 2 plus 2?")
with apply("agent", "swapped.yaml"):
    pass
print(*sorted({name.split(".")[1] for name in sys.modules if name.startswith("pytest_agentopt.")}))
"""


class Light:
    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True)
        places = {"base": folder / "venv"}
        self.packages = Path(sysconfig.get_path("purelib", "venv", places))
        self.python = Path(sysconfig.get_path("scripts", "venv", places), "python")
        self.app = shutil.copytree(STORED / "version_1", folder / "app")
        (self.app / "swapped.yaml").write_text(SWAPPED)
        self.add("pytest_agentopt", "yaml")
        self.register("pytest-agentopt")

    def register(self, name):
        record = self.packages / f"{name.replace('-', '_')}-0.dist-info"
        record.mkdir()
        for file in ("METADATA", "entry_points.txt"):
            (record / file).write_text(distribution(name).read_text(file) or "")

    def add(self, *modules):
        """Links stand in for pip, which would need the network."""
        for spec in map(find_spec, modules):
            source = Path(spec.origin).parent if spec.parent else Path(spec.origin)
            (self.packages / source.name).symlink_to(source)

    def run(self, *words):
        command = [self.python, "-I", *words]
        done = subprocess.run(command, cwd=self.app, text=True, capture_output=True)
        return done.stdout + done.stderr


@pytest.fixture
def light(tmp_path):
    return Light(tmp_path)


def test_production_runs(light):
    assert light.run("-c", PRODUCTION).startswith("runtime wire\n")


def test_apply_swaps_the_calls_of_the_apps_own_http_library(light, provider):
    light.add("requests", "urllib3", "idna", "certifi", "charset_normalizer")
    body = {"model": "large", "messages": [{"role": "user", "content": "hi"}]}
    call = f"requests.post('{provider.url}/chat/completions', json={body})"
    block = "with a.apply('agent', 'swapped.yaml', log='tasks.jsonl')"
    assert light.run("-c", f"import requests, pytest_agentopt as a\n{block}: {call}") == ""
    assert '"prompt_tokens": 1000' in (light.app / "tasks.jsonl").read_text()
    assert [request.model for request in provider.requests] == ["small"]


@pytest.mark.parametrize(
    "words",
    [("-c", "from pytest_agentopt import replay"), ("-m", "pytest_agentopt", "export", "env")],
)
def test_the_rest_says_what_to_install(light, words):
    assert "without --no-deps" in light.run(*words)


def test_the_apps_own_pytest_still_runs(light):
    light.add("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
    light.register("pluggy")
    (light.app / "test_app.py").write_text(
        "import pytest\ndef test_unit(): pass\n@pytest.mark.agentopt\ndef test_eval(): pass\n"
    )
    pytest_ = ("-m", "pytest", "--assert=plain")
    assert "1 passed, 1 skipped in" in light.run(*pytest_)
    assert "without --no-deps" in light.run(*pytest_, "--agentopt-gate")
