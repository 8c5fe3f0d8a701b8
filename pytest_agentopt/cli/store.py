"""Implements `agentopt store size` and `agentopt store prune`."""

import argparse
import math
from functools import partial
from pathlib import Path
from typing import Any

from pytest_agentopt.store.database import FILE_NAME
from pytest_agentopt.store.upkeep import Size, prune, size_of

_DEFAULT_DIRECTORY = ".agentopt"
_MEGABYTE = 10**6


def add_parsers(commands: Any) -> None:
    store = commands.add_parser("store", help="look after the stored replies and trials")
    actions = store.add_subparsers(dest="action", required=True)
    sizing = actions.add_parser("size", help="show what the store holds")
    pruning = actions.add_parser("prune", help="remove replies, which will be paid for again")
    for each in (sizing, pruning):
        add_directory(each)
        each.set_defaults(run=partial(_run, each))
    pruning.add_argument(
        "--days", type=_amount, metavar="N", help="remove what has not been used for N days"
    )
    pruning.add_argument(
        "--max-mb", type=_amount, metavar="N", help="remove the least recently used, down to N MB"
    )
    pruning.add_argument("--all", action="store_true", help="remove everything")


def add_directory(parser: argparse.ArgumentParser) -> None:
    """Add `--dir`, whose default is the nearest store in or above the working directory."""
    candidates = (each / _DEFAULT_DIRECTORY for each in (Path(), *Path.cwd().parents))
    parser.add_argument(
        "--dir",
        "--agentopt-dir",
        type=Path,
        default=next((each for each in candidates if each.is_dir()), Path(_DEFAULT_DIRECTORY)),
        help=f"the store's directory (default: the nearest {_DEFAULT_DIRECTORY})",
    )


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    directory, pruning = options.dir, options.action == "prune"
    if pruning and options.days is None and options.max_mb is None and not options.all:
        parser.error("say what to prune: --days N, --max-mb N or --all")
    if not (directory / FILE_NAME).exists():
        print(f"There is no store in {directory}. If yours is elsewhere, give --dir.")
        return
    before = size_of(directory)
    if pruning:
        max_bytes = None if options.max_mb is None else int(options.max_mb * _MEGABYTE)
        prune(directory, days=0 if options.all else options.days, max_bytes=max_bytes)
        print(f"{directory}: was {_describe(before)}; now {_describe(size_of(directory))}")
    else:
        print(f"{directory}: {_describe(before)}")


def _amount(text: str) -> float:
    """Parse a finite number that is 0 or more."""
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"needs a number, 0 or more, not {text!r}")


def _describe(size: Size) -> str:
    megabytes = size.bytes / _MEGABYTE
    return f"{size.responses:,} replies, {size.trials:,} trials, {megabytes:,.2f} MB"
