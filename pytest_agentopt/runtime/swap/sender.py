"""Sends each call to the model that its role has at that step, for every HTTP stack."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.steps import Steps, take, take_async
from pytest_agentopt.runtime.swap import failed_streams, misses
from pytest_agentopt.runtime.swap.candidates import Draft, Escalate, Model
from pytest_agentopt.runtime.swap.context import (
    APPLIED,
    BOUND,
    ROUTED,
    STARTED,
    TRIAL,
    Part,
    Routed,
    blocks_here,
    tasks_in_force,
)
from pytest_agentopt.runtime.swap.logged_call import LoggedCall
from pytest_agentopt.runtime.swap.matching import Asked, Written
from pytest_agentopt.runtime.swap.mends import REJECTING, Mend, mend_for, mended
from pytest_agentopt.runtime.swap.rewrite import rewrite
from pytest_agentopt.runtime.swap.step import Step
from pytest_agentopt.runtime.swap.task import Task
from pytest_agentopt.wire.blame import Fault, blame
from pytest_agentopt.wire.formats.framing import parse
from pytest_agentopt.wire.formats.registry import recognise
from pytest_agentopt.wire.patches import Setting
from pytest_agentopt.wire.transports.base import Outgoing, Rewritten

_MOST_NEW_MENDS = 8  # One call is sent again with a new mend at most this many times.


class Sender:
    """The object to which each patched HTTP library hands its requests."""

    def is_on(self) -> bool:
        above, trial = ROUTED.get(), TRIAL.get()  # One stack may be another's transport.
        has_tasks = APPLIED.get() or STARTED or BOUND or (trial and trial.swaps)
        return bool(has_tasks) and not (above and above.role)

    def send(self, request: Outgoing) -> Any:
        return take(_steps(request))

    async def send_async(self, request: Outgoing) -> Any:
        return await take_async(_steps(request))


def _steps(request: Outgoing) -> Steps[Any]:
    """Send a request, through the swaps if it is a call to a model, and return the response."""
    as_written = partial(request.send, None)
    if request.method != "POST":
        return (yield as_written)
    tasks, path = tasks_in_force(), request.url.partition("?")[0]
    near = tasks or _blocks_not_in_force(tasks)
    if not (formats := [x for task in near for x in task.formats if x.path.search(path)]):
        return (yield as_written)
    content = yield request.content
    if not (found := recognise(formats, request.url, request.headers(), content)):
        return (yield as_written)
    response = yield from _routed(request, Written(found, content), tasks)
    for report in (task.on_stream for task in tasks if task.on_stream):
        report(None)
        if found.request.body.get("stream") and path.endswith("/responses"):
            failed_streams.watch(response, report)
    return response


def _routed(request: Outgoing, written: Written, tasks: list[Task]) -> Steps[Any]:
    """Send a call to its role's candidate, or as it was written if it matches no role."""
    trial, asked = TRIAL.get(), None
    if trial and trial.swaps and not trial.swaps.task.is_over:
        asked = trial.swaps.note(written)
        yield from trial.swaps.check_candidates(request, written)
    for task in tasks:
        if role := task.role_of(written):
            if not trial:
                misses.note_a_match(task, role)
            step = task.next_step(role, written.request.body)
            return (yield from RoleCall(request, written, asked, task, step).answer())
    logging = None
    if not trial and not ROUTED.get():
        misses.note_no_match(written, tasks, _blocks_not_in_force(tasks))
        logging = next((task for task in tasks if task.call_log), None)
    with Setting(ROUTED, Routed(None, None, Part.WHOLE, asked)):
        if logging and logging.call_log:
            about = {"unmatched": True} if logging.roles and written.generates_text else {}
            call = LoggedCall(logging.call_log, written, written.model, about)
            return (yield from call.send(request, None))
        return (yield partial(request.send, None))


