"""What import-linter cannot hold: folder sizes, released import paths, and a light production."""

import importlib
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml

import pytest_agentopt

PACKAGE = Path(pytest_agentopt.__file__).parent
STORED = Path(__file__).with_name("stored_formats") / "version_1"

PRODUCTION = """
import sys
from pytest_agentopt import failover, load_policy, locked

tried = []

def agent(combo):
    tried.append(combo)
    if len(tried) == 1:
        raise ConnectionError
    return combo

assert failover("test_routed", agent) != locked("test_routed") == tried[0]
assert load_policy("test_routed").kind == "router"
assert load_policy("test_routed").choose("What is 2 plus 2?")
print(*sorted({name.split(".")[1] for name in sys.modules if name.startswith("pytest_agentopt.")}))
"""


def test_no_folder_has_more_than_18_python_files():
    files = [*PACKAGE.rglob("*.py"), *Path(__file__).parent.rglob("test_*.py")]
    sizes = Counter(file.parent for file in files)
    assert {folder: size for folder, size in sizes.items() if size > 18} == {}


def test_production_runs_with_pyyaml_alone(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for package in (PACKAGE, Path(yaml.__file__).parent):
        (tmp_path / package.name).symlink_to(package)
    without_site_packages = [sys.executable, "-S", "-E", "-c", PRODUCTION]

    said = subprocess.check_output(without_site_packages, cwd=tmp_path, text=True)

    assert said.split() == ["runtime", "wire"]


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("errors", "AgentoptError"),
        ("metering.formats.base", "Usage"),
        ("metering.formats.base", "WireFormat"),
        ("policies.policy", "Policy"),
        ("report.model", "RunReport"),
        ("search.selectors.base", "Selector"),
        ("search.trials", "Trial"),
    ],
)
def test_a_released_path_gives_what_the_top_exports(module, name):
    released = importlib.import_module(f"pytest_agentopt.{module}")
    assert getattr(released, name) is getattr(pytest_agentopt, name)


def test_every_export_loads():
    names = {}
    exec("from pytest_agentopt import *", names)
    assert {"RunReport", "Trial", "Usage", "WireFormat", "locked"} <= names.keys()
