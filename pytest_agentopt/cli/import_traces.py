"""Implements `agentopt import`, which turns production's traces into a dataset."""

import argparse
from datetime import UTC, datetime
from pathlib import Path
from typing import Any


def add_parsers(commands: Any) -> None:
    parser = commands.add_parser("import", help="turn production's traces into a dataset")
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="a task log, an OpenTelemetry or Langfuse export, or JSON Lines of chat requests",
    )
    parser.add_argument(
        "--to", required=True, type=Path, metavar="DATASET.jsonl", help="the file to write"
    )
    parser.add_argument(
        "--name",
        action="append",
        default=[],
        help="keep the traces of this name, in which * stands for any text (may be repeated)",
    )
    parser.add_argument(
        "--since", type=timestamp, metavar="TIME", help="keep traces from this time on"
    )
    parser.add_argument(
        "--until", type=timestamp, metavar="TIME", help="keep traces before this time"
    )
    parser.add_argument("--failed", action="store_true", help="keep a log's tasks that failed")
    parser.add_argument("--sample", type=_size, metavar="N", help="keep N datapoints, at random")
    parser.add_argument("--seed", type=int, default=0, help="picks the sample (default: 0)")
    parser.add_argument("--force", action="store_true", help="replace the dataset if it exists")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    from pytest_agentopt.traces.importing import import_traces
    from pytest_agentopt.traces.trace_filter import TraceFilter

    wanted = TraceFilter(options.name, options.since, options.until, options.failed)
    print(
        import_traces(
            options.files, options.to, wanted, options.sample, options.seed, options.force
        )
    )


def timestamp(text: str) -> float:
    """Parse a time in ISO 8601, which is in UTC unless it gives an offset."""
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"needs a time such as 2026-03-31 or 2026-03-31T09:00+02:00, not {text!r}"
        ) from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _size(text: str) -> int:
    """Parse the argument of `--sample`."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number, 1 or more, not {text!r}")
    return int(text)
