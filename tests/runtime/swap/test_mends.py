"""Fields that a cheaper model rejects. The errors are worded as providers word theirs."""

import random

import pytest

from pytest_agentopt import Model, apply
from pytest_agentopt.runtime.swap.mends import Mend, lacks_what_the_task_needs, mend_for, mended
from tests.support.project import LIGHT_AGENT, by_skill, said
from tests.support.provider import Reply
from tests.support.unedited import gate, write

TASK = {"model": "m-3-5-20241022", "messages": [], "tools": [{"name": "look"}]}
BODY = TASK | {
    "max_tokens": 20000,
    "temperature": 0.2,
    "top_p": 0.9,
    "presence_penalty": 1,
    "stop": ["Observation:"],
    "user": "u1",
    "reasoning": {"effort": "minimal"},
    "thinking": {"type": "enabled", "budget_tokens": 9},
    "output_config": {"format": {"type": "json_schema"}},
    "response_format": {"type": "json_schema"},
}
GEMINI = {
    "contents": [],
    "generationConfig": {
        "maxOutputTokens": 65536,
        "presencePenalty": 1,
        "responseSchema": {"properties": {"thinking": {}}},
        "thinkingConfig": {"thinkingLevel": "low"},
    },
}
BEDROCK = {"messages": [], "inferenceConfig": {"maxTokens": 9000, "stopSequences": ["x"]}}


@pytest.mark.parametrize(
    ("body", "message", "mend"),
    [
        (
            BODY,
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use "
            "'max_completion_tokens' instead.",
            ("max_tokens", "rename", "max_completion_tokens"),
        ),
        (
            BODY,
            "Unsupported value: 'temperature' does not support 0.2 with this model. Only the "
            "default (1) value is supported.",
            ("temperature", "remove"),
        ),
        (
            BODY,
            "Unsupported parameter: 'stop' is not supported with this model.",
            ("stop", "remove"),
        ),
        (
            BODY,
            "Unsupported parameter: 'reasoning.effort' is not supported with this model.",
            ("reasoning.effort", "remove"),
        ),
        (
            BODY,
            "max_tokens is too large: 20000. This model supports at most 16384 completion tokens, "
            "whereas you provided 20000.",
            ("max_tokens", "at_most", 16384),
        ),
        (
            BODY,
            "max_tokens: 20000 > 8192, which is the maximum allowed number of output tokens for "
            "m-3-5-20241022",
            ("max_tokens", "at_most", 8192),
        ),
        (
            BODY,
            "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
            ("max_tokens", "at_most", 8192),
        ),
        (
            BODY,
            "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` "
            "is less than the `context_window` for this model",
            ("max_tokens", "at_most", 8192),
        ),
        (
            BODY,
            "`temperature` and `top_p` cannot both be specified for this model. Use only one.",
            ("temperature", "remove"),
        ),
        (BODY, "'m-3-5-20241022' does not support thinking.", ("thinking", "remove")),
        (
            BODY,
            "thinking.budget_tokens: Extra inputs are not permitted",
            ("thinking.budget_tokens", "remove"),
        ),
        (
            BODY,
            "Argument not supported on this model: presencePenalty",
            ("presence_penalty", "remove"),
        ),
        (
            BODY,
            {"detail": [{"loc": ["body", "user"], "msg": "Extra inputs are not permitted"}]},
            ("user", "remove"),
        ),
        (
            BODY,
            "Function tools with reasoning_effort are not supported for this model. To use "
            "function tools, use /v1/responses or set reasoning_effort to 'none'.",
            ("reasoning_effort", "set", "none"),
        ),
        (
            BODY,
            "parameter.enable_thinking must be set to false for non-streaming calls",
            ("enable_thinking", "set", False),
        ),
        (
            GEMINI,
            "Unable to submit request because it has a maxOutputTokens value of 65536 but the "
            "supported range is from 1 (inclusive) to 8193 (exclusive).",
            ("generationConfig.maxOutputTokens", "at_most", 8192),
        ),
        (
            GEMINI,
            "Thinking level is not supported for this model.",
            ("generationConfig.thinkingConfig.thinkingLevel", "remove"),
        ),
        (
            GEMINI,
            "Penalty is not enabled for models/x",
            ("generationConfig.presencePenalty", "remove"),
        ),
        (
            BEDROCK,
            "The maximum tokens you requested exceeds the model limit of 4096. Try again with a "
            "maximum tokens value that is lower than 4096.",
            ("inferenceConfig.maxTokens", "at_most", 4096),
        ),
        (
            BEDROCK,
            "This model doesn't support the stopSequences field. Remove it and try again.",
            ("inferenceConfig.stopSequences", "remove"),
        ),
        (BODY, "input length and `max_tokens` exceed context limit: 9000 + 20000 > 16000", None),
        (BODY, "This model's maximum context length is 8192 tokens. Reduce max_tokens.", None),
        (BODY, "`max_tokens` must be greater than `thinking.budget_tokens`", None),
        (BODY, "To use this model, set stream to true.", None),
        (BODY, "messages: roles must alternate between user and assistant", None),
    ],
)
def test_the_error_tells_the_mend(body, message, mend):
    error = {"error": {"message": message}} if isinstance(message, str) else message
    assert mend_for(error, body) == (mend and Mend(*mend))
    assert not lacks_what_the_task_needs(error, body)


