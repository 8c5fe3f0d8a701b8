"""`python -m pytest_agentopt` is the `agentopt` command."""

import sys

from pytest_agentopt.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
