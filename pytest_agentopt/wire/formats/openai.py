"""Reads OpenAI's chat, completions, Responses and embeddings APIs, on any compatible server."""

import re
from collections import Counter
from typing import Any

from pytest_agentopt.wire.formats.base import Json, Reading, Request, Usage, WireFormat
from pytest_agentopt.wire.formats.fields import (
    context,
    count,
    counts,
    dig,
    error_in,
    extract,
    reported_cost,
)

# These report a stream's usage unasked, so the agent expects it. Mistral rejects being asked.
_HOSTS_THAT_SEND_USAGE = ("mistral.ai", "openrouter.ai", "groq.com", "perplexity.ai")
# These fields of a message are no part of the answer.
_NO_OUTPUT = ("role", "annotations", "channel", "index", "token_id")
# Each type of output item that is billed by use, and the count that it adds to.
_HOSTED_TOOLS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "image_generations",
    "x_search_call": "hosted_tool_calls",
}
# Compatible servers report cached tokens in these fields.
_OTHER_CACHE_FIELDS = {
    "prompt_cache_hit_tokens": "cache_read_tokens",  # DeepSeek
    "cached_tokens": "cache_read_tokens",  # Moonshot, Together
    "cache_read_input_tokens": "cache_read_tokens",  # Databricks
    "cache_creation_input_tokens": "cache_write_tokens",  # A LiteLLM proxy
}
_STILL_RUNNING = ("queued", "in_progress")


class _OpenAI(WireFormat):
    """What OpenAI's APIs have in common, on its own hosts and on Azure."""

    vendor = "openai"
    model_in_path = re.compile(r"/openai/deployments/([^/]+)/")  # Azure names a deployment.
    endpoint = re.compile(r"/((chat/)?completions|responses(/compact)?|embeddings)/?$")
    marks_output = True

    def seller(self, request: Request) -> str | None:
        return "azure" if self.model_in(request.path) else None


class Chat(_OpenAI):
    """The chat completions API, and the older completions API."""

    path = re.compile(r"/completions/?$")
    prompt_fields = ("messages", "prompt")
    notable = re.compile(
        rb'"(?=[ufe])(?:(?:usage|finish_reason)"\s*:(?!\s*null)|error"|url_citation|executed_tools)'
    )

    def model(self, request: Request) -> str | None:
        model = super().model(request)
        # A server with one model needs no name for it.
        unnamed = "/chat/completions" in request.path and "messages" in request.body
        return "" if model is None and unnamed else model

    def read(self, event: Json, reading: Reading) -> None:
        reading.model = event.get("model") or reading.model
        reading.notes.update(context(event, "service_tier"))
        reading.error = error_in(event) or reading.error
        finished = reading.notes.setdefault("finished", {})
        has_text = False
        for choice in event.get("choices") or ():
            said = _read_choice(choice, reading)
            has_text |= said
            index = choice.get("index")
            finished[index] = choice.get("finish_reason") or (not said and finished.get(index))
        is_over = bool(finished) and all(finished.values())
        usage = event.get("usage") or dig(event, "x_groq", "usage")
        if usage and (found := _chat_usage(usage, event, reading)):
            reading.usage = found
            # Some servers send a running total with every chunk.
            reading.usage_is_final = reading.complete = is_over
        reading.has_output |= has_text
        reading.usage_is_next = is_over and not has_text

    def asking_for_usage(self, request: Request) -> Json | None:
        options = request.body.get("stream_options") or {}
        if not request.body.get("stream") or dig(options, "include_usage"):
            return None
        if request.hostname.endswith(_HOSTS_THAT_SEND_USAGE) or not isinstance(options, dict):
            return None
        return {**request.body, "stream_options": {**options, "include_usage": True}}

    def is_only_usage(self, event: Json) -> bool:
        return bool(event.get("usage")) and not event.get("choices") and not event.get("error")


class Responses(_OpenAI):
    """The Responses API, including a response that runs in the background."""

    path = re.compile(r"/responses(/compact)?/?$")
    prompt_fields = ("input", "prompt", "previous_response_id")
    notable = re.compile(rb'"(?:response|error)"')

    def model(self, request: Request) -> str | None:
        model = super().model(request)
        return "" if model is None and dig(request.body, "prompt", "id") else model

    def cacheable(self, request: Request) -> bool:
        """Return False for a call that changes what the provider holds, as a replay would not."""
        return not (request.body.get("background") or request.body.get("conversation"))

    def read(self, event: Json, reading: Reading) -> None:
        kind = event.get("type") or ""
        response = event.get("response") or event
        reading.model = response.get("model") or reading.model
        status = response.get("status")
        reading.has_output |= kind.endswith(".delta") or any(
            dig(item, "type") != "reasoning" and _says_something(item)
            for item in response.get("output") or ()
        )
        failed = "the response failed" if status == "failed" else None
        reading.error = error_in(response) or failed or reading.error
        if status in ("completed", "incomplete"):
            reading.stop_reason = dig(response, "incomplete_details", "reason") or status
        if status:
            reading.job = response.get("id", "") if status in _STILL_RUNNING else ""
        if not reading.job and (tokens := extract("openai", "responses", response.get("usage"))):
            reading.usage = Usage(
                tokens | _hosted_tools(response),
                context(response, "service_tier"),
                reported_cost(response["usage"]),
            )
        if kind in ("response.completed", "response.incomplete"):
            reading.complete = reading.ended = True


