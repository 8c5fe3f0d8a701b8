"""Keeps a released import path working. See `core.trial`."""

from pytest_agentopt.core.trial import *  # noqa: F403
