"""Every use of private API: pytest's, pytest-asyncio's, pytest-timeout's, xdist's, Python's."""

import asyncio
import copy
import dataclasses
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import pytest
from _pytest.logging import catching_logs
from _pytest.runner import call_and_report
from _pytest.skipping import evaluate_skip_marks


def clone(item: pytest.Function, id: str, params: Mapping[str, object]) -> pytest.Function:
    """The item with another id and other parameters.

    The public way, calling the collection hook again, rebuilds every case of the function.
    """
    callspec = dataclasses.replace(
        item.callspec, params={**item.callspec.params, **params}, _idlist=[id]
    )
    twin = type(item).from_parent(
        item.parent,
        name=f"{item.originalname}[{id}]",
        callspec=callspec,
        fixtureinfo=item._fixtureinfo,
        keywords={mark.name: mark for mark in item.own_markers},
        originalname=item.originalname,
    )
    twin.own_markers = list(item.own_markers)
    twin.fixturenames = item.fixturenames  # A plugin may have replaced the list.
    return twin


def is_marked_skip(item: pytest.Item) -> bool:
    return evaluate_skip_marks(item) is not None


def run_phase(
    item: pytest.Item, when: Literal["setup", "call", "teardown"], **kwargs: Any
) -> pytest.TestReport:
    """Runs one phase without logging it, which the public protocol cannot do."""
    return call_and_report(item, when, log=False, **kwargs)


def forget_fixtures(item: pytest.Function) -> None:
    """Wide fixtures keep their dependants' items alive, so a finished one must hold little."""
    item._request = False  # type: ignore[assignment]
    item.funcargs = None  # type: ignore[assignment]


def fixtures_asked_for_by_users(item: pytest.Function) -> set[str]:
    """By the function and by the project's own fixtures, as opposed to installed plugins'."""
    installed = item.config.pluginmanager.list_plugin_distinfo()
    packages = {getattr(plugin, "__name__", "").partition(".")[0] for plugin, _ in installed}
    return {*item._fixtureinfo.argnames}.union(
        name
        for *_, definition in item._fixtureinfo.name2fixturedefs.values()
        if definition.func.__module__.partition(".")[0] not in packages
        for name in definition.argnames
    )


def wide_params(item: pytest.Function) -> tuple[int, ...]:
    """Which value the item takes of each parametrized fixture that outlives a test."""
    callspec = item.callspec
    return tuple(
        callspec.indices[name]
        for name, scope in callspec._arg2scope.items()
        if scope.value != "function"
    )


class _OwnDefinitions(dict[str, Sequence[Any]]):
    """A fixture's value lives on its definition, so overlapping trials each need their own."""

    def __init__(self, item: pytest.Function, on_request: Callable[[str], None]) -> None:
        self._item = item
        self._on_request = on_request
        # Outside a class, a class-scoped fixture lasts for one test.
        self._own_scopes = ("function",) if item.cls else ("function", "class")

    def get(self, name: str, default: Any = None) -> Any:
        self._on_request(name)
        if name not in self:
            shared = self._item._fixtureinfo.name2fixturedefs.get(name)
            shared = shared or self._item.session._fixturemanager.getfixturedefs(name, self._item)
            if shared is None:
                return default
            self[name] = [self._own(definition) for definition in shared]
        return self[name]

    def _own(self, definition: Any) -> Any:
        if definition.scope in self._own_scopes:
            definition = copy.copy(definition)
            definition.cached_result = None
            definition._finalizers = []
        return definition


def isolate_fixtures(item: pytest.Function, on_request: Callable[[str], None]) -> None:
    item._request._arg2fixturedefs = _OwnDefinitions(item, on_request)  # type: ignore[misc]


def lift_off_stack(item: pytest.Item) -> Callable[[], None]:
    """pytest allows one set-up item at a time. Hides this one, until the result is called."""
    stack = item.session._setupstate.stack
    entry = stack.pop(item)
    return lambda: stack.__setitem__(item, entry)


@contextmanager
def keeping_fixtures_for(session: pytest.Session, first: pytest.Item) -> Iterator[None]:
    """xdist ends a worker's last unit test with a full teardown, though evals are to come."""
    state = session._setupstate
    teardown = state.teardown_exact

    def keep(nextitem: pytest.Item | None) -> None:
        stopping = session.shouldfail or session.shouldstop
        teardown(nextitem or (None if stopping else first))

    state.teardown_exact = keep  # type: ignore[method-assign]
    try:
        yield
    finally:
        del state.teardown_exact


def shared_asyncio_loop(item: pytest.Function) -> asyncio.AbstractEventLoop | None:
    """The loop of a set-up pytest-asyncio test, if other tests use it too."""
    scope = getattr(item, "_loop_scope", "function")
    if scope == "function" or (scope == "class" and not item.cls):
        return None
    runner: asyncio.Runner = item._request.getfixturevalue(f"_{scope}_scoped_runner")
    return runner.get_loop()


