"""Sends each call to the model that its role has at that step, for every HTTP stack."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.steps import Steps, take, take_async
from pytest_agentopt.runtime.swap.candidates import Draft, Escalate, Model
from pytest_agentopt.runtime.swap.context import APPLIED, ROUTED, TRIAL, Part, Routed
from pytest_agentopt.runtime.swap.matching import Asked, Written
from pytest_agentopt.runtime.swap.rewrite import rewrite
from pytest_agentopt.runtime.swap.step import Step
from pytest_agentopt.runtime.swap.task import Task
from pytest_agentopt.wire.formats.registry import recognise
from pytest_agentopt.wire.patches import Setting
from pytest_agentopt.wire.transports.base import Outgoing


class Sender:
    def is_on(self) -> bool:
        above = ROUTED.get()  # One stack may be another's transport.
        return bool(_tasks()) and not (above and above.role)

    def send(self, request: Outgoing) -> Any:
        return take(_steps(request))

    async def send_async(self, request: Outgoing) -> Any:
        return await take_async(_steps(request))


def _tasks() -> list[Task]:
    trial = TRIAL.get()
    tasks = (trial.swaps.task if trial and trial.swaps else None, *APPLIED.get())
    return [task for task in tasks if task and not task.is_over]


def _steps(request: Outgoing) -> Steps[Any]:
    as_written, tasks = partial(request.send, None), _tasks()
    path = request.url.partition("?")[0]
    formats = [each for task in tasks for each in task.formats if each.path.search(path)]
    if request.method != "POST" or not formats:
        return (yield as_written)
    content = yield request.content
    if not (found := recognise(formats, request.url, request.headers(), content)):
        return (yield as_written)
    written, trial = Written(found, content), TRIAL.get()
    asked = trial.swaps.note(written) if trial and trial.swaps else None
    for task in tasks:
        if role := task.role_of(written):
            step = task.next_step(role, written.request.body)
            return (yield from _RoleCall(request, written, asked, task, step).answer())
    with Setting(ROUTED, Routed(None, None, Part.WHOLE, asked)):
        return (yield as_written)


@dataclass
class _RoleCall:
    request: Outgoing
    written: Written
    asked: Asked | None
    task: Task
    step: Step

    def answer(self) -> Steps[Any]:
        candidate, is_answered = self.task.roles[self.step.role][1], False
        try:
            if isinstance(candidate, Draft):
                response = yield from self._drafted(candidate)
            elif isinstance(candidate, Escalate) and self.task.escalates(candidate, self.step):
                response = yield from self._send(candidate.models[1], Part.ESCALATED)
            else:
                response = yield from self._send(candidate.models[0], Part.WHOLE)
            is_answered = self.request.status(response) < 300
            return response
        finally:
            if not is_answered:
                self.task.take_back(self.step)

    def _drafted(self, plan: Draft) -> Steps[Any]:
        request, (drafter, checker) = self.request, plan.models
        if not self.written.format.cacheable(self.written.request):
            # The provider would keep a discarded draft, and the next step would go on from it.
            return (yield from self._send(checker, Part.WHOLE))
        response = yield from self._send(drafter, Part.DRAFT)
        draft = yield partial(request.read, response)
        status, headers = request.status(response), request.headers_of(response)
        if not self.step.needs_checking(status, headers, draft, {*plan.risky}, plan.final):
            return response
        yield partial(request.discard, response)
        return (yield from self._send(checker, Part.REDO))

    def _send(self, model: Model, part: Part) -> Steps[Any]:
        change = None
        try:
            change = rewrite(self.written, model, self.task.keys.get(model.key_env or ""))
        except AgentoptError as error:
            self.task.fail(str(error))
        with Setting(ROUTED, Routed(self.task, self.step.role, part, self.asked)):
            response = yield partial(self.request.send, change)
        if change and change.is_elsewhere:
            self.request.forbid_redirect(response)
        return response
