"""What import-linter cannot hold: folder sizes and released import paths."""

import importlib
from collections import Counter
from pathlib import Path

import pytest

import pytest_agentopt

PACKAGE = Path(pytest_agentopt.__file__).parent


def test_no_folder_has_more_than_18_python_files():
    files = [*PACKAGE.rglob("*.py"), *Path(__file__).parent.rglob("test_*.py")]
    sizes = Counter(file.parent for file in files)
    assert {folder: size for folder, size in sizes.items() if size > 18} == {}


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
