"""Implements `agentopt label`, which takes a person's verdicts on a search's outputs."""

import argparse
from pathlib import Path
from typing import Any

from pytest_agentopt.cli.store import add_directory


def add_parsers(commands: Any) -> None:
    parser = commands.add_parser("label", help="check a grader by labelling some outputs yourself")
    parser.add_argument("--eval", metavar="NAME", help="needed if several evals were searched")
    parser.add_argument("--count", type=int, default=40, metavar="N", help="outputs (default: 40)")
    parser.add_argument("--seed", type=int, default=0, help="picks the outputs (default: 0)")
    sheets = parser.add_mutually_exclusive_group()
    sheets.add_argument("--to", type=Path, metavar="SHEET", help="write them to a CSV file instead")
    sheets.add_argument("--from", dest="sheet", type=Path, metavar="SHEET", help="read it back")
    add_directory(parser)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    from pytest_agentopt.commands.labelling import run

    print(run(options.dir, options.eval, options.count, options.seed, options.to, options.sheet))
