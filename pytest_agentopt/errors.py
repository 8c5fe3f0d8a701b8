"""Keeps a released import path working. See `runtime.errors`."""

from pytest_agentopt.runtime.errors import *  # noqa: F403
