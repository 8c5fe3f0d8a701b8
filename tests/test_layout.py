"""What import-linter cannot hold: folder sizes, class names and the public names."""

import re
from collections import Counter
from pathlib import Path

import pytest_agentopt

PACKAGE = Path(pytest_agentopt.__file__).parent


def test_no_folder_has_more_than_18_python_files():
    files = [*PACKAGE.rglob("*.py"), *Path(__file__).parent.rglob("test_*.py")]
    sizes = Counter(file.parent for file in files)
    assert {folder: size for folder, size in sizes.items() if size > 18} == {}


def test_no_two_classes_share_a_name():
    sources = (file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py"))
    names = Counter(name for each in sources for name in re.findall(r"(?m)^class _?(\w+)", each))
    assert [name for name, uses in names.items() if uses > 1] == []


def test_every_export_loads():
    names = {}
    exec("from pytest_agentopt import *", names)
    assert {"RunReport", "Trial", "Usage", "WireFormat", "locked"} <= names.keys()
