import csv
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from pytest_agentopt import AgentoptError, replay
from pytest_agentopt.core.calls import Call
from pytest_agentopt.script import litellm_config
from pytest_agentopt.wire.outcome import CallStatus


def test_the_best_combo_has_agentopts_attributes(selector, capsys):
    results = selector().select_best()

    best = results.get_best()
    assert results.get_best_combo() == {"solver": "large"}
    assert (best.model_name, best.accuracy, best.num_samples) == ("solver=large", 0.9, 10)
    assert best.price == pytest.approx(0.1)
    assert (best.input_tokens, best.total_output_tokens) == ({"large": 10_000}, 1000)
    assert [each.datapoint_index for each in best.datapoint_results if not each.score] == [9]
    assert [each.accuracy for each in results] == [0.9, 0.8, 0.5]
    assert results.selection_cost == pytest.approx(1.11)
    assert not capsys.readouterr().out
    results.print_summary()
    assert "solver=large" in capsys.readouterr().out


def test_the_objective_picks_the_cheapest_that_is_close(selector):
    assert selector(tolerance=0.1).select_best().get_best_combo() == {"solver": "medium"}


def test_every_export_tells_the_same_story(selector):
    results = selector().select_best()
    results.to_csv("combos.csv")
    results.to_csv("trials.csv", trials=True)
    results.to_json("out.json")
    results.to_html("out.html")

    rows = list(csv.DictReader(Path("combos.csv").read_text().splitlines()))
    assert [(row["model_name"], row["accuracy"], row["is_best"]) for row in rows[:2]] == [
        ("solver=large", "0.9", "True"),
        ("solver=medium", "0.8", "False"),
    ]
    frame = results.to_dataframe()
    assert frame[frame.chosen].solver.tolist() == ["large"]
    assert frame.cost_usd.tolist() == pytest.approx([0.1, 0.01, 0.001])
    for table in ("trials.csv", results.to_dataframe(trials=True)):
        again = replay(table, "brute_force")
        assert (again.chosen, again.trials) == ({"solver": "large"}, 30)
    assert json.loads(Path("out.json").read_text())["evals"][0]["chosen"] == {"solver": "large"}
    assert "medium" in Path("out.html").read_text(encoding="utf-8")


def test_the_exported_config_names_key_variables_and_the_server(selector, provider):
    selector().select_best().export_config("litellm.yaml", {"openai": "MY_KEY"})
    params = {"model": "openai/large", "api_base": provider.url, "api_key": "os.environ/MY_KEY"}
    assert yaml.safe_load(Path("litellm.yaml").read_text()) == {
        "model_list": [{"model_name": "large", "litellm_params": params}]
    }


def test_the_exported_config_routes_by_provider_and_keeps_text_as_text():
    models = {"a\nb: c": "claude-haiku-4-5", "c": "gemini-2.5-pro", "d": "groq/llama: 3"}
    config = yaml.safe_load(litellm_config.render(models, models, {}))
    assert list(config) == ["model_list"]
    assert [tuple(each["litellm_params"].values()) for each in config["model_list"]] == [
        ("anthropic/claude-haiku-4-5", "os.environ/ANTHROPIC_API_KEY"),
        ("gemini/gemini-2.5-pro", "os.environ/GOOGLE_API_KEY"),
        ("groq/llama: 3", "os.environ/GROQ_API_KEY"),
    ]


@pytest.mark.parametrize(
    ("provider", "endpoint", "model", "params"),
    [
        ("openai", "api.openai.com/v1/chat/completions", "gpt-4o", ["openai/gpt-4o"]),
        (
            "openrouter",
            "openrouter.ai/api/v1/chat/completions",
            "google/g",
            ["openrouter/google/g"],
        ),
        ("x-ai", "api.x.ai/v1/chat/completions", "grok-4", ["xai/grok-4"]),
        (
            "azure",
            "a.openai.azure.com/openai/v1/responses",
            "d",
            ["azure/d", "https://a.openai.azure.com"],
        ),
        (
            "aws",
            "bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse",
            "m",
            ["bedrock/converse/m", "eu-west-1"],
        ),
        (
            "google",
            "aiplatform.googleapis.com/v1/projects/p/locations/l/m:x",
            "m",
            ["vertex_ai/m", "p", "l"],
        ),
        (
            "zai",
            "api.z.ai/api/v4/chat/completions",
            "glm",
            ["openai/glm", "https://api.z.ai/api/v4"],
        ),
    ],
)
def test_an_entry_names_the_provider_that_the_search_called(provider, endpoint, model, params):
    call = Call(provider, model, CallStatus.OK, roles=("solver",), endpoint=f"https://{endpoint}")
    config = litellm_config.render({"solver": "mine"}, {"solver": "mine"}, {}, [call])
    exported = yaml.safe_load(config)["model_list"][0]["litellm_params"]
    assert [value for name, value in exported.items() if name != "api_key"] == params


