"""Tells when an eval's trials cannot overlap, and why."""

from pytest_agentopt.runner import internals
from pytest_agentopt.runner.collect.evals import Eval

# These do nothing until they are used, and some plugins ask for them in every test.
PATCHING_FIXTURES = ("monkeypatch", "mocker")
_PROCESS_WIDE_FIXTURES = (
    *("recwarn", "caplog", "capsys", "capsysbinary", "capteesys", "capfd", "capfdbinary"),
    *("subtests", "pytester", "respx_mock", "httpx_mock", "httpx2_mock", "requests_mock"),
    *("freezer", "time_machine", "fs", "benchmark"),
)
_PROCESS_WIDE_MARKERS = ("vcr", "respx", "freeze_time", "trio")
_INTERACTIVE_OPTIONS = {"usepdb": "--pdb", "trace": "--trace", "setupshow": "--setup-show"}


def why_serial(found: Eval) -> str:
    """Empty if nothing that can be seen from outside the function forbids overlapping."""
    item = next(iter(found.anchors.values()))
    if found.marker.serial:
        return "its marker says serial=True"
    for option, flag in _INTERACTIVE_OPTIONS.items():
        if item.config.getoption(option, False):
            return f"of {flag}"
    for reason in filter(None, map(why_not_shared, item.fixturenames)):
        return reason
    for name in internals.fixtures_asked_for_by_users(item).intersection(PATCHING_FIXTURES):
        return f"it uses {name}, which is process-wide"
    for name in _PROCESS_WIDE_MARKERS:
        if item.get_closest_marker(name):
            return f"its {name} marker is process-wide"
    if getattr(found.function, "patchings", None):
        return "it uses mock.patch, which is process-wide"
    return ""


def why_not_shared(fixture: str) -> str:
    if fixture == "anyio_backend":
        return "anyio's plugin runs one test at a time"
    if fixture == "_django_db_helper":
        return "Django's test transaction belongs to one thread"
    return f"it uses {fixture}, which is process-wide" if fixture in _PROCESS_WIDE_FIXTURES else ""
