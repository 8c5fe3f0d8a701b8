"""Runs the `agentopt` command.

Each other module here has an `add_parsers`, which adds its subcommands and sets `run` to the
function that carries each one out. That function may return an exit status.
"""

import argparse
import os
import sys
from collections.abc import Sequence

from pytest_agentopt.runtime.errors import AgentoptError, missing_package


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    try:
        options = _parser().parse_args(arguments)
        return options.run(options) or 0
    except AgentoptError as error:
        print(f"agentopt: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(f"agentopt: {missing_package('this command', error)}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader has gone, as `head` does, so discard the rest.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _parser() -> argparse.ArgumentParser:
    """Build the parser. Its imports are here so that `main` can explain a missing package."""
    from pytest_agentopt.cli import export, history, import_traces, label, production, store

    parser = argparse.ArgumentParser(prog="agentopt")
    commands = parser.add_subparsers(dest="command", required=True)
    for module in (history, store, import_traces, label, export, production):
        module.add_parsers(commands)
    return parser
