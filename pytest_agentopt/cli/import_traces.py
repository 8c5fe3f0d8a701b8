"""Implements `agentopt import`, which turns production's traces into a dataset."""

import argparse
from pathlib import Path
from typing import Any


def add_parsers(commands: Any) -> None:
    parser = commands.add_parser("import", help="turn production's traces into a dataset")
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="an OpenTelemetry or Langfuse export, or JSON Lines of chat requests and replies",
    )
    parser.add_argument(
        "--to", required=True, type=Path, metavar="DATASET.jsonl", help="the file to write"
    )
    parser.add_argument("--sample", type=_size, metavar="N", help="keep N datapoints, at random")
    parser.add_argument("--seed", type=int, default=0, help="picks the sample (default: 0)")
    parser.add_argument("--force", action="store_true", help="replace the dataset if it exists")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    from pytest_agentopt.traces.importing import import_traces

    print(import_traces(options.files, options.to, options.sample, options.seed, options.force))


def _size(text: str) -> int:
    """Parse the argument of `--sample`."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number, 1 or more, not {text!r}")
    return int(text)
