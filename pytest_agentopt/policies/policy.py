"""Keeps a released import path working. See `runtime.policy.policy`."""

from pytest_agentopt.runtime.policy.policy import *  # noqa: F403
