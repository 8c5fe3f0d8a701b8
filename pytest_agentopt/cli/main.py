"""The `agentopt` command. Each module here adds its subcommands, and names what runs them."""

import argparse
import os
import sys
from collections.abc import Sequence

from pytest_agentopt.cli import history, import_traces, store
from pytest_agentopt.runtime.errors import AgentoptError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="agentopt")
    commands = parser.add_subparsers(dest="command", required=True)
    for module in (history, store, import_traces):
        module.add_parsers(commands)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except AgentoptError as error:
        print(f"agentopt: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # As when the output goes to `head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
