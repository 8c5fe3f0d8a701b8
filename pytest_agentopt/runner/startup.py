"""Registers the plugins for this process, which is a whole run, an xdist controller or a worker."""

from contextlib import ExitStack

import pytest

from pytest_agentopt.runner import internals
from pytest_agentopt.runtime.errors import AgentoptError


def stand_in_for_keys(config: pytest.Config) -> None:
    """Set placeholder keys before the first import, as agents often build a client at import."""
    from pytest_agentopt.wire.credentials import placeholder_keys

    stack = ExitStack()
    stack.enter_context(placeholder_keys())
    config.add_cleanup(stack.close)


def start_run(session: pytest.Session) -> None:
    internals.stop_rewriting_our_asserts(session.config)
    plugins = session.config.pluginmanager
    if hasattr(session.config, "workerinput"):
        from pytest_agentopt.runner.distributed.worker import Worker

        plugins.register(Worker(session), "agentopt-worker")
        return

    from pytest_agentopt.runner.results import ResultWriter
    from pytest_agentopt.runner.session import EvalSession

    try:
        eval_session = EvalSession(session)
        writer = ResultWriter(session.config, eval_session)
        writer.check_destinations()
    except AgentoptError as error:
        raise pytest.UsageError(str(error)) from None
    plugins.register(writer, "agentopt-writer")
    if plugins.has_plugin("dsession"):
        from pytest_agentopt.runner.distributed.controller import Controller

        plugins.register(Controller(session, eval_session), "agentopt-controller")
    else:
        from pytest_agentopt.runner.local import LocalRun

        plugins.register(LocalRun(eval_session), "agentopt-local")
