"""Finds which evals and datapoints are left after `-k`, `-m`, `--lf` and the like."""

import pytest

from pytest_agentopt.commands.spec import EvalSpec
from pytest_agentopt.runner.collect.evals import PART_OF, Eval
from pytest_agentopt.runner.settings import settings_of
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name


class Selection:
    """Reorders the session to the unit tests, and then every item of the selected evals.

    Selecting a verdict alone selects all its datapoints, and any datapoint brings its verdict.
    """

    def __init__(self, session: pytest.Session) -> None:
        self.unit_tests = [item for item in session.items if PART_OF not in item.stash]
        self._config = session.config
        self._datapoints: dict[Eval, list[str]] = {}
        for item in session.items:
            if PART_OF in item.stash:
                self._take(item)
        for found, datapoints in self._datapoints.items():
            datapoints[:] = dict.fromkeys(datapoints or found.anchors)
        self.evals = {found.nodeid: found for found in self._datapoints}
        self._eval_items = [
            item
            for found, datapoints in self._datapoints.items()
            for item in (*(found.anchors[id] for id in datapoints), found.verdict)
        ]
        session.items[:] = [*self.unit_tests, *self._eval_items]
        self._count_as_selected()

    def specs(self) -> list[EvalSpec]:
        roles = {role: None for found in self._datapoints for role in found.space.roles}
        for role in settings_of(self._config).pins:
            if roles and role not in roles:
                raise AgentoptError(f"--agentopt-combo: {unknown_name('role', role, roles)}")
        return [found.spec(datapoints) for found, datapoints in self._datapoints.items()]

    def _take(self, item: pytest.Item) -> None:
        found, datapoint = item.stash[PART_OF]
        datapoints = self._datapoints.setdefault(found, [])
        if datapoint is not None:
            datapoints.append(datapoint)
        # Keeps markers that other plugins added, also to an item of a second collection.
        own = found.verdict if datapoint is None else found.anchors[datapoint]
        own.own_markers = item.own_markers

    def _count_as_selected(self) -> None:
        """Take the items that were brought back out of pytest's count of deselected ones."""
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and "deselected" in terminal.stats:
            running = {item.nodeid for item in self._eval_items}
            left_out = [item for item in terminal.stats["deselected"] if item.nodeid not in running]
            terminal.stats["deselected"] = left_out
