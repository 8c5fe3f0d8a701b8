"""Every supported way to call a model, as a function from a base URL to the reply's text."""

import asyncio
import json
import ssl
from functools import cache, partial

import aiohttp
import anthropic
import boto3
import botocore.config
import httpx
import httpx2
import ollama
import openai
import requests
from google import genai

from tests.support.dialects import TEXT
from tests.support.providers import BEDROCK_CLAUDE, BEDROCK_QWEN, KEY, ROUTED

MESSAGES = [{"role": "user", "content": "hi"}]
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading them is most of a test's time.


def _drive(call, whole, piece, *, is_async, stream, close=None):
    async def run():
        try:
            reply = await call()
            return "".join([piece(each) or "" async for each in reply]) if stream else whole(reply)
        finally:
            if close:
                await close()

    if is_async:
        return asyncio.run(run())
    return "".join(piece(each) or "" for each in call()) if stream else whole(call())


def _http(is_async, stack=httpx2):
    return (stack.AsyncClient if is_async else stack.Client)(verify=_NO_CERTIFICATES)


def _openai(url, is_async, http=None):
    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return kind(base_url=f"{url}/v1", api_key=KEY, http_client=http or _http(is_async))


def _chat(client, model, is_async, stream):
    return _drive(
        partial(client.chat.completions.create, model=model, messages=MESSAGES, stream=stream),
        lambda reply: reply.choices[0].message.content,
        lambda chunk: chunk.choices[0].delta.content,
        is_async=is_async,
        stream=stream,
        close=client.close,
    )


def openai_chat(url, is_async, stream):
    return _chat(_openai(url, is_async), "gpt-4o-mini", is_async, stream)


def openai_on_httpx(url, is_async, stream):
    return _chat(_openai(url, is_async, _http(is_async, httpx)), "gpt-4o-mini", is_async, stream)


def openrouter(url, is_async, stream):
    return _chat(_openai(f"{url}/api", is_async), ROUTED, is_async, stream)


def azure(url, is_async, stream):
    kind = openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI
    client = kind(
        azure_endpoint=url, api_key=KEY, api_version="2024-10-21", http_client=_http(is_async)
    )
    return _chat(client, "my-deployment", is_async, stream)


def openai_responses(url, is_async, stream):
    client = _openai(url, is_async)
    return _drive(
        partial(client.responses.create, model="gpt-4o-mini", input="hi", stream=stream),
        lambda reply: reply.output_text,
        lambda event: getattr(event, "delta", ""),
        is_async=is_async,
        stream=stream,
        close=client.close,
    )


def openai_embeddings(url, is_async, stream):
    client = _openai(url, is_async)
    return _drive(
        partial(client.embeddings.create, model="text-embedding-3-small", input="hi"),
        lambda reply: reply.data[0].embedding == [0.5, 1.0] and TEXT,
        None,
        is_async=is_async,
        stream=stream,
        close=client.close,
    )


def _claude(kind, model, url, is_async, stream, **options):
    client_type = getattr(anthropic, f"Async{kind}" if is_async else kind)
    client = client_type(base_url=url, http_client=_http(is_async), **options)
    return _drive(
        partial(
            client.messages.create, model=model, messages=MESSAGES, max_tokens=99, stream=stream
        ),
        lambda reply: reply.content[0].text,
        lambda event: event.type == "content_block_delta" and event.delta.text,
        is_async=is_async,
        stream=stream,
        close=client.close,
    )


def claude(url, is_async, stream):
    return _claude("Anthropic", "claude-haiku-4-5", url, is_async, stream, api_key=KEY)


def claude_on_bedrock(url, is_async, stream):
    keys = {"aws_access_key": "AKIDUMMY0123", "aws_secret_key": KEY, "aws_region": "us-east-1"}
    return _claude("AnthropicBedrock", BEDROCK_CLAUDE, url, is_async, stream, **keys)


def claude_on_vertex(url, is_async, stream):
    keys = {"region": "global", "project_id": "project", "access_token": KEY}
    return _claude("AnthropicVertex", "claude-haiku-4-5@20251001", url, is_async, stream, **keys)