def call_arguments(item: pytest.Function) -> dict[str, object]:
    return {name: item.funcargs[name] for name in item._fixtureinfo.argnames}


def timeout_of(item: pytest.Item) -> float | None:
    """What pytest-timeout would allow the item, from its marker, option, variable or ini."""
    plugin = sys.modules.get("pytest_timeout")
    if plugin is None or not item.config.pluginmanager.is_registered(plugin):
        return None
    return plugin._get_item_settings(item).timeout or None


@contextmanager
def diverting_logs(
    config: pytest.Config, handler: logging.Handler, is_diverted: Callable[[], bool]
) -> Iterator[None]:
    """Formats for `handler` as pytest would, and keeps its records from pytest's own handlers."""
    plugin = config.pluginmanager.get_plugin("logging-plugin")
    with ExitStack() as stack:
        if plugin:
            handler.setFormatter(plugin.formatter)
            stack.enter_context(catching_logs(handler, plugin.log_level))
            stack.enter_context(_loggers_held_still())
            for own in (plugin.caplog_handler, plugin.report_handler):
                own.addFilter(not_diverted := lambda record: not is_diverted())
                stack.callback(own.removeFilter, not_diverted)
        yield


@contextmanager
def _loggers_held_still() -> Iterator[None]:
    """pytest walks all loggers at each phase, and fails if a trial's thread adds one just then."""
    enter = catching_logs.__enter__

    def locked(self: Any) -> Any:
        with logging._lock:  # type: ignore[attr-defined]
            return enter(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catching_logs, "__enter__", locked)
        yield


def captured_streams(config: pytest.Config) -> list[tuple[str, Any]]:
    """Every object that `sys.stdout` and `sys.stderr` can be, as capture goes on and off."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    if manager is None or not manager.is_globally_capturing():
        return []
    streams = [("stdout", sys.stdout), ("stderr", sys.stderr)]
    manager.resume_global_capture()
    streams += [("stdout", sys.stdout), ("stderr", sys.stderr)]
    manager.suspend_global_capture()
    return streams


def schedule_only(session: pytest.Session, tests: list[pytest.Item]) -> None:
    """Keeps the rest of `session.items`, which must follow `tests`, from xdist's scheduler."""
    hooks = session.config.hook.pytest_collection_finish.get_hookimpls()
    interactor = xdist_interactor(session)
    hook: Any = next(each for each in hooks if each.plugin is interactor)
    announce = hook.function

    def announce_tests(*args: Any) -> None:
        with listing(session, tests):
            announce(*args)

    hook.function = announce_tests


@contextmanager
def listing(session: pytest.Session, items: list[pytest.Item]) -> Iterator[None]:
    before, session.items = session.items, items
    try:
        yield
    finally:
        session.items = before


@contextmanager
def reporting_to_xdist(interactor: Any, item: pytest.Item) -> Iterator[None]:
    """xdist asserts that each report belongs to the collected item that it believes is running."""
    items = item.session.items
    interactor.item_index = len(items)
    items.append(item)
    try:
        yield
    finally:
        items.pop()


def xdist_interactor(session: pytest.Session) -> Any:
    plugins = session.config.pluginmanager.get_plugins()
    return next(each for each in plugins if type(each).__name__ == "WorkerInteractor")


def send_one_at_a_time(gateway: Any) -> None:
    """execnet lets two threads interleave their messages on a socket."""
    lock, send = threading.RLock(), gateway._send

    def in_turn(*args: Any, **kwargs: Any) -> None:
        with lock:
            send(*args, **kwargs)

    gateway._send = in_turn


def before_threads_are_joined(callback: Callable[[], None]) -> None:
    """`atexit` is too late: its callbacks run after the joins."""
    threading._register_atexit(callback)  # type: ignore[attr-defined]


def stop_rewriting_our_asserts(config: pytest.Config) -> None:
    """pytest recompiles every module of a plugin, in each run where it cannot cache the result."""
    marked: set[str] = getattr(config.pluginmanager.rewrite_hook, "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == "pytest_agentopt"}


def patchers() -> Iterator[tuple[type, str, str]]:
    """The methods through which loaded libraries patch the process, and each one's usual name."""
    for module, kind, method, name in (
        ("unittest.mock", "_patch", "__enter__", "mock.patch"),
        ("unittest.mock", "_patch_dict", "__enter__", "mock.patch"),
        ("contextlib", "_RedirectStream", "__enter__", "redirect_stdout or redirect_stderr"),
        ("freezegun.api", "_freeze_time", "start", "freezegun"),
        ("time_machine", "travel", "start", "time-machine"),
    ):
        if hasattr(owner := getattr(sys.modules.get(module), kind, object), method):
            yield owner, method, name