@pytest.mark.parametrize(
    ("sdk_url", "key"), [("", "none"), ("https://other.test/v1", "os.environ/OPENAI_API_KEY")]
)
def test_openais_key_goes_to_another_host_only_if_the_sdk_sends_it_there(monkeypatch, sdk_url, key):
    monkeypatch.setenv("OPENAI_BASE_URL", sdk_url)
    url = "https://other.test/v1/chat/completions"
    call = Call("other", "m", CallStatus.OK, roles=("solver",), endpoint=url)
    config = litellm_config.render({"solver": "m"}, {"solver": "m"}, {}, [call])
    assert yaml.safe_load(config)["model_list"][0]["litellm_params"]["api_key"] == key


def test_a_name_that_does_not_say_who_serves_it_is_refused():
    models = {"solver": "google/gemini-2.5-flash"}
    with pytest.raises(AgentoptError, match="saw no call"):
        litellm_config.render(models, models, {})


def test_prebuilt_clients_are_labelled_by_their_model(selector):
    clients = [SimpleNamespace(model=name) for name in ("small", "small", "large")]
    results = selector(models={"solver": clients}).select_best()
    assert [each.combo["solver"] for each in results] == ["large", "small", "small #2"]


def test_an_unknown_price_is_not_zero(selector):
    results = selector(model_prices=None).select_best()
    assert results.get_best().price is None
    assert results.selection_cost is None
    assert results.to_dataframe().cost_usd.isna().all()


def test_a_second_search_is_free_but_costs_the_same(selector, provider):
    reordered = [(f"question {n}", f"answer {n}") for n in reversed(range(10))]
    first, second = selector().select_best(), selector(dataset=reordered).select_best()
    assert len(provider.requests) == 30
    assert second.selection_cost == 0
    assert second.get_best().price == pytest.approx(first.get_best().price)


@pytest.mark.parametrize("field", ["model", "model_name", "id", "name"])
def test_a_call_goes_to_the_role_whose_client_names_its_model(selector, ask, field, capsys):
    class Agent:
        def __init__(self, models):
            self.clients = models.values()

        def run(self, question):
            return [ask(getattr(client, field), question) for client in self.clients][-1]

    names = {"planner": "small", "solver": "large"}
    models = {role: [SimpleNamespace(**{field: name})] for role, name in names.items()}
    selector(agent=Agent, models=models).select_best().print_summary(verbose=True)
    report = " ".join(capsys.readouterr().out.split())
    assert "solver $0.10 (99%), planner $0.001 (1%)" in report


def test_a_new_candidate_gets_a_warm_start(selector, provider):
    dataset = [(f"question {n}", f"answer {n}") for n in range(40)]
    selector(models={"solver": ["small", "large"]}, dataset=dataset).select_best()
    provider.requests.clear()

    results = selector(method="arm_elimination", dataset=dataset).select_best()

    assert {request.model for request in provider.requests} == {"medium"}
    assert {each.combo["solver"]: each.num_samples for each in results}["small"] == 40


@pytest.mark.parametrize(
    ("tolerance", "advice", "best", "challenger"),
    [
        (0.02, "keep", "large", None),
        (0.15, "unproven", "large", {"solver": "medium"}),
        (0.39, "switch", "medium", None),
    ],
)
def test_a_script_gets_the_same_advice_as_an_eval(selector, tolerance, advice, best, challenger):
    today = {"current": {"solver": "large"}, "monthly_volume": 100, "tolerance": tolerance}

    results = selector(**today).select_best()

    assert (results.advice, results.challenger) == (advice, challenger)
    assert results.get_best_combo() == {"solver": best}
