"""Works out the least and the most that a call can have cost, when its usage never came."""

import math
import re
from collections.abc import Callable

from pytest_agentopt.core.calls import Bounds
from pytest_agentopt.metering.pricing.tariff import HELD_PER_TOOL_USD, Quote
from pytest_agentopt.wire.formats.base import Json, Usage
from pytest_agentopt.wire.formats.fields import context, count, counts, dig
from pytest_agentopt.wire.formats.registry import EMBEDDINGS, Recognised
from pytest_agentopt.wire.reply import Reply

# These two are assumed where neither request nor list gives a lower limit.
LONGEST_REPLY_TOKENS = 128_000
_WIDEST_WINDOW_TOKENS = 1_048_576
# This hand-set allowance covers a provider's own additions to a prompt, or reasoning before a
# reply.
_UNSEEN_TOKENS = 4096
_STREAMED_BYTES_PER_TOKEN = 8  # This is low, as most servers wrap a token in 100 bytes or more.

_OUTPUT_LIMITS = (
    *(("max_tokens",), ("max_completion_tokens",), ("max_output_tokens",), ("max_gen_len",)),
    *(("generationConfig", "maxOutputTokens"), ("inferenceConfig", "maxTokens")),
    ("options", "num_predict"),
)
# With these fields, the prompt may hold more tokens than the request has bytes.
_REFERS_TO_MORE = re.compile(
    rb'"(?:previous_response_id|conversation|cachedContent|\w+_url|url|file\w*|inline_?[dD]ata'
    rb'|source|input_audio|encrypted_content|item_reference|compaction)"'
)
_OPEN_ENDED_FIELDS = (
    *("mcp_servers", "web_search_options", "plugins", "models", "fallbacks"),
    *("context_management", "audio"),
)
_HOSTED_TOOL = re.compile(
    rb'"type":\s*"(?:web_|x_search|code_|file_search|image_generation|mcp|advisor|openrouter:'
    rb'|tool_search|browser_)|"(?:google_?[SsMm]\w+|code_?[eE]xecution|url_?[cC]ontext|fileSearch'
    rb'|systemTool)"\s*:'
)
_MODEL_WITH_FEES = re.compile(r"search|compound|sonar|image|audio|tts|:online|/auto")


def bounded(
    found: Recognised,
    content: bytes,
    reply: Reply | None,
    so_far: Usage | None,
    price: Callable[[Usage], Quote],
    window: int | None,
) -> Quote:
    """Return bounds on a call's cost, and what a budget should count for it.

    The lower bound is the cost of the usage reported `so_far`. The upper bound assumes that a token
    is never shorter than a byte, and that the reply ran to its limit. It is infinite if the
    provider may have run tools or other models. `window` is the model's context window.
    """
    body = found.request.body
    sent = len(content) + _UNSEEN_TOKENS
    most_input = (window or _WIDEST_WINDOW_TOKENS) if _REFERS_TO_MORE.search(content) else sent
    most_output = 0 if found.format in EMBEDDINGS else _output_limit(body, window)

    def dearest(input_tokens: int, output_tokens: int) -> Quote:
        if so_far and "input_tokens" in so_far.counts:
            return price(Usage({**so_far.counts, "output_tokens": output_tokens}, so_far.context))
        return price(_as_asked(body, content, input_tokens, output_tokens))

    most = dearest(most_input, most_output)
    if most.usd is None and most.bounds is None:  # The model has no price.
        return dearest(sent, min(most_output, _UNSEEN_TOKENS))
    open_ended = _is_open_ended(body, content)
    if most.usd == 0 and not open_ended:  # A free model is free however much was used.
        return most
    open_ended |= bool(_MODEL_WITH_FEES.search(found.model))
    held = most
    if reply and reply.reading.has_output:  # Providers stop writing when nobody reads.
        seen = len(reply.body) // (_STREAMED_BYTES_PER_TOKEN if reply.is_stream else 1)
        held = dearest(sent, min(most_output, seen + _UNSEEN_TOKENS))
    low = price(so_far).known_usd if so_far else 0.0
    high = math.inf if open_ended else most.bounds.high if most.bounds else most.known_usd
    held_usd = held.known_usd + held.held_usd + (HELD_PER_TOOL_USD if open_ended else 0.0)
    return Quote(None, most.rates, "", Bounds(low, max(low, high)), max(held_usd - low, 0.0))


def sets_no_output_limit(body: Json) -> bool:
    return not any(count(body, *path) for path in _OUTPUT_LIMITS)


def _output_limit(body: Json, window: int | None) -> int:
    """Return the most output tokens that the request allows, over all of its choices."""
    limit = max(count(body, *path) for path in _OUTPUT_LIMITS)
    choices = count(body, "n") or count(body, "generationConfig", "candidateCount") or 1
    return choices * (limit or min(window or LONGEST_REPLY_TOKENS, LONGEST_REPLY_TOKENS))


def _as_asked(body: Json, content: bytes, input_tokens: int, output_tokens: int) -> Usage:
    """Return the dearest usage with these counts, in which all input is written to the cache."""
    for_an_hour = input_tokens if b'"1h"' in content else 0
    tier = context(body, "service_tier", "speed", "inference_geo")
    if isinstance(bedrock_tier := dig(body, "serviceTier", "type"), str):
        tier["service_tier"] = bedrock_tier
    if tier.get("service_tier") == "flex":  # It may fall back to the standard price.
        del tier["service_tier"]
    written = {"cache_write_tokens": input_tokens, "cache_write_1h_tokens": for_an_hour}
    return Usage(counts(input_tokens, output_tokens, **written), tier)


def _is_open_ended(body: Json, content: bytes) -> bool:
    """Return whether the provider may run tools or other models, which no field limits."""
    return any(map(body.get, _OPEN_ENDED_FIELDS)) or bool(_HOSTED_TOOL.search(content))
