"""Messages between the controller and one worker, on a channel apart from xdist's own.

xdist's scheduler cannot carry rounds: a worker holds each item until it knows the next.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from pytest_agentopt.runner import internals

CHANNEL_KEY = "agentopt_channel"


class ChannelMessage(Enum):
    # To a worker.
    ROUND = auto()  # Ask for jobs of this eval until there are none, serially if it says why.
    JOB = auto()  # The answer to NEXT.
    ALONE = auto()  # Run this one job, which was in flight when a worker died.
    CONCLUDE = auto()
    ANSWER = auto()  # To BUDGET or TAKE_SLOT.
    STOP = auto()
    # To the controller.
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
    # Either way.
    GONE = auto()


class Channel:
    """Both ends already run each other's code, so pickle asks for no more trust."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        internals.send_one_at_a_time(channel.gateway)

    def listen(self, receive: Callable[..., None]) -> None:
        """`receive` runs on execnet's reading thread, and so must not wait."""

        def decode(data: bytes | None) -> None:
            receive(*((ChannelMessage.GONE,) if data is None else pickle.loads(data)))

        self._channel.setcallback(decode, endmarker=None)

    def send(self, message: ChannelMessage, *args: object) -> None:
        with suppress(OSError):  # The other end is gone, and GONE says so.
            self._channel.send(pickle.dumps((message, *args)))
