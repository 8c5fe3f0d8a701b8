"""Finds what keeps trials from overlapping, beforehand or just before a trial changes the process.

Patches that are undone out of order stay for good, so finding them afterwards would be too late.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import pytest

from pytest_agentopt.metering.stops import Stop
from pytest_agentopt.runner import internals
from pytest_agentopt.runner.collect.evals import Eval

_NEEDS_MAIN_THREAD = re.compile(
    r"in that same thread|only works in main thread|no current event loop in thread"
    r"|different (event )?loop"
)
_MONKEYPATCHES = ("setattr", "delattr", "setitem", "delitem", "syspath_prepend")

# This is set while an overlapping trial's own code runs. It takes the reason, and raises.
REFUSE: ContextVar[Callable[[str], NoReturn] | None] = ContextVar("agentopt_refuse", default=None)
# These do nothing until they are used, and some plugins ask for them in every test.
PATCHING_FIXTURES = ("monkeypatch", "mocker")
_PROCESS_WIDE_FIXTURES = (
    *("recwarn", "caplog", "capsys", "capsysbinary", "capteesys", "capfd", "capfdbinary"),
    *("subtests", "pytester", "respx_mock", "httpx_mock", "httpx2_mock", "requests_mock"),
    *("freezer", "time_machine", "fs", "benchmark"),
)
_PROCESS_WIDE_MARKERS = ("vcr", "respx", "freeze_time", "trio")
_INTERACTIVE_OPTIONS = {"usepdb": "--pdb", "trace": "--trace", "setupshow": "--setup-show"}


class NeedsSerial(Stop):
    """The trial did what overlapping trials cannot, and is to be run again alone."""


def why_serial(found: Eval) -> str:
    """Return why the eval's trials cannot overlap, or "" if no reason is known yet."""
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
    """Return why overlapping trials cannot use this fixture, or "" if they can."""
    if fixture == "anyio_backend":
        return "anyio's plugin runs one test at a time"
    if fixture == "_django_db_helper":
        return "Django's test transaction belongs to one thread"
    return f"it uses {fixture}, which is process-wide" if fixture in _PROCESS_WIDE_FIXTURES else ""


def thread_trouble(error: BaseException | None) -> NeedsSerial | None:
    """Return a stop if the error came of running on a thread, which is no fault of the agent's."""
    if isinstance(error, Exception) and _NEEDS_MAIN_THREAD.search(str(error)):
        return NeedsSerial(f"it uses something that is tied to one thread ({type(error).__name__})")
    return None


@contextmanager
def refusing_process_wide_changes() -> Iterator[None]:
    """Stop an overlapping trial that is about to change the environment or patch something."""
    watched: list[tuple[object, str, Callable[..., str]]] = [
        (os, "putenv", _why_not_set),
        (os, "unsetenv", _why_not_set),
        (os, "chdir", lambda *args: "it changes the working directory"),
        *((pytest.MonkeyPatch, method, _why_not_patched) for method in _MONKEYPATCHES),
        *((owner, method, _uses(name)) for owner, method, name in internals.patchers()),
    ]
    with pytest.MonkeyPatch.context() as patch:
        for owner, name, why_not in watched:
            patch.setattr(owner, name, _guarded(getattr(owner, name), why_not))
        yield


def _guarded(change: Callable[..., Any], why_not: Callable[..., str]) -> Callable[..., Any]:
    def unless_overlapping(*args: Any, **kwargs: Any) -> Any:
        if (refuse := REFUSE.get()) and (reason := why_not(*args)):
            refuse(f"{reason}, which is process-wide")
        return change(*args, **kwargs)

    return unless_overlapping


def _uses(name: str) -> Callable[..., str]:
    return lambda *args: f"it uses {name}"


def _why_not_patched(patch: object, target: object = None, *rest: object) -> str:
    # pytest-asyncio patches the trial's own item and fixtures.
    return "" if isinstance(target, pytest.Item | pytest.FixtureDef) else "it uses monkeypatch"


def _why_not_set(key: bytes | str, value: bytes | str | None = None) -> str:
    name = os.fsdecode(key)
    unchanged = os.environ.get(name) == (value and os.fsdecode(value))
    return "" if unchanged or name == "PYTEST_CURRENT_TEST" else f"it sets the variable {name}"
