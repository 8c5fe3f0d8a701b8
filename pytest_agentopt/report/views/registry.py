"""Writes the report files that a run asked for."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from pytest_agentopt.report.model import RunReport
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically

# Each has `render(run) -> str`, and is imported only if its format is asked for.
_VIEWS = {"csv": "csv_table", "json": "json_report", "markdown": "markdown", "html": "page"}


def write_reports(run: RunReport, paths: Mapping[str, Path]) -> None:
    """A path that cannot be written is reported after the others are, as the run was paid for."""
    failures = []
    for kind, path in paths.items():
        view = import_module(f"{__package__}.{_VIEWS[kind]}")
        try:
            write_atomically(path, view.render(run))
        except AgentoptError as error:
            failures.append(str(error))
    if failures:
        raise AgentoptError("; ".join(failures))
