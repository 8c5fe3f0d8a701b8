"""Keeps a released import path working. See `wire.formats.base`."""

from pytest_agentopt.wire.formats.base import *  # noqa: F403
from pytest_agentopt.wire.formats.fields import *  # noqa: F403
