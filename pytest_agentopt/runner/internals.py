"""Holds every use of the private API of pytest, its plugins and Python, as any of it may move."""

import asyncio
import copy
import dataclasses
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, Literal

import pytest
from _pytest.logging import catching_logs
from _pytest.runner import call_and_report
from _pytest.skipping import evaluate_skip_marks


def clone(item: pytest.Function, id: str, params: Mapping[str, object]) -> pytest.Function:
    """Return a copy of the item with another id and other parameters.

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
    # pytest would read the function's source file to find this for each copy.
    path, line, domain = item.location
    twin.location = path, line, domain.removesuffix(item.name) + twin.name
    return twin


def is_marked_skip(item: pytest.Item) -> bool:
    return evaluate_skip_marks(item) is not None


def run_phase(
    item: pytest.Item, when: Literal["setup", "call", "teardown"], **kwargs: Any
) -> pytest.TestReport:
    """Run one phase without logging it, which the public protocol cannot do."""
    return call_and_report(item, when, log=False, **kwargs)


@contextmanager
def remembering_hooks(session: pytest.Session) -> Iterator[None]:
    """Look up each file's hooks once. pytest does it several times for every phase."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(session), "gethookproxy", cache(session.gethookproxy))
        yield


def forget_fixtures(item: pytest.Function) -> None:
    """Drop a finished item's fixture values, since wide fixtures keep the item itself alive."""
    item._request = False  # type: ignore[assignment]
    item.funcargs = None  # type: ignore[assignment]


def fixtures_asked_for_by_users(item: pytest.Function) -> set[str]:
    """Return the fixtures that the function and the project's own fixtures ask for, not plugins."""
    installed = item.config.pluginmanager.list_plugin_distinfo()
    packages = {getattr(plugin, "__name__", "").partition(".")[0] for plugin, _ in installed}
    return {*item._fixtureinfo.argnames}.union(
        name
        for *_, definition in item._fixtureinfo.name2fixturedefs.values()
        if definition.func.__module__.partition(".")[0] not in packages
        for name in definition.argnames
    )


def wide_params(item: pytest.Function) -> tuple[int, ...]:
    """Return which value the item takes of each parametrized fixture that outlives a test."""
    callspec = item.callspec
    return tuple(
        callspec.indices[name]
        for name, scope in callspec._arg2scope.items()
        if scope.value != "function"
    )


class _OwnDefinitions(dict[str, Sequence[Any]]):
    """Copies fixture definitions for one trial, since pytest keeps a value on its definition."""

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
    """Give the item its own function-scoped fixtures, and tell `on_request` of each one."""
    item._request._arg2fixturedefs = _OwnDefinitions(item, on_request)  # type: ignore[misc]


def lift_off_stack(item: pytest.Item) -> Callable[[], None]:
    """Hide a set-up item from pytest, which allows only one, and return what puts it back."""
    stack = item.session._setupstate.stack
    entry = stack.pop(item)
    return lambda: stack.__setitem__(item, entry)


@contextmanager
def keeping_fixtures_for(session: pytest.Session, first: pytest.Item) -> Iterator[None]:
    """Keep the wide fixtures of `first`, which the last unit test would tear down."""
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
    """Return the loop of a set-up pytest-asyncio test, if other tests use it too."""
    scope = getattr(item, "_loop_scope", "function")
    if scope == "function" or (scope == "class" and not item.cls):
        return None
    runner: asyncio.Runner = item._request.getfixturevalue(f"_{scope}_scoped_runner")
    return runner.get_loop()


def call_arguments(item: pytest.Function) -> dict[str, object]:
    return {name: item.funcargs[name] for name in item._fixtureinfo.argnames}


def timeout_of(item: pytest.Item) -> float | None:
    """Return what pytest-timeout would allow the item, by its marker, option, variable or ini."""
    plugin = sys.modules.get("pytest_timeout")
    if plugin is None or not item.config.pluginmanager.is_registered(plugin):
        return None
    return plugin._get_item_settings(item).timeout or None


@contextmanager
def diverting_logs(
    config: pytest.Config, handler: logging.Handler, is_diverted: Callable[[], bool]
) -> Iterator[None]:
    """Send log records to `handler` in pytest's format, and keep the diverted ones from pytest."""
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
    """Lock the loggers while pytest walks them, as a trial's thread may add one just then."""
    enter = catching_logs.__enter__

    def locked(self: Any) -> Any:
        with logging._lock:  # type: ignore[attr-defined]
            return enter(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catching_logs, "__enter__", locked)
        yield


def captured_streams(config: pytest.Config) -> list[tuple[str, Any]]:
    """Return every object that `sys.stdout` and `sys.stderr` can be, as capture goes on and off."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    if manager is None or not manager.is_globally_capturing():
        return []
    streams = [("stdout", sys.stdout), ("stderr", sys.stderr)]
    manager.resume_global_capture()
    streams += [("stdout", sys.stdout), ("stderr", sys.stderr)]
    manager.suspend_global_capture()
    return streams


def schedule_only(session: pytest.Session, tests: list[pytest.Item]) -> None:
    """Keep the rest of `session.items`, which must follow `tests`, from xdist's scheduler."""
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
    """Make `items` the session's list of items for a while."""
    before, session.items = session.items, items
    try:
        yield
    finally:
        session.items = before


@contextmanager
def reporting_to_xdist(interactor: Any, item: pytest.Item) -> Iterator[None]:
    """Tell xdist that `item` is running, since it asserts that of every report that it is given."""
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
    """Lock the gateway's sends, since execnet lets two threads interleave theirs on a socket."""
    lock, send = threading.RLock(), gateway._send

    def in_turn(*args: Any, **kwargs: Any) -> None:
        with lock:
            send(*args, **kwargs)

    gateway._send = in_turn


def before_threads_are_joined(callback: Callable[[], None]) -> None:
    """Register a callback for the start of Python's exit. Those of `atexit` run after the joins."""
    threading._register_atexit(callback)  # type: ignore[attr-defined]


def stop_rewriting_our_asserts(config: pytest.Config) -> None:
    """Spare our modules pytest's rewriting, which recompiles them wherever it cannot cache."""
    marked: set[str] = getattr(config.pluginmanager.rewrite_hook, "_must_rewrite", set())
    marked -= {name for name in marked if name.partition(".")[0] == "pytest_agentopt"}


def patchers() -> Iterator[tuple[type, str, str]]:
    """Yield each method by which a loaded library patches the process, with its usual name."""
    for module, kind, method, name in (
        ("unittest.mock", "_patch", "__enter__", "mock.patch"),
        ("unittest.mock", "_patch_dict", "__enter__", "mock.patch"),
        ("contextlib", "_RedirectStream", "__enter__", "redirect_stdout or redirect_stderr"),
        ("freezegun.api", "_freeze_time", "start", "freezegun"),
        ("time_machine", "travel", "start", "time-machine"),
    ):
        if hasattr(owner := getattr(sys.modules.get(module), kind, object), method):
            yield owner, method, name