@pytest.mark.parametrize(
    "message",
    [
        "registry.ollama.ai/library/m does not support tools",
        "No endpoints found that support tool use.",
        "Function calling is not enabled for models/m",
        "'response_format' of type 'json_schema' is not supported with this model.",
        "output_config.format: structured outputs are not supported on this model",
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
    ],
)
def test_what_changes_the_task_is_never_mended(message):
    assert mend_for(message, BODY) is None
    assert lacks_what_the_task_needs(message, BODY)


def test_no_error_leads_to_a_change_of_the_task():
    rng = random.Random(0)
    names = [*BODY, "output_config.format", "type", "stream", "tool_choice", "n"]
    forms = [
        "{} is not supported",
        "set {} to {}",
        "{} is unknown. Use {} instead",
        "{} > 1 at most",
    ]
    for _ in range(500):
        error = {"message": rng.choice(forms).format(*rng.choices(names, k=2))}
        mend = mend_for(error | {"param": rng.choice([None, *names])}, BODY)
        after = mended(BODY, [mend] if mend else [])
        kept = [*TASK, "response_format", "stream", "tool_choice", "n"]
        assert [after.get(name) for name in kept] == [BODY.get(name) for name in kept]
        assert after["output_config"]["format"] == BODY["output_config"]["format"]


def rejecting(answer):
    if "temperature" in answer.body and answer.model == "new":
        answer.error(400, "'temperature' is not supported")


def test_production_learns_a_mend_that_is_not_locked_and_says_so(server, lock, ask, caplog):
    lock(solver="new")
    server.script = rejecting
    for _ in range(3):
        with apply("agent"):
            assert ask(temperature=0).is_success
    assert [each.status for each in server.answers] == [400, 200, 200, 200]
    assert caplog.text.count("temperature removed") == 1


def test_a_field_that_the_candidate_itself_gives_is_not_mended(server, lock, ask):
    server.script = rejecting
    with lock(solver=Model("new", body={"temperature": 1})):
        assert ask().json() == {"error": {"message": "'temperature' is not supported"}}
    assert len(server.answers) == 1


def test_a_mend_that_does_not_help_is_not_kept(server, lock, ask):
    server.script = lambda answer: answer.error(400, "'temperature' is not supported")
    with lock(solver="new"):
        assert [ask(temperature=0).status_code for _ in range(2)] == [400, 400]
    assert ["temperature" in each.body for each in server.answers] == [True, False] * 2


WITH_FIELDS = """import agent, os
    body = {"model": "large", "messages": [{"role": "user", "content": question}], **FIELDS}
    reply = agent.client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    assert datapoint["answer"] + '"' in reply.raise_for_status().text
"""


def write_eval(project, fields, objective=""):
    project.write("agent.py", LIGHT_AGENT)
    body = WITH_FIELDS.replace("FIELDS", repr(fields))
    write(project, f'models={{"solver": MODELS}}, swap=True, {objective}', body)


@pytest.mark.parametrize("options", [[], ["--agentopt-concurrency=4"], ["-n2"]], ids=str)
def test_a_search_mends_reports_and_locks(project, options):
    def script(request):
        is_rejected = request.model == "medium" and request.body.keys() & {"temperature", "seed"}
        return (
            Reply(f"'{min(is_rejected)}' is unsupported", 400) if is_rejected else by_skill(request)
        )

    project.provider.script = script
    write_eval(project, {"temperature": 0}, "max_cost=0.05")

    assert "took it with temperature removed" in said(project.search(*options))

    entry = project.lock["evals"]["test_qa"]
    assert (project.served, project.combos["medium"]["score"]) == ({"solver": "medium"}, 0.8)
    assert entry["mends"] == {"solver": {"medium": [{"field": "temperature", "remove": True}]}}
    assert all(
        " 1/1000/100" in x for x in project.lock["baselines"]["test_qa"]["datapoints"].values()
    )
    project.provider.requests.clear()
    assert gate(project, "--agentopt-cache=only", *options).ret == 0
    assert gate(project, "--agentopt-cache=off").ret == 0
    assert len(project.provider.requests) == 10

    write_eval(project, {"temperature": 0, "seed": 1}, "max_cost=0.05")
    assert "seed removed. A search or a rebase locks that mend." in said(gate(project))
    project.run("--agentopt-rebase")
    assert len(project.lock["evals"]["test_qa"]["mends"]["solver"]["medium"]) == 2


def test_a_model_that_cannot_do_the_task_is_dropped_and_has_no_score(project):
    no = Reply("This model does not support tools.", 400)
    project.provider.script = lambda x: no if x.model == "medium" else by_skill(x)
    write_eval(project, {"tools": []})

    result = project.search()

    assert result.ret == 0
    assert "refused solver=medium: HTTP 400: This model does not support tools." in said(result)
    assert project.combos["medium"]["score"] is None
    assert [x.body["tools"] for x in project.provider.requests if x.model == "medium"] == [[]]
