"""Defines the items that stand for a whole eval: its skip in a plain run, and its verdict."""

import os
from typing import Any, Self

import pytest

VERDICT_ID = "verdict"
HOW_TO_RUN = "evals call models, so they run only with --agentopt-selector=auto or --agentopt-gate"
LINES_KEY = "agentopt_lines"
GROUPS = pytest.StashKey[dict[str, str]]()  # It maps each collected eval's name to its group.
_LINES = pytest.StashKey[list[str]]()


def lines_to_show(config: pytest.Config) -> list[str]:
    """Return the lines to print about named trials. xdist sends a worker's to the controller."""
    lines = config.stash.setdefault(_LINES, [])
    getattr(config, "workeroutput", {})[LINES_KEY] = lines
    return lines


class EvalItem(pytest.Item):
    """This item sits where the eval's function does, with its markers but none of its fixtures."""

    failure = ""
    _place: tuple[os.PathLike[str] | str, int | None, str]

    @classmethod
    def for_function(cls, case: pytest.Function, name: str) -> Self:
        assert case.parent is not None
        item = cls.from_parent(case.parent, name=name, nodeid=f"{case.parent.nodeid}::{name}")
        of_one_case = case.callspec.marks if hasattr(case, "callspec") else []
        for mark in case.own_markers:
            if mark.name != "parametrize" and not any(mark is each for each in of_one_case):
                item.own_markers.append(mark)
                item.keywords[mark.name] = mark
        path, line, domain = case.reportinfo()
        item._place = (path, line, domain.removesuffix(case.name) + name)
        # Plugins and skipif's string conditions take every collected item for a function.
        known = {
            name: getattr(case, name) for name in ("function", "originalname", "cls", "module")
        }
        vars(item).update(known, obj=case.function, fixturenames=[], funcargs={})
        return item

    @classmethod
    def skip_for(cls, case: pytest.Function, name: str) -> Self:
        item = cls.for_function(case, name)
        item.add_marker(pytest.mark.skip(reason=HOW_TO_RUN))
        return item

    def runtest(self) -> None:
        if self.failure:
            pytest.fail(self.failure, pytrace=False)

    def reportinfo(self) -> tuple[os.PathLike[str] | str, int | None, str]:
        return self._place

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return self.failure or super().repr_failure(excinfo, style)
