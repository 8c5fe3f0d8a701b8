"""Carries messages between the controller and one worker, apart from xdist's own channel.

xdist's scheduler cannot carry rounds, because a worker holds each item until it knows the next.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from pytest_agentopt.runner import internals

CHANNEL_KEY = "agentopt_channel"


class ChannelMessage(Enum):
    """A message is one of these kinds, followed by its arguments."""

    # The controller sends these.
    ROUND = auto()  # Ask for jobs of this eval until there are none, serially if it says why.
    JOB = auto()  # This answers NEXT.
    ALONE = auto()  # Run this one job, which was in flight when a worker died.
    CONCLUDE = auto()
    ANSWER = auto()  # This answers BUDGET or TAKE_SLOT.
    STOP = auto()
    # A worker sends these.
    READY = auto()
    NEXT = auto()
    TRIAL = auto()
    IDLE = auto()
    OVERLAP = auto()  # Its trials disturbed each other.
    NOTE = auto()
    UNOWNED = auto()
    CHARGE = auto()
    SET_ASIDE = auto()
    BUDGET = auto()
    TAKE_SLOT = auto()
    FREE_SLOT = auto()
    # Either end gets this when the other has hung up.
    GONE = auto()


class Channel:
    """Sends pickled messages. Both ends already run each other's code, so that adds no risk."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        internals.send_one_at_a_time(channel.gateway)

    def listen(self, receive: Callable[..., None]) -> None:
        """Pass each message to `receive`, which runs on execnet's thread and must not wait."""

        def decode(data: bytes | None) -> None:
            receive(*((ChannelMessage.GONE,) if data is None else pickle.loads(data)))

        self._channel.setcallback(decode, endmarker=None)

    def send(self, message: ChannelMessage, *args: object) -> None:
        with suppress(OSError):  # The other end is gone, and GONE says so.
            self._channel.send(pickle.dumps((message, *args)))