def gemini(url, is_async, stream, vertex=False):
    options = {
        "base_url": url,
        "client_args": {"verify": _NO_CERTIFICATES},
        "async_client_args": {"verify": _NO_CERTIFICATES, "ssl": _NO_CERTIFICATES},
    }
    client = genai.Client(api_key=KEY, vertexai=vertex, http_options=options)
    models = client.aio.models if is_async else client.models
    return _drive(
        partial(
            models.generate_content_stream if stream else models.generate_content,
            model="gemini-2.5-flash-lite",
            contents="hi",
        ),
        lambda reply: reply.text,
        lambda chunk: chunk.text,
        is_async=is_async,
        stream=stream,
        close=client.aio.aclose,
    )


def vertex(url, is_async, stream):
    return gemini(url, is_async, stream, vertex=True)


def ollama_chat(url, is_async, stream):
    client = (ollama.AsyncClient if is_async else ollama.Client)(url, verify=_NO_CERTIFICATES)
    return _drive(
        partial(client.chat, model="local-llama", messages=MESSAGES, stream=stream),
        lambda reply: reply.message.content,
        lambda chunk: chunk.message.content,
        is_async=is_async,
        stream=stream,
        close=client._client.aclose if is_async else None,
    )


@cache
def _aws():
    return boto3.Session("AKIDUMMY0123", KEY, region_name="us-east-1")


def bedrock(url):
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    return _aws().client("bedrock-runtime", endpoint_url=url, config=config)


def boto3_converse(url, is_async, stream):
    request = {
        "modelId": BEDROCK_CLAUDE,
        "messages": [{"role": "user", "content": [{"text": "hi"}]}],
    }
    if not stream:
        return bedrock(url).converse(**request)["output"]["message"]["content"][0]["text"]
    events = bedrock(url).converse_stream(**request)["stream"]
    return "".join(
        e["contentBlockDelta"]["delta"]["text"] for e in events if "contentBlockDelta" in e
    )


def _invoke(url, model, stream):
    request = {"modelId": model, "body": json.dumps({"messages": MESSAGES})}
    if not stream:
        return [json.load(bedrock(url).invoke_model(**request)["body"])]
    events = bedrock(url).invoke_model_with_response_stream(**request)["body"]
    return [json.loads(event["chunk"]["bytes"]) for event in events]


def boto3_invoke_claude(url, is_async, stream):
    parts = _invoke(url, BEDROCK_CLAUDE, stream)
    if not stream:
        return parts[0]["content"][0]["text"]
    return "".join(part.get("delta", {}).get("text", "") for part in parts)


def boto3_invoke_other(url, is_async, stream):
    return "".join(part["generation"] for part in _invoke(url, BEDROCK_QWEN, stream))


def by_hand(url, is_async, stream):
    """With requests, or with aiohttp."""
    url = f"{url}/v1/chat/completions"
    body = {"model": "gpt-4o-mini", "messages": MESSAGES, "stream": stream}

    async def with_aiohttp():
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as reply:
            return [line async for line in reply.content] if stream else await reply.json()

    if is_async:
        got = asyncio.run(with_aiohttp())
    else:
        with requests.post(url, json=body, stream=stream) as reply:
            got = list(reply.iter_lines()) if stream else reply.json()
    if not stream:
        return got["choices"][0]["message"]["content"]
    chunks = [json.loads(line[5:]) for line in got if line.startswith(b"data: {")]
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)


_EVERY_WAY = [openai_chat, openai_on_httpx, openai_responses, azure, openrouter, ollama_chat]
_EVERY_WAY += [claude, claude_on_bedrock, claude_on_vertex, gemini, vertex, by_hand]
_BOTH = (False, True)
WAYS = [
    *((sdk, is_async, stream) for sdk in _EVERY_WAY for is_async in _BOTH for stream in _BOTH),
    *((openai_embeddings, is_async, False) for is_async in _BOTH),
    *(
        (sdk, False, stream)
        for sdk in (boto3_converse, boto3_invoke_claude, boto3_invoke_other)
        for stream in _BOTH
    ),
]
