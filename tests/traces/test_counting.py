"""Each call counts once, and what is unknown is null."""

import json
import random
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price

from tests.support.traces import call, counts, otlp, span, usage

AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.request.model": "gpt-4o"}
TOOL = {"gen_ai.operation.name": "execute_tool"}
EMBEDDING = {
    "openinference.span.kind": "EMBEDDING",
    "embedding.model_name": "text-embedding-3-small",
    "llm.token_count.prompt": 7,
}
REPLY_ID = {"gen_ai.response.id": "r1"}
CASES = {
    "nested": ([span("a", "", call((900, 90))), span("b", "a", call())], (1, 100, 10)),
    "usage outside": ([span("a", "", call()), span("b", "a", call(None))], (1, 100, 10)),
    "a call's tool calls a model": (
        [span("a", "", call()), span("t", "a", TOOL), span("b", "t", call())],
        (2, 200, 20),
    ),
    "one reply id": (
        [span("a", "", call() | REPLY_ID), span("b", "", call() | REPLY_ID)],
        (1, 100, 10),
    ),
    "side by side": ([span("a", "", call()), span("b", "", call(), name="other")], (1, 100, 10)),
    "parallel": ([span("a", "", call()), span("b", "", call())], (2, 200, 20)),
    "a total over bare calls": (
        [
            span("r", "", AGENT | usage(50, 5)),
            span("a", "r", call(None)),
            span("b", "r", call(None)),
        ],
        (2, 50, 5),
    ),
    "only a total": ([span("r", "", call() | AGENT)], (None, 100, 10)),
    "one call unmeasured": ([span("a", "", call()), span("b", "", call(None))], (2, None, None)),
    "absurd": ([span("a", "", call((10**300, 10)))], (1, None, 10)),
    "zeros": ([span("a", "", call((0, 0)))], (1, None, None)),
    "retried": (
        [span("a", "", call(None), status={"code": 2}), span("b", "", call())],
        (1, 100, 10),
    ),
    "embedding": ([span("a", "", call()), span("e", "a", EMBEDDING)], (2, 107, 10)),
    "own parent": ([span("a", "a", call())], (1, 100, 10)),
}


@pytest.mark.parametrize("case", CASES)
def test_each_call_counts_once(run_import, case):
    spans, expected = CASES[case]
    assert counts(run_import([otlp(*spans)]).row) == expected


@pytest.mark.parametrize(
    ("attributes", "usd", "why"),
    [
        (call((1000, 100)), 0.0035, "Cost in production: $0.0035."),
        (call((1000, 100)) | {"gen_ai.usage.cache_read.input_tokens": 800}, 0.0025, "$0.0025"),
        (call() | {"gen_ai.usage.cost": 0.5}, 0.5, "$0.50"),
        (call(model="ours") | {"gen_ai.usage.cost": 0}, None, "no price is known for 'ours'"),
        (call(None), None, "a call lacks a token count"),
        (call() | {"llm.usage.total_tokens": 500}, None, "neither input nor output"),
    ],
)
def test_a_cost_is_recorded_or_listed_or_null(run_import, attributes, usd, why):
    result = run_import([otlp(span("a", "", attributes))])
    assert result.row["cost_usd"] == pytest.approx(usd)
    assert why in result.said


@pytest.mark.parametrize(
    ("model", "attributes", "provider", "parts"),
    [
        ("openai/gpt-oss-120b", {"gen_ai.provider.name": "groq"}, "groq", {}),
        ("openai/gpt-oss-120b", {"llm.provider": "Groq"}, "groq", {}),
        ("gpt-4o", {"gen_ai.system": "langchain"}, "openai", {}),
        (
            "gpt-realtime",
            {
                "gen_ai.usage.text.input_tokens": 400,
                "gen_ai.usage.audio.input_tokens": 600,
                "gen_ai.usage.text.cache_read.input_tokens": 100,
                "gen_ai.usage.audio.cache_read.input_tokens": 200,
                "gen_ai.usage.audio.output_tokens": 80,
            },
            "openai",
            {
                "input_audio_tokens": 600,
                "cache_read_tokens": 300,
                "cache_audio_read_tokens": 200,
                "output_audio_tokens": 80,
            },
        ),
    ],
)
def test_a_call_is_priced_by_provider_and_medium(run_import, model, attributes, provider, parts):
    row = run_import([span("a", "", call((1000, 100), model=model) | attributes)]).row
    listed = calc_price(
        Usage(input_tokens=1000, output_tokens=100, **parts),
        model,
        provider_id=provider,
        genai_request_timestamp=datetime.fromtimestamp(1_750_000_000, UTC),
    )
    assert row["cost_usd"] == pytest.approx(float(listed.total_price))


def test_a_service_tier_is_not_priced_as_standard(run_import):
    def cost(tier):
        attributes = call(model="gpt-5") | {"openai.response.service_tier": tier}
        return run_import([span("a", "", attributes)]).row["cost_usd"]

    assert cost("priority") != cost("default") > 0


def test_a_task_that_ended_in_a_failure_has_no_output(run_import):
    failed = span("b", "", call(None, answered=""), start=5, status={"code": "STATUS_CODE_ERROR"})
    result = run_import([otlp(span("a", "", call(answered="A plan.")), failed)])
    assert result.row["output"] is None
    assert "no answer is recorded" in result.said


@pytest.mark.parametrize("seed", range(15))
def test_wrapping_repeating_and_scattering_spans_changes_nothing(run_import, seed):
    chance, spans, expected = random.Random(seed), [], {}
    for trace in map(str, range(1, 5)):
        made = [
            (chance.randint(1, 999), chance.randint(1, 99)) for _ in range(chance.randint(1, 4))
        ]
        total = tuple(map(sum, zip(*made, strict=True)))
        expected[trace] = (f"q{trace}", f"a{len(made) - 1}", len(made), *total)
        spans.append(span("root", "", AGENT | usage(*total), trace))
        for step, tokens in enumerate(made):
            parent, real = "root", call(tokens, f"q{trace}", f"a{step}")
            for layer in [
                *chance.choices([real, {}, call(None, "", "")], k=chance.randint(0, 3)),
                real,
            ]:
                spans.append(span(f"s{len(spans)}", parent, layer, trace, start=step, end=step + 1))
                parent = spans[-1]["spanId"]
    spans += chance.choices(spans, k=5)
    chance.shuffle(spans)

    rows = run_import([otlp(x) for x in spans[::2]], json.dumps(otlp(*spans[1::2]), indent=1)).rows

    assert {row["id"]: (row["input"], row["output"], *counts(row)) for row in rows} == expected
