"""Lets the process end although a thread of an abandoned trial is still waiting on something."""

import os
import sys
import threading

import pytest

from pytest_agentopt.core import real_time
from pytest_agentopt.runner import internals

_GRACE_S = 1.0


def exit_despite_threads(session: pytest.Session) -> None:
    """Force the exit if threads hold it up.

    Python joins an agent's pool threads at exit, and they may wait on a provider for ever.
    """
    config = session.config
    is_the_program = list(config.invocation_params.args) == sys.argv[1:]
    if not (is_the_program or hasattr(config, "workerinput")):
        return  # A program that calls pytest.main has threads and an exit status of its own.
    exiting = threading.Event()

    def watch() -> None:
        exiting.wait()
        real_time.sleep(_GRACE_S)
        others = (each for each in threading.enumerate() if each is not threading.main_thread())
        if any(not each.daemon for each in others):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(int(session.exitstatus))

    threading.Thread(target=watch, name="agentopt-exit", daemon=True).start()
    internals.before_threads_are_joined(exiting.set)
