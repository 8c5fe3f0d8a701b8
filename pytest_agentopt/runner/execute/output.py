"""Gives each overlapping trial its own stdout, stderr and log, which pytest's capture cannot."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import pytest

from pytest_agentopt.runner import internals


class Output:
    """Holds what one trial has printed and logged, by the name of its report's section."""

    def __init__(self) -> None:
        self.sections: defaultdict[str, list[str]] = defaultdict(list)

    def claim_context(self) -> None:
        _current.set(self)

    def add_to(self, item: pytest.Item) -> None:
        for name, pieces in list(self.sections.items()):
            item.add_report_section("call", name, "".join(pieces))


_current: ContextVar[Output | None] = ContextVar("agentopt_output", default=None)


class _LogRouter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if output := _current.get():
            output.sections["log"].append(self.format(record) + "\n")


@contextmanager
def routing_output(config: pytest.Config) -> Iterator[None]:
    """Send each write and log record to the trial in whose context it is made."""
    with ExitStack() as stack:
        for name, stream in internals.captured_streams(config):
            if "write" not in getattr(stream, "__dict__", ("write",)):
                stream.write = _routed(name, stream.write)
                stack.callback(delattr, stream, "write")
        stack.enter_context(
            internals.diverting_logs(config, _LogRouter(), lambda: _current.get() is not None)
        )
        yield


def _routed(name: str, write: Callable[[str], Any]) -> Callable[[str], Any]:
    def route(text: str) -> Any:
        output = _current.get()
        if output is None or not isinstance(text, str):
            return write(text)
        output.sections[name].append(text)
        return len(text)

    return route
