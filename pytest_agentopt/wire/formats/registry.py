"""Lists the built-in formats, and recognises a request by its path and body on any host."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from pytest_agentopt.wire.formats import anthropic, bedrock, cohere, gemini, ollama, openai
from pytest_agentopt.wire.formats.base import Request, WireFormat
from pytest_agentopt.wire.formats.framing import parse

BUILT_IN = (
    openai.Chat(),
    openai.Responses(),
    anthropic.Messages(),
    gemini.Gemini(),
    bedrock.Converse(),
    bedrock.Invoke(),
    ollama.Ollama(),
    cohere.Cohere(),
)
EMBEDDINGS = (openai.Embeddings(), gemini.GeminiEmbeddings(), ollama.OllamaEmbeddings())

FREE = re.compile(
    r"(count_?tokens|count-tokens|input_tokens|(de)?tokenize|moderations|cancel|/token|/api/show)$"
    r"|/(files|uploads|vector_stores|conversations|assistants|traces|event_logging)(/|$)"
    r"|/threads(/[^/]+(/messages)?)?$",
    re.IGNORECASE,
)
"""The only other requests to a host of models that are known to cost nothing."""

PAID_ON_ANY_HOST = re.compile(
    r"(/v1|/deployments/[^/]+)/(images/(generations|edits|variations)|videos|(messages/)?batches"
    r"|audio/(speech|transcriptions|translations))$"
    r"|/v[12]/(rerank|embed)$|/v1beta/interactions$"
    r"|/models/[^/]+:(predict|predictLongRunning|batchGenerateContent)$"
)
"""Endpoints that no format reads, and that show by their path alone that a host serves models."""


class Recognised(NamedTuple):
    """A request that is a call to a model, with its format and the model that it asks for."""

    request: Request
    format: WireFormat
    model: str


def recognise(
    formats: Sequence[WireFormat], url: str, headers: Mapping[str, str], content: bytes
) -> Recognised | None:
    """Return the request with the first format that it fits, or None if it is not a call."""
    body = parse(content)
    if not isinstance(body, dict):
        return None
    request = Request(url, *_parts_of(url), headers, body)
    for each in formats:
        fits = each.path.search(request.path) and each.has_prompt(request)
        if fits and (model := each.model(request)) is not None:
            return Recognised(request, each, model)
    return None


@lru_cache(maxsize=256)
def _parts_of(url: str) -> tuple[str, str, str, str, str]:
    """Return a URL's scheme, host with port, host name, path and query."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    return parts.scheme, host, parts.hostname or "", parts.path, parts.query
