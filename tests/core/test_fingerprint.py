import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt.core.fingerprint import fingerprint

AWKWARD_VALUES = """
import enum, functools, re, threading
from pytest_agentopt.core.fingerprint import fingerprint

class Plain:
    def __init__(self):
        self.tags, self.lock, self.me = {"a", "b", "c", "d"}, threading.Lock(), self

for value in (
    Plain(), object(), lambda: 1, Plain, frozenset("abcdef"), functools.partial(max, object()),
    re.compile("a+"), enum.Enum("Kind", "A").A, (each for each in "ab"), Plain().__init__,
):
    print(fingerprint(value))
"""


@dataclass
class Case:
    question: str
    answer: int


class Model(pydantic.BaseModel):
    question: str
    answer: int = 4


class Slotted:
    __slots__ = ("text",)

    def __init__(self, text):
        self.text = text


def test_processes_agree():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", AWKWARD_VALUES], env=os.environ | {"PYTHONHASHSEED": seed}
        ).split()
        for seed in "12"
    )
    assert first == second
    assert len(set(first)) == 10


def test_hashes_in_released_lockfiles_still_match():
    assert fingerprint({"question": "2 + 2?", "answer": [4, None, True]}) == "6c3330cfc9bd"


@pytest.mark.parametrize(
    "same",
    [
        {"answer": "4", "question": "q"},
        {"question": np.str_("q"), "answer": np.float64(4)},
        Case("q", 4),
        Model(question="q"),
    ],
)
def test_the_container_does_not_matter(same):
    assert fingerprint(same) == fingerprint({"question": "q", "answer": 4})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Slotted("a"), Slotted("b")),
        (np.arange(5000), np.where(np.arange(5000) == 2500, 0, np.arange(5000))),
        (["a,b"], ["a", "b"]),
        ([["a"], "b"], ["a", ["b"]]),
        ("007", 7),
        (b"a", b"b"),
        (ValueError("a"), ValueError("b")),
        (pytest.approx(1.5), pytest.approx(2.5)),
    ],
)
def test_content_matters(one, other):
    assert fingerprint(one) != fingerprint(other)


def test_checkouts_in_other_folders_agree():
    here, there = Path("/home/ann/app"), Path("/builds/17/app")
    assert fingerprint([here / "data/a"], here / "tests") == fingerprint(
        [there / "data/a"], there / "tests"
    )


@settings(derandomize=True, database=None, max_examples=50)
@given(st.dictionaries(st.text("abc,:"), st.lists(st.integers()), min_size=1))
def test_key_order_does_not_matter_and_every_key_does(fields):
    assert fingerprint(fields) == fingerprint(dict(reversed(fields.items())))
    assert fingerprint(fields) != fingerprint(dict(list(fields.items())[1:]))
