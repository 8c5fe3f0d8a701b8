"""Keeps a released import path working. See `metering.recorder`."""

from pytest_agentopt.metering.recorder import *  # noqa: F403
