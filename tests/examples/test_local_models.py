"""The example's own logic, against a stand-in for llama.cpp. Its README has a real run."""

import pytest

from tests.support.provider import Provider
from tests.support.tool_loop import say


@pytest.fixture
def llama():
    with Provider(lambda request: "Paris") as server:

        class Handler(server.RequestHandlerClass):
            def do_GET(self):
                calls = len(server.billed)
                body = (
                    f"llamacpp:prompt_tokens_total {7 + calls * 1000}\n"
                    f"llamacpp:tokens_predicted_total {calls * 100}\n"
                ).encode()
                self.send_response(200)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        server.RequestHandlerClass = Handler
        yield server


def test_it_compares_metered_tokens_with_each_servers(project, copy_example, llama, monkeypatch):
    # Both models are on one server, whose counters then match only the model that ran.
    for name in ("SMOLLM2_135M_URL", "SMOLLM2_360M_URL"):
        monkeypatch.setenv(name, llama.url.removesuffix("/v1"))

    evals = copy_example("local_models") / "test_local.py"
    run = project.search(evals, "--agentopt-combo=solver=smollm2-135m")

    run.stdout.fnmatch_lines(
        ["smollm2-135m: metered 40000 tokens in and 4000 out*: equal", "smollm2-360m: *: DIFFERENT"]
    )


def test_its_swaps_reach_both_models(project, copy_example, server, monkeypatch):
    counters = [b"llamacpp:prompt_tokens_total 0\nllamacpp:tokens_predicted_total 0\n"]
    server.script = lambda x: say(x, "Paris") if x.model else setattr(x, "chunks", counters)
    for name in ("SMOLLM2_135M_URL", "SMOLLM2_360M_URL"):
        monkeypatch.setenv(name, server.url)

    assert project.search(copy_example("local_models") / "test_swapped.py").ret == 0

    assert {each.model for each in server.answers if each.model} == {"smollm2-135m", "smollm2-360m"}
    assert [each["label"] for each in project.result["per_step"]] == ["late", "checked"]
