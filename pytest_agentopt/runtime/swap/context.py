"""Works out whose swaps are in force for the running code.

A `with apply` block keeps its task in a context variable. A generator has no context of its own, so
its caller would see that variable while the generator is paused. A block in a generator is
therefore bound to the generator's frame, and is in force only while that frame is on the stack.
"""

import inspect
import os
from collections.abc import Sequence
from contextvars import ContextVar
from enum import StrEnum
from types import FrameType
from typing import Any, NamedTuple, Protocol

from pytest_agentopt.runtime.steps import Steps
from pytest_agentopt.runtime.swap.matching import Asked, Written, frames
from pytest_agentopt.runtime.swap.task import Task
from pytest_agentopt.wire.formats.base import WireFormat
from pytest_agentopt.wire.transports.base import Outgoing

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ENTERING = ("__enter__", "__aenter__", "enter_context", "enter_async_context")
# These packages pause a generator so that other code runs inside its block, as pytest does with a
# fixture. Such a block belongs in the context, and not to the frame.
_LENDERS = ("pytest_agentopt", "_pytest", "pytest_asyncio")


class TrialsSwaps(Protocol):
    """What a swap needs from a trial. Metering implements it, and production never imports that."""

    task: Task

    def note(self, written: Written) -> Asked: ...
    def check_candidates(self, request: Outgoing, written: Written) -> Steps[Any]: ...


class InTrial(Protocol):
    """The trial that the running code belongs to, when an eval is running it."""

    @property
    def eval_name(self) -> str: ...
    @property
    def is_agent(self) -> bool: ...
    @property
    def swaps(self) -> TrialsSwaps | None: ...


class Started(Protocol):
    """A lock that is applied to the whole process."""

    @property
    def formats(self) -> Sequence[WireFormat]: ...
    def task(self) -> Task: ...


class Part(StrEnum):
    """The part that a call plays in its step of the agent's loop."""

    WHOLE = ""  # It is the step's only call, and was not escalated.
    ESCALATED = "escalated"  # It went to an `Escalate`'s second model.
    DRAFT = "draft"  # It went to a `Draft`'s drafter.
    REDO = "redo"  # It went to a `Draft`'s checker, after the draft was discarded.


class Routed(NamedTuple):
    """What the swap layer decided about the call that is being sent, for the meter to read."""

    task: Task | None
    role: str | None
    part: Part
    asked: Asked | None


TRIAL: ContextVar[InTrial | None] = ContextVar("agentopt_trial", default=None)
# These are the tasks of the open `with apply` blocks, innermost first.
APPLIED: ContextVar[tuple[Task, ...]] = ContextVar("agentopt_applied", default=())
ROUTED: ContextVar[Routed | None] = ContextVar("agentopt_routed", default=None)
BOUND: dict[FrameType, tuple[Task, ...]] = {}  # The tasks of blocks in generators, by frame.
STARTED: dict[str, Started] = {}  # The locks that apply to the whole process, by eval name.


def blocks_here() -> tuple[Task, ...]:
    """Return the tasks of the blocks that this code is in or was started in, inmost first."""
    tasks = APPLIED.get()
    if not BOUND:
        return tasks
    bound = (task for frame in frames() for task in BOUND.get(frame, ()) if task not in tasks)
    return (*dict.fromkeys(bound), *tasks)


def tasks_in_force() -> list[Task]:
    """Return one task for each eval: the trial's, then the blocks', then the whole process's."""
    trial, by_name = TRIAL.get(), dict[str, Task]()
    for task in (trial.swaps.task if trial and trial.swaps else None, *blocks_here()):
        if task and not task.is_over:
            by_name.setdefault(task.name, task)
    for name, started in list(STARTED.items()):
        if name not in by_name and not (trial and (trial.eval_name == name or not trial.is_agent)):
            by_name[name] = started.task()
    return list(by_name.values())


def generator_entering(frame: FrameType) -> FrameType | None:
    """Return the frame of the generator whose `with` statement is running in `frame`, if any."""
    while caller := frame.f_back:
        is_generator = frame.f_code.co_flags & _GENERATOR
        if is_generator and (_is_of_a_lender(frame) or _is_of_a_lender(caller)):
            return None
        # A context manager that wraps the block, such as one of contextlib's, is looked through.
        if (caller if is_generator else frame).f_code.co_name not in _ENTERING:
            return frame if is_generator else None
        frame = caller
    return None


def _is_of_a_lender(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _LENDERS


def _end_blocks() -> None:
    """End every block in a forked child, which may be a pool's worker and serve other tasks."""
    for task in (*APPLIED.get(), *(task for tasks in BOUND.values() for task in tasks)):
        task.is_over = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_end_blocks)
