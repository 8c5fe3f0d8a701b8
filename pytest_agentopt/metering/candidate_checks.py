"""Tries models in a role's place, so that discovery suggests only those that work.

Each gets one real request of that role, through the agent's own client and with its own key.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn
from urllib.parse import parse_qsl, urlsplit

from pytest_agentopt.core.trial import CandidateCheck, Checked
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.steps import Steps
from pytest_agentopt.runtime.swap.candidates import Model
from pytest_agentopt.runtime.swap.context import Part
from pytest_agentopt.runtime.swap.matching import Written
from pytest_agentopt.runtime.swap.sender import RoleCall
from pytest_agentopt.runtime.swap.step import Step
from pytest_agentopt.runtime.swap.task import Task
from pytest_agentopt.wire.credentials import names_a_credential
from pytest_agentopt.wire.formats.fields import dig
from pytest_agentopt.wire.model_names import undated
from pytest_agentopt.wire.outcome import CallStatus, outcome_of
from pytest_agentopt.wire.reply import Reply
from pytest_agentopt.wire.transports.base import Outgoing

PURPOSE = "check:candidates"
_ENOUGH_MODELS = 3
_MOST_REQUESTS = 10  # For one role.
_LIST_TIMEOUT_S = 10
# These queries get a provider's whole list of models in one page.
_WHOLE_LIST = {"anthropic": {"limit": "1000"}, "google": {"pageSize": "1000"}}


def run(check: CandidateCheck, request: Outgoing, written: Written) -> Steps[list[Checked]]:
    """Try the versions of each size of model until one works, and return every result.

    This stops once enough models work, or once it has made too many requests.
    """
    listed, requests, found = _listed_models(written), 0, list[Checked]()
    for versions in check.by_size:
        for name in versions:
            if not (problem := _why_not_listed(name, listed)):
                if requests == _MOST_REQUESTS:
                    return found
                requests += 1
                problem = yield from _why_it_fails(name, check.role, request, written)
            found.append(Checked(check.role, name, problem))
            if not problem:
                break
        if sum(not each.problem for each in found) == _ENOUGH_MODELS:
            break
    return found


def _why_it_fails(name: str, role: str, request: Outgoing, written: Written) -> Steps[str]:
    """Send the role's request to this model. Return what went wrong, or "" if it answered."""
    if not written.format.cacheable(written.request):
        return "it was not tried, because the provider would keep the request in a conversation"
    task = Task("", {}, (), _refuse)
    call = RoleCall(request, written, None, task, Step(role, 1, written.request.body))
    try:
        response = yield from call.send(Model(name), Part.WHOLE)
        body = yield partial(request.read, response)
        yield partial(request.discard, response)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    reply = Reply(written.format, request.status(response), request.headers_of(response))
    reply.feed(body)
    reply.end()
    outcome = outcome_of(reply, None, exhausted=True)
    if outcome.status is not CallStatus.OK:
        return outcome.message
    return "its reply held no text and no tool call" if outcome.is_blank else ""


def _refuse(problem: str) -> NoReturn:
    raise AgentoptError(problem)


def _why_not_listed(name: str, listed: Mapping[str, Any] | None) -> str:
    """Return why the provider's list rules this model out, or "" if it does not."""
    if listed is None:
        return ""
    if _base_name(name) not in listed:
        return "the provider does not list it"
    date = listed[_base_name(name)]
    return f"it is to be shut down on {date}" if date else ""


def _listed_models(written: Written) -> dict[str, Any] | None:
    """Return the host's models, each with its shutdown date or None.

    If the host gives no usable list, return None.
    """
    import httpx  # It is slow to import, and only discovery needs it here.

    request, url = written.request, urlsplit(written.request.url)
    endpoint = (written.format.endpoint or written.format.path).search(url.path)
    if endpoint is None:
        return None
    version = endpoint[0].lstrip("/").partition("/")[0]
    base = url.path[: endpoint.start()].rstrip("/") + f"/{version}" * version.startswith("v1")
    query = {name: x for name, x in parse_qsl(url.query) if names_a_credential(name)}
    own = ("content-length", "content-type", "accept", "accept-encoding", "transfer-encoding")
    try:
        answer = httpx.get(
            url._replace(path=f"{base}/models", query="").geturl(),
            params=query | _WHOLE_LIST.get(written.format.vendor, {}),
            headers={name: x for name, x in request.headers.items() if name not in own},
            timeout=_LIST_TIMEOUT_S,
        ).json()
    except (httpx.HTTPError, ValueError):
        return None
    entries = dig(answer, "data") or dig(answer, "models")
    by_id = {str(dig(x, "id") or dig(x, "name")): dig(x, "shutdown_date") for x in entries or ()}
    # An alias outlives its dated snapshots, so the shortest name has the last word.
    listed = {_base_name(id_): by_id[id_] for id_ in sorted(by_id, key=len, reverse=True)}
    # A gateway's list may have only its aliases. One without the agent's own model says nothing.
    return listed if _base_name(written.model) in listed else None


def _base_name(model: str) -> str:
    return undated(model.removeprefix("models/").removesuffix("-latest"))
