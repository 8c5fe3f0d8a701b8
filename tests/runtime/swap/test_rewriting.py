"""A swapped request, through each real SDK."""

import hashlib
import hmac
import json
import re
from urllib.parse import quote, unquote

import anthropic
import httpx2
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_agentopt import Model
from pytest_agentopt.runtime.swap.matching import Written
from pytest_agentopt.runtime.swap.rewrite import rewrite
from pytest_agentopt.wire.formats.registry import BUILT_IN, EMBEDDINGS, recognise
from tests.support import sdks
from tests.support.agents import question
from tests.support.dialects import TEXT
from tests.support.providers import KEY
from tests.support.recorded import recorded_calls

OTHER_KEY = "sk-other-fedcba9876543210"
TEXT_WAYS = [way for way in sdks.WAYS if way[0] is not sdks.openai_embeddings]
NEW = "us.anthropic.another-v1:0"


def name_for(sdk):
    return "qwen.another-v1:0" if sdk is sdks.boto3_invoke_other else NEW


def rewritten(url, content, model, key=None, headers=None):
    found = recognise(BUILT_IN + EMBEDDINGS, url, headers or {}, content)
    return rewrite(Written(found, content), model, key)


@pytest.mark.parametrize(("sdk", "is_async", "stream"), TEXT_WAYS)
def test_only_the_model_changes(server, lock, sdk, is_async, stream):
    sdk(server.url, is_async, stream)
    with lock(solver=name_for(sdk)):
        assert sdk(server.url, is_async, stream) == TEXT
    before, after = server.answers
    assert after.model == name_for(sdk)
    assert after.content == before.content.replace(before.model.encode(), after.model.encode())
    assert unquote(after.path) == unquote(before.path).replace(before.model, after.model)
    assert after.query == before.query
    assert after.request_headers.keys() == before.request_headers.keys()


@pytest.mark.parametrize(("sdk", "is_async", "stream"), TEXT_WAYS)
def test_another_host_gets_its_own_key_and_never_the_agents(
    server, other, lock, monkeypatch, sdk, is_async, stream
):
    monkeypatch.setenv("OTHER_KEY", OTHER_KEY)
    with lock(solver=Model(name_for(sdk), base_url=other.url, key_env="OTHER_KEY")):
        assert sdk(server.url, is_async, stream) == TEXT
    [sent] = other.answers
    everything = repr([sent.request_headers, sent.query, sent.body])
    assert (server.answers, sent.model) == ([], name_for(sdk))
    assert OTHER_KEY in everything
    assert KEY not in everything
    assert "AKIDUMMY" not in everything
    assert sent.request_headers["host"] == other.url.removeprefix("http://")


def test_keys_under_any_name_stay_behind(server, other, lock):
    url = f"{server.url.replace('://', f'://me:{KEY}@')}/v1/chat/completions?code={KEY}&beta=true"
    with lock(solver=Model("m", base_url=f"{other.url}/v1")):
        headers = {"x-tenant": KEY, "cookie": f"s={KEY}"}
        httpx2.post(url, json=question(api_key=KEY), headers=headers, verify=False)
    [sent] = other.answers
    assert (sent.query, sent.body) == ("beta=true", question(model="m"))
    assert not sent.request_headers.keys() & {"authorization", "x-tenant", "cookie"}


@pytest.mark.parametrize("stack", [requests, httpx2])
def test_another_host_cannot_fetch_the_agents_key_with_a_redirect(server, other, lock, stack):
    other.script = lambda answer: answer.json({}, 307, location=f"{other.url}/again")
    follow = {"follow_redirects": True, "verify": False} if stack is httpx2 else {}
    with lock(solver=Model("m", base_url=other.url)):
        url = f"{server.url}/v1/chat/completions"
        reply = stack.post(url, json=question(), headers={"x-api-key": KEY}, **follow)
    assert (reply.status_code, len(other.answers)) == (307, 1)


