"""Implements `agentopt export`, which writes the locked models into another tool's file."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

from pytest_agentopt.core.text import plain
from pytest_agentopt.export.formats.registry import FORMATS
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically
from pytest_agentopt.runtime.locked import find_lock


def add_parsers(commands: Any) -> None:
    parser = commands.add_parser("export", help="write the locked models for another tool")
    parser.add_argument("format", choices=FORMATS, metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument(
        "--eval", action="append", default=[], metavar="NAME", help="only this eval (repeatable)"
    )
    parser.add_argument(
        "--to", type=Path, metavar="FILE", help="update our part of this file (default: print it)"
    )
    parser.add_argument(
        "--check", action="store_true", help="write nothing, and exit 1 if FILE is out of date"
    )
    parser.add_argument(
        "--all-fallbacks",
        action="store_true",
        help="also write the fallbacks that may score past the tolerance",
    )
    parser.add_argument(
        "--lock",
        "--agentopt-lock",
        metavar="PATH",
        help="the lockfile or its folder (default: the nearest agentopt.lock.yaml)",
    )
    parser.add_argument(
        "--slot",
        action="append",
        default=[],
        metavar="ROLE=SLOT",
        help="for hermes: where a role goes, such as default, delegation, vision or none",
    )
    parser.set_defaults(run=partial(_run, parser))


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    from pytest_agentopt.export.choice import read_export
    from pytest_agentopt.export.exporting import render, text_in

    if options.check and not options.to:
        parser.error("--check needs the file to check: --to FILE")
    if options.slot and (options.format != "hermes" or not all("=" in x for x in options.slot)):
        parser.error("--slot is for hermes, and takes ROLE=SLOT")
    lock, _ = find_lock(options.lock, "--lock")
    to = options.to and options.to.expanduser()  # A shell leaves the ~ of --to=~/FILE.
    before = text_in(to) if to else ""
    if before and to.samefile(lock):
        raise AgentoptError(f"{to} is the lockfile. Give --to the other tool's file.")
    slots = dict(each.rsplit("=", 1) for each in options.slot)
    export = read_export(
        lock, options.eval, to or Path(), slots, all_fallbacks=options.all_fallbacks
    )
    after = render(options.format, export, before)
    if options.check and after != before:
        state = "is out of date" if before else "is missing or empty"
        raise AgentoptError(f"{to} {state}. Run the same command without --check.")
    if not to:
        print(after, end="")
    elif after != before:
        write_atomically(to, after)
    for note in dict.fromkeys(export.notes):
        print(f"agentopt: {plain(note)}", file=sys.stderr)
    if to:
        print(f"{to} {'is up to date' if after == before else 'was written'}.", file=sys.stderr)
