"""Turns each marked function into pytest items.

In a plain run an eval is one skipped item, and none of the heavy modules is loaded.
"""

from __future__ import annotations

import os
from collections.abc import Generator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_agentopt.runner.collect.items import (
    GROUPS,
    HOW_TO_RUN,
    LINES_KEY,
    EvalItem,
    lines_to_show,
)
from pytest_agentopt.runtime.errors import AgentoptError

if TYPE_CHECKING:
    from pytest_agentopt.runner.collect.evals import Eval

MARKER = "agentopt"


class Collection:
    """This plugin replaces the items that pytest makes for a marked function with an eval's own."""

    def __init__(self, config: pytest.Config, mode: str | None) -> None:
        self._config = config
        self._mode = mode
        self._evals: dict[str, Eval] = {}

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        marker = metafunc.definition.get_closest_marker(MARKER)
        if marker is None:
            return
        # Each gets a placeholder, which the items that are copied from these cases fill in.
        if "combo" in metafunc.fixturenames:
            metafunc.parametrize("combo", [None], ids=[pytest.HIDDEN_PARAM], indirect=True)
        else:  # Even with no parameter, an item needs the record of its parameters.
            metafunc.parametrize([], [()], ids=[pytest.HIDDEN_PARAM])
        if "datapoint" in metafunc.fixturenames and marker.kwargs.get("dataset") is not None:
            metafunc.parametrize("datapoint", [None], ids=[pytest.HIDDEN_PARAM], indirect=True)

    # This is outermost, so that it sees the items after pytest-asyncio has replaced them.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        cases = yield
        if not (isinstance(cases, list) and cases and isinstance(cases[0], pytest.Function)):
            return cases
        marker = cases[0].get_closest_marker(MARKER)
        if marker is None:
            return cases
        try:
            return self._items_for(cases, marker)
        except AgentoptError as error:
            path, line, _ = cases[0].location
            where = f"{path}:{(line or 0) + 1}: {cases[0].originalname}"
            raise pytest.Collector.CollectError(f"{where}: {error}") from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        lines_to_show(self._config).extend(getattr(node, "workeroutput", {}).pop(LINES_KEY, ()))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if lines := lines_to_show(self._config):
            terminalreporter.section("agentopt")
            terminalreporter.write_line("\n".join(lines))
        skips = terminalreporter.stats.get("skipped", ())
        evals = sum(HOW_TO_RUN in str(report.longrepr) for report in skips)
        if evals and "s" not in terminalreporter.reportchars:
            terminalreporter.write_line(f"{evals} skipped: {HOW_TO_RUN}")

    def _items_for(self, cases: list[pytest.Function], marker: pytest.Mark) -> list[pytest.Item]:
        """Return the eval's items for this command, and one for each trial that an id names."""
        first = cases[0]
        assert first.parent is not None
        nodeid = f"{first.parent.nodeid}::{first.originalname}"
        local_id = (first.path, nodeid.partition("::")[2])
        typed, failed = self._typed_ids.get(local_id, []), self._failed_ids.get(local_id, [])
        if not (self._mode or typed or failed):
            return [EvalItem.skip_for(first, first.originalname)]

        from pytest_agentopt.runner.collect.evals import Eval
        from pytest_agentopt.runner.execute.rerun import named_items

        found = Eval(nodeid, cases, marker)
        for other in self._evals.values():
            if other.marker.name == found.marker.name and other.nodeid != nodeid:
                raise AgentoptError(
                    f"{other.nodeid} is also named {found.marker.name!r}, and they would share one"
                    " lockfile entry. Give one of them another name=..."
                )
        self._config.stash.setdefault(GROUPS, {})[found.marker.name] = found.marker.group
        # pytest collects a file again for each argument that names it.
        found.adopt(self._evals.setdefault(nodeid, found))
        own = [*found.anchors.values(), found.verdict] if self._mode else []
        named = named_items(found, typed, failed, skip_others=not self._mode)
        return [*own, *named] or [EvalItem.skip_for(first, first.originalname)]

    @cached_property
    def _typed_ids(self) -> dict[tuple[Path, str], list[str]]:
        return _by_function(self._config.invocation_params.dir, self._config.args)

    @cached_property
    def _failed_ids(self) -> dict[tuple[Path, str], list[str]]:
        if not self._config.getoption("lf", False):
            return {}
        failed = self._config.cache.get("cache/lastfailed", {})
        return _by_function(self._config.rootpath, list(failed))


def _by_function(base: Path, nodeids: list[str]) -> dict[tuple[Path, str], list[str]]:
    """Return the text between the brackets of each id, grouped by its file and function."""
    found: dict[tuple[Path, str], list[str]] = {}
    for nodeid in nodeids:
        function, bracket, rest = nodeid.partition("[")
        file, _, name = function.partition("::")
        if bracket and name:
            path = Path(os.path.normpath(base / file))
            found.setdefault((path, name), []).append(rest.removesuffix("]"))
    return found
