"""The `agentopt` command. Each module here adds its subcommands, and names what runs them."""

import argparse
import os
import sys
from collections.abc import Sequence

from pytest_agentopt.runtime.errors import AgentoptError, missing_package


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = _parser().parse_args(arguments)
        options.run(options)
    except AgentoptError as error:
        print(f"agentopt: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(f"agentopt: {missing_package('this command', error)}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # As when the output goes to `head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _parser() -> argparse.ArgumentParser:
    from pytest_agentopt.cli import export, history, import_traces, store

    parser = argparse.ArgumentParser(prog="agentopt")
    commands = parser.add_subparsers(dest="command", required=True)
    for module in (history, store, import_traces, export):
        module.add_parsers(commands)
    return parser
