import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt.core.text import cost_change, percent, plain, rerun_command, seconds, usd

quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)


@pytest.mark.parametrize(
    ("amount", "expected"),
    [
        (None, "unknown"),
        (0, "$0.00"),
        (0.00000042, "$0.00000042"),
        (0.013249, "$0.0132"),
        (0.5, "$0.50"),
        (0.99999, "$1.00"),
        (1234.5, "$1,234.50"),
    ],
)
def test_dollars(amount, expected):
    assert usd(amount) == expected


@quick
@given(st.floats(1e-12, 1e9))
def test_any_amount_reads_back_within_half_a_percent(amount):
    assert float(usd(amount)[1:].replace(",", "")) == pytest.approx(amount, rel=0.0051, abs=0)


def test_rounding_never_makes_all_or_nothing():
    assert [percent(share, 0) for share in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]
    assert seconds(0.0004) == "0.4ms"


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        (1.001, "the same cost"),
        (0.7, "30% cheaper"),
        (1.998, "2.0x dearer"),
        (1 / 32, "32x cheaper"),
        (0, "$0.00 against $1.00"),
    ],
)
def test_changes_in_cost(cost, expected):
    assert cost_change(cost, 1) == expected


@quick
@given(st.text())
def test_plain_text_has_no_control_characters(text):
    assert not set(plain(text + "\x1b\x9b\r\n\u202e")) & set("\x1b\x9b\r\n\u202e\x00\x07")


def test_a_rerun_command_survives_a_shell():
    id_ = "t.py::test_qa[it's $(x) `y`-solver=a b]"
    assert shlex.split(rerun_command(id_)) == ["pytest", id_]