class Embeddings(_OpenAI):
    """The embeddings API."""

    path = re.compile(r"/embeddings/?$")
    prompt_fields = ("input",)

    def read(self, event: Json, reading: Reading) -> None:
        reading.model = event.get("model") or ""
        reading.error = error_in(event)
        reading.has_output = bool(event.get("data"))
        usage = event.get("usage")
        if tokens := count(usage, "prompt_tokens") or count(usage, "total_tokens"):
            reading.usage = Usage(counts(tokens, 0), cost_usd=reported_cost(usage))


def _read_choice(choice: Json, reading: Reading) -> bool:
    """Note a choice's stop reason, error and hosted tools, and return whether it holds output."""
    message = choice.get("delta") or choice.get("message") or {}
    if reason := choice.get("finish_reason"):
        reading.stop_reason = reason
    if reason == "error" or choice.get("error"):
        reading.error = reading.error or choice.get("error") or "the reply ended in error"
    cites = any(dig(each, "type") == "url_citation" for each in message.get("annotations") or ())
    if cites or message.get("executed_tools"):
        reading.notes["used_a_tool"] = True
    return bool(choice.get("text")) or any(v for k, v in message.items() if k not in _NO_OUTPUT)


def _chat_usage(usage: Json, event: Json, reading: Reading) -> Usage | None:
    """Return a chat reply's usage with its hosted tools, or None if it reports no tokens."""
    if not (tokens := _chat_tokens(usage, reading.model)):
        return None
    tier = context(reading.notes, "service_tier")
    # Groq's compound systems are billed as the models that they call.
    steps = dig(event, "usage_breakdown", "models") or ()
    others = tuple((s["model"], Usage(_chat_tokens(s["usage"], ""), tier)) for s in steps)
    tools = count(usage, "server_tool_use_details", "tool_calls_executed") or int(
        reading.notes.get("used_a_tool")
        or count(usage, "num_sources_used") > 0
        or "-search-" in reading.model
    )
    own = ({} if others else tokens) | ({"hosted_tool_calls": tools} if tools else {})
    return Usage(own, tier, reported_cost(usage), others)


def _chat_tokens(usage: Json, model: str) -> dict[str, int]:
    """Return the counts in OpenAI's fields, and those that compatible servers put elsewhere."""
    tokens = extract("openai", "chat", usage)
    if not tokens:
        return tokens
    output, reasoning = tokens.get("output_tokens", 0), tokens.get("output_reasoning_tokens", 0)
    # xAI and Gemini's compatible endpoint bill reasoning, but leave it out of the completion.
    unlisted = count(usage, "total_tokens") - tokens.get("input_tokens", 0) - output
    if unlisted > 0 and (unlisted == reasoning or "gemini" in model):
        tokens.update(output_tokens=output + unlisted, output_reasoning_tokens=unlisted)
    elif reasoning > output:
        tokens["output_tokens"] = output + reasoning
    for field in usage.keys() & _OTHER_CACHE_FIELDS.keys():
        if number := count(usage, field):
            tokens.setdefault(_OTHER_CACHE_FIELDS[field], number)
    return tokens


def _says_something(item: Any) -> bool:
    """Return whether an output item is anything but an empty message."""
    if dig(item, "type") != "message":
        return True
    return any(dig(part, "text") or dig(part, "refusal") for part in item.get("content") or ())


def _hosted_tools(response: Json) -> dict[str, int]:
    """Count the billed uses of the tools that the provider ran itself."""
    used: Counter[str] = Counter()
    for item in response.get("output") or ():
        kind = dig(item, "type")
        if kind == "shell_call" and "container" in str(dig(item, "environment", "type")):
            kind = "code_interpreter_call"
        only_reads = dig(item, "action", "type") in ("open_page", "find", "find_in_page")
        if kind in _HOSTED_TOOLS and not only_reads:
            used[_HOSTED_TOOLS[kind]] += 1
    if searches := count(response, "tool_usage", "web_search", "num_requests"):
        used["web_searches"] = searches
    return dict(used)
