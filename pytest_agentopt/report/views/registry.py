"""Lists the kinds of report file, and writes them.

Every pytest run imports this module, so it imports no view until one is asked for.
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pytest_agentopt.runtime.errors import AgentoptError

if TYPE_CHECKING:
    from pytest_agentopt.report.model import RunReport


class View(NamedTuple):
    """One kind of report file."""

    module: str  # The name of a module in this package that has `render(run) -> str`.
    what: str  # The option's help says that it writes this.


# Each name is also an option, `--agentopt-NAME=PATH`, and an ini setting.
VIEWS = {
    "json": View("json_report", "the results as JSON"),
    "csv": View("csv_table", "the trial table as CSV"),
    "html": View("page", "the report as one offline page"),
    "markdown": View("markdown", "a summary for a pull request comment"),
    "transcripts": View("transcripts", "each trial's messages and replies as JSON Lines"),
}


def write_reports(run: RunReport, paths: Mapping[str, Path]) -> None:
    """Write each kind of report to its path.

    The run has been paid for, so a path that cannot be written raises an error only after the
    others have been written.
    """
    from pytest_agentopt.runtime.files import write_atomically

    failures = []
    for kind, path in paths.items():
        view = import_module(f"{__package__}.{VIEWS[kind].module}")
        try:
            write_atomically(path, view.render(run))
        except AgentoptError as error:
            failures.append(str(error))
    if failures:
        raise AgentoptError("; ".join(failures))
