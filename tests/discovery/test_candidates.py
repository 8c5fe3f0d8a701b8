"""Discovery suggests only models that have answered a request of their role."""

import re

import pytest

from tests.support.project import LIGHT_AGENT, said
from tests.support.provider import Reply
from tests.support.tool_loop import say
from tests.support.unedited import write

AS_GPT = 'ask("gpt-4o", question)'


@pytest.mark.parametrize(
    ("reply", "reason", "options"),
    [
        (Reply("The model `medium` does not exist", 404), "does not exist", []),
        (Reply("This is not a chat model", 400), "not a chat model", ["-n1"]),
        (Reply(""), "held no text", []),
        (Reply("down", 500), "HTTP 500", ["--agentopt-cache=off"]),
    ],
)
def test_a_model_that_does_not_answer_is_left_out(project, reply, reason, options):
    project.write("agent.py", LIGHT_AGENT)
    project.provider.script = lambda request: reply if request.model == "medium" else "text"
    write(project, body="solve(question)")

    result = project.run("--agentopt-discover", "--agentopt-json=out.json", *options)

    [role] = project.result["roles"]
    assert (result.ret, role["cheaper"], role["calls"]) == (0, ["small"], 5)
    assert reason in role["left_out"]["medium"]
    assert "Left out medium" in said(result)
    assert project.json["spent_usd"] == pytest.approx(project.bill)
    assert f"That check cost ${round(project.bill - 0.5, 3):g}." in said(result)


def test_only_listed_models_with_no_shutdown_date_are_tried(project, server, monkeypatch):
    def script(answer):
        if answer.path != "/v1/models":
            say(answer, "text")
            return
        dates = {"gpt-4o": None, "gpt-4o-mini": None, "gpt-4.1-nano": "2027-01-01"}
        answer.json({"data": [{"id": x, "shutdown_date": y} for x, y in dates.items()]})

    server.script = script
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    write(project, body=AS_GPT)

    result = project.run("--agentopt-discover")

    assert '["gpt-4o", "gpt-4o-mini"],' in said(result)
    assert "Left out gpt-4.1-nano: it is to be shut down on 2027-01-01." in said(result)
    assert {each.model for each in server.answers} == {"gpt-4o", "gpt-4o-mini", ""}
    assert len({each.request_headers["authorization"] for each in server.answers}) == 1


def test_the_marker_has_a_tolerance_and_a_volume_but_keeps_the_users_own(project):
    write(project, "tolerance=0.1", "solve(question)")

    marker = re.search(r"(?ms)^@pytest.*?^\)$", project.run("--agentopt-discover").stdout.str())[0]

    assert re.findall(r"(tolerance|monthly_volume)=([\d._]+)", marker) == [
        ("tolerance", "0.1"),
        ("monthly_volume", "100_000"),
    ]
