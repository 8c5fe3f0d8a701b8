"""Tells who serves a model, in LiteLLM's names for providers."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pytest_agentopt.metering.pricing import price_list

# This maps the price list's name for a provider, or a framework's prefix, to LiteLLM's name.
PROVIDERS = {
    **{name: name for name in ("openai", "anthropic", "openrouter", "groq", "mistral", "deepseek")},
    **{name: name for name in ("cerebras", "perplexity", "gemini", "bedrock", "azure", "ollama")},
    **{name: name for name in ("xai", "together_ai", "fireworks_ai", "cohere_chat")},
    **{name: name for name in ("vertex_ai", "ollama_chat", "hosted_vllm")},
    "x-ai": "xai",
    "together": "together_ai",
    "fireworks": "fireworks_ai",
    "aws": "bedrock",
    "cohere": "cohere_chat",
    "google": "gemini",
    "google-gla": "gemini",
}
_KEY_VARIABLES = {"gemini": "GOOGLE_API_KEY", "cohere_chat": "COHERE_API_KEY"}
_WITHOUT_API_KEY = ("bedrock", "vertex_ai", "ollama", "ollama_chat")
# Each pattern matches the start of the names of that provider's models.
_USUAL_NAMES = {
    "bedrock": r"arn:aws|([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere|openai|qwen|deepseek)\.",
    "anthropic": r"claude",
    "gemini": r"gemini",
    "openai": r"gpt-|o\d|chatgpt|ft:",
}


class Served(NamedTuple):
    """A provider, and a model as it serves it."""

    provider: str
    name: str  # The model's name, as that provider spells it.
    is_a_guess: bool = False


def by_name(model: str) -> Served | None:
    """Return who serves a model going by its prefix or its name, or None if neither tells."""
    prefix, name = re.match(r"(?s)(?:([\w-]+)[:/])?(.*)", model).groups()  # type: ignore[union-attr]
    # Only OpenRouter writes google/..., so that one does not name a provider.
    if prefix in PROVIDERS and not model.startswith("google/"):
        return Served(PROVIDERS[prefix], name)
    usual = (provider for provider, start in _USUAL_NAMES.items() if re.match(start, model))
    return next((Served(provider, model) for provider in usual), None)


def by_seller(model: str, seller: str) -> Served | None:
    """Return how LiteLLM names a model that `seller` serves, or None if it lacks that provider.

    `seller` is the price list's name for the provider.
    """
    if seller not in PROVIDERS:
        return None
    if seller == "google" and "claude" in model:
        return Served("vertex_ai", model.removeprefix("vertex_ai/"))
    named = by_name(model)
    # The price list has one name for several of LiteLLM's, such as gemini and vertex_ai.
    is_named = named and (named.provider == PROVIDERS[seller] or named.provider == "vertex_ai")
    return named if is_named else Served(PROVIDERS[seller], model)


def by_lists(model: str) -> Served | None:
    """Return who serves a model going by its name, or else by the price list.

    Many hosts serve open weights under one name, so for those the answer is marked as a guess.
    """
    if named := by_name(model):
        is_plain = model.startswith(f"{named.provider}/") or named.provider == "bedrock"
        return named._replace(is_a_guess=price_list.has_open_weights(model) and not is_plain)
    entry = price_list.find(model, None)
    if entry is None:
        return None
    # A maker's name in front, with no provider's before it, is how OpenRouter writes models.
    listed = by_seller(model, "openrouter" if "/" in model else entry.provider.id)
    return listed and listed._replace(is_a_guess="/" in model or price_list.has_open_weights(model))


def key_variable(provider: str, given: Mapping[str, str] | None = None) -> str | None:
    """Return the variable that holds the provider's key, or None if it needs no key.

    `given` maps any name of a provider to the user's own variable, which wins.
    """
    aliases = [provider, *(name for name, ours in PROVIDERS.items() if ours == provider)]
    usual = _KEY_VARIABLES.get(provider) or f"{provider.upper()}_API_KEY"
    own = next(filter(None, map((given or {}).get, aliases)), None)
    return own or (None if provider in _WITHOUT_API_KEY else usual)
