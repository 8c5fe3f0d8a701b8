"""Asks a model for text on a selector's behalf, metered and cached like any other call."""

import os
from contextlib import closing, suppress
from typing import Any

from pytest_agentopt.metering.ledger import Bill
from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.metering.scope import Scope
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.wire.formats.fields import dig

_TIMEOUT_S = 120.0
_ATTEMPTS = 3
_MOST_OUTPUT_TOKENS = 4096


def ask_model(meter: Meter, prices: PriceBook, model: str, prompt: str) -> tuple[str, float]:
    """Return the model's reply and the USD spent, or raise `AgentoptError` or a `Stop`.

    The provider comes from the model's name, and its key and base URL from its SDK's variables.
    """
    import httpx

    url, headers, body = _request(model, prompt)
    ledger = meter.open(Scope(prices=prices, sample="proposer"))
    with closing(ledger), ledger.owning(), httpx.Client(timeout=_TIMEOUT_S) as client:
        for _ in range(_ATTEMPTS):  # The meter's back-off spaces them.
            with suppress(httpx.HTTPError):
                response = client.post(url, headers=headers, json=body)
                if response.status_code != 429 and not response.is_server_error:
                    break
    bill = ledger.close()
    if not bill.calls or bill.failure or not response.is_success:
        raise AgentoptError(f"the proposer's model {model!r} did not answer: {_why(bill)}")
    return _text(response.json()), bill.spent_usd


def _request(model: str, prompt: str) -> tuple[str, dict[str, str], dict[str, object]]:
    """Return the URL, headers and body that ask this model."""
    env = os.environ.get
    messages = [{"role": "user", "content": prompt}]
    name = model.lower()
    # With only an OpenAI-compatible server set up, that server is the way to every model.
    only_compatible = bool(env("OPENAI_BASE_URL"))
    anthropic_url, anthropic_key = env("ANTHROPIC_BASE_URL"), env("ANTHROPIC_API_KEY")
    gemini_url = env("GOOGLE_GEMINI_BASE_URL")
    gemini_key = env("GOOGLE_API_KEY") or env("GEMINI_API_KEY")
    if name.startswith("claude") and (anthropic_url or not only_compatible):
        base = _base(anthropic_url, anthropic_key, "https://api.anthropic.com", "ANTHROPIC_API_KEY")
        return (
            f"{base}/v1/messages",
            {"x-api-key": anthropic_key or "none", "anthropic-version": "2023-06-01"},
            {"model": model, "max_tokens": _MOST_OUTPUT_TOKENS, "messages": messages},
        )
    if name.startswith("gemini") and (gemini_url or not only_compatible):
        default = "https://generativelanguage.googleapis.com"
        base = _base(gemini_url, gemini_key, default, "GEMINI_API_KEY")
        return (
            f"{base}/v1beta/models/{model}:generateContent",
            {"x-goog-api-key": gemini_key or "none"},
            {"contents": [{"role": "user", "parts": [{"text": prompt}]}]},
        )
    key = env("OPENAI_API_KEY")
    base = _base(env("OPENAI_BASE_URL"), key, "https://api.openai.com/v1", "OPENAI_API_KEY")
    return (
        f"{base}/chat/completions",
        {"authorization": f"Bearer {key or 'none'}"},
        {"model": model, "messages": messages},
    )


def _base(url: str | None, key: str | None, default: str, key_variable: str) -> str:
    if not url and not key:
        raise AgentoptError(f"the proposer's model needs a key. Set {key_variable}.")
    return (url or default).rstrip("/")


def _why(bill: Bill) -> str:
    return bill.failure or (bill.calls[-1].message if bill.calls else "no call was made")


def _text(reply: dict[str, list[object]]) -> str:
    """Return the text of a reply from OpenAI, Gemini or Anthropic."""
    if choices := reply.get("choices"):
        return str(dig(choices[0], "message", "content") or "")
    candidates = reply.get("candidates")
    parts = dig(candidates[0], "content", "parts") if candidates else reply.get("content")
    return "".join(dig(part, "text") or "" for part in parts or () if not dig(part, "thought"))


def ask_client(
    client: Any, meter: Meter, prices: PriceBook, model: str, prompt: str
) -> tuple[str, float]:
    """Do as `ask_model` does, but through the user's `openai` client."""
    messages = [{"role": "user", "content": prompt}]
    with closing(meter.open(Scope(prices=prices, sample="proposer"))) as ledger, ledger.owning():
        reply = client.chat.completions.create(model=model, messages=messages)
    return reply.choices[0].message.content or "", ledger.close().spent_usd