def _blocks_not_in_force(tasks: list[Task]) -> list[Task]:
    """Return the tasks of ended blocks and paused generators, to warn of calls that they miss."""
    paused = (task for bound in list(BOUND.values()) for task in bound if not task.is_over)
    names = {task.name for task in tasks}
    return list({x.name: x for x in (*paused, *blocks_here()) if x.name not in names}.values())


@dataclass
class RoleCall:
    """One call of a role, which may take several requests: a draft, a redo or a mended retry."""

    request: Outgoing
    written: Written
    asked: Asked | None
    task: Task
    step: Step

    def answer(self) -> Steps[Any]:
        """Return the response of the model that the role's candidate picks for this step."""
        candidate, is_answered = self.task.roles[self.step.role][1], False
        try:
            if isinstance(candidate, Draft):
                response = yield from self._drafted(candidate)
            elif isinstance(candidate, Escalate) and self.task.escalates(candidate, self.step):
                response = yield from self.send(candidate.models[1], Part.ESCALATED)
            else:
                response = yield from self.send(candidate.models[0], Part.WHOLE)
            is_answered = self.request.status(response) < 300
            return response
        finally:
            if not is_answered:
                self.task.take_back(self.step)

    def _drafted(self, plan: Draft) -> Steps[Any]:
        request, (drafter, checker) = self.request, plan.models
        if not self.written.format.cacheable(self.written.request):
            # The provider would keep a discarded draft, and the next step would go on from it.
            return (yield from self.send(checker, Part.WHOLE))
        response = yield from self.send(drafter, Part.DRAFT)
        draft = yield partial(request.read, response)
        status, headers = request.status(response), request.headers_of(response)
        if not self.step.needs_checking(status, headers, draft, {*plan.risky}, plan.final):
            return response
        yield partial(request.discard, response)
        return (yield from self.send(checker, Part.REDO))

    def send(self, model: Model, part: Part) -> Steps[Any]:
        """Send the request to `model`, and again with a mend for each field that it rejects."""
        request, task, role = self.request, self.task, self.step.role
        new: tuple[Mend, ...] = ()
        while True:
            change = self._rewritten(model, (*task.mends_of(role, model), *new))
            with Setting(ROUTED, Routed(task, role, part, self.asked)):
                response = yield from self._sent(change, model)
            status = request.status(response)
            if not (change and status in REJECTING and len(new) < _MOST_NEW_MENDS):
                break
            reply = yield partial(request.read, response)
            if not (mend := _mend_for(reply, status, change, model)):
                break
            yield partial(request.discard, response)
            task.forget_rejection(role, model)
            new = (*new, mend)
        if new and status < 300:
            task.keep_mends(role, model, new)
        if change and change.is_elsewhere:
            request.forbid_redirect(response)
        return response

    def _sent(self, change: Rewritten | None, model: Model) -> Steps[Any]:
        if not (log := self.task.call_log):
            return (yield partial(self.request.send, change))
        name = model.name if change else self.written.model
        call = LoggedCall(log, self.written, name, {"role": self.step.role})
        return (yield from call.send(self.request, change))

    def _rewritten(self, model: Model, mends: tuple[Mend, ...]) -> Rewritten | None:
        try:
            return rewrite(self.written, model, self.task.keys.get(model.key_env or ""), mends)
        except AgentoptError as error:
            self.task.fail(str(error))
            return None


def _mend_for(reply: bytes, status: int, sent: Rewritten, model: Model) -> Mend | None:
    """Return the mend that a rejection asks for, or None if there is none that would help.

    A field that the candidate's own `body` gives is part of the candidate, and is left alone.
    """
    error, body = parse(reply) or reply.decode(errors="replace"), json.loads(sent.content)
    if blame(error, status) is not Fault.REQUEST or not (mend := mend_for(error, body)):
        return None
    own = model.body or {}
    is_the_candidates = mended(own, [Mend(mend.field, "remove")]) != own
    return None if is_the_candidates or mended(body, [mend]) == body else mend