def test_the_same_host_keeps_the_agents_key_unless_another_is_named(server, lock, ask, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", f"{OTHER_KEY}\n")
    for model in (Model("m", base_url=f"{server.url}/v2/"), Model("m", key_env="OTHER_KEY")):
        with lock(solver=model):
            ask()
    assert [(x.path, x.request_headers["authorization"]) for x in server.answers] == [
        ("/v2/chat/completions", f"Bearer {KEY}"),
        ("/v1/chat/completions", f"Bearer {OTHER_KEY}"),
    ]


@pytest.mark.parametrize(
    ("asked", "base", "sent"),
    [
        ("/v1/messages?beta=true", "/v1", "/v1/messages?beta=true"),
        ("/v1/messages", "/anthropic/", "/anthropic/v1/messages"),
        ("/openai/deployments/d/chat/completions", "/api/v1", "/api/v1/chat/completions"),
        ("/v1/responses", "/openai/v1?api-version=3", "/openai/v1/responses?api-version=3"),
        ("/v1beta/models/g:generateContent?key=k", "", "/v1beta/models/m:generateContent"),
        ("/v1beta/models/g:generateContent", "/v1", "/v1/models/m:generateContent"),
        ("/api/chat", "/api", "/api/chat"),
        ("/v2/chat", "", "/v2/chat"),
    ],
)
def test_a_base_url_may_be_written_as_any_sdk_takes_it(asked, base, sent):
    content = json.dumps(question(input="hi")).encode()
    change = rewritten(f"https://a.test{asked}", content, Model("m", f"https://b.test{base}"))
    assert change.url == f"https://b.test{sent}"


def test_body_adds_replaces_and_removes_fields_at_any_depth(server, lock, ask):
    body = {"temperature": None, "reasoning": {"effort": "low"}, "seed": 1e-5, "x": {"y": None}}
    with lock(solver=Model("gpt-4o-mini", body=body)):
        ask(temperature=0, reasoning={"effort": "high", "summary": "auto"})
    expected = question(reasoning={"effort": "low", "summary": "auto"}, seed=1e-5)
    assert server.answers[0].body == expected


def signature_due(answer):
    """AWS's Signature Version 4, from its specification."""
    headers = answer.request_headers
    scope, names = re.search(r"=\w+/(.+?), SignedHeaders=(.+?),", headers["authorization"]).groups()
    lines = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    digest = hashlib.sha256(answer.content).hexdigest()
    canonical = "\n".join(["POST", quote(answer.path), "", lines, names, digest])
    key = f"AWS4{KEY}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    text = ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope]
    text.append(hashlib.sha256(canonical.encode()).hexdigest())
    return hmac.digest(key, "\n".join(text).encode(), "sha256").hex()


@pytest.mark.parametrize("sdk", [sdks.boto3_converse, sdks.claude_on_bedrock])
def test_a_signed_request_is_signed_again(server, lock, sdk):
    sdk(server.url, False, False)
    with lock(solver=Model(NEW, body={"top_k": 1})):
        sdk(server.url, False, False)
    assert server.answers[1].model == NEW
    for each in server.answers:
        assert each.request_headers["authorization"].endswith(signature_due(each))


def test_a_request_to_bedrock_mantle_is_signed_again(server, lock):
    keys = {"aws_access_key": "AKIADUMMY", "aws_secret_key": "dummy", "aws_region": "us-east-1"}
    with (
        lock(solver="new"),
        anthropic.AnthropicBedrockMantle(base_url=server.url, **keys) as client,
    ):
        client.messages.create(max_tokens=9, **question())
    [answer] = server.answers
    assert (answer.model, "/model/" in answer.path) == ("new", False)
    assert answer.request_headers["authorization"].startswith("AWS4-HMAC-SHA256")


def test_embeddings_are_swapped_only_by_name(server, lock):
    for swap in (True, {"solver": {"model": "text-embedding-3-small"}}):
        with lock(swap, solver="m"):
            sdks.openai_embeddings(server.url, False, False)
    assert [each.model for each in server.answers] == ["text-embedding-3-small", "m"]


json_values = st.recursive(
    st.none() | st.integers() | st.text() | st.just('"model": "x"'),
    lambda inner: st.lists(inner) | st.dictionaries(st.just("model") | st.text(), inner),
    max_leaves=6,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(json_values, st.text(min_size=1).filter(str.strip), st.booleans(), st.booleans())
def test_whatever_a_body_holds_only_its_own_model_changes(value, name, is_first, is_ascii):
    body = {"model": "old", "messages": value}
    content = json.dumps(dict(sorted(body.items(), reverse=is_first)), ensure_ascii=is_ascii)
    change = rewritten("https://a.test/v1/chat/completions", content.encode(), Model(name))
    assert json.loads(change.content) == body | {"model": name}


def test_every_recorded_request_survives_a_swap():
    calls = [(each["url"], each["request"].encode()) for each in recorded_calls()]
    formats = BUILT_IN + EMBEDDINGS
    for url, content in calls:
        found = recognise(formats, url, {}, content)
        there = rewritten(url, content, Model("new-model"))
        assert recognise(formats, there.url, {}, there.content).model == "new-model"
        back = rewritten(there.url, there.content, Model(found.model))
        assert (unquote(back.url), json.loads(back.content)) == (unquote(url), found[0].body)
