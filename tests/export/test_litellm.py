from pathlib import Path

import pytest
import yaml

from tests.support.provider import Reply
from tests.support.providers import KEY

OPENROUTER = {"openai/gpt-4o": "openrouter/openai/gpt-4o"}


def params(config):
    return {each["model_name"]: each["litellm_params"] for each in config["model_list"]}


def test_each_role_is_a_model_name_with_its_fallbacks(export, lock):
    lock(
        {"planner": "gpt-4o", "solver": "gpt-4o", "turns": 4},
        {"planner": "gpt-4o", "solver": "claude-haiku-4-5", "turns": 4},
    )
    said = export("litellm")
    openai = {"model": "openai/gpt-4o", "api_key": "os.environ/OPENAI_API_KEY"}
    claude = {"model": "anthropic/claude-haiku-4-5", "api_key": "os.environ/ANTHROPIC_API_KEY"}
    assert params(said.data) == {"planner": openai, "solver": openai, "solver-fallback-1": claude}
    assert said.data["router_settings"] == {"fallbacks": [{"solver": ["solver-fallback-1"]}]}
    assert "turns=4 of qa is left out" in said.err


@pytest.mark.parametrize(
    ("label", "called", "model", "note"),
    [
        ("openai/gpt-4o", None, "openai/gpt-4o", ""),
        ("openai:gpt-4o", {"gpt-4o-2024-08-06": "openai/gpt-4o"}, "openai/gpt-4o", ""),
        ("openai/gpt-4o", OPENROUTER, "openrouter/openai/gpt-4o", ""),
        ("openrouter/openai/gpt-4o", OPENROUTER, "openrouter/openai/gpt-4o", ""),
        ("gpt-4o", {"gpt-4o": "azure/gpt-4o"}, "azure/gpt-4o", ""),
        ("gpt-4o", {"gpt-4o": "prices['gpt-4o']"}, "openai/gpt-4o", ""),
        ("openai/gpt-oss-20b", {"openai/gpt-oss-20b": "groq/x"}, "groq/openai/gpt-oss-20b", ""),
        ("grok-4", None, "xai/grok-4", ""),
        ("google/gemini-2.5-flash", None, "openrouter/google/gemini-2.5-flash", "is taken to be"),
        ("gpt-oss-120b", None, "openai/gpt-oss-120b", "is taken to be"),
        ("my-own", None, "openai/my-own", "nothing tells who serves"),
    ],
)
def test_the_provider_is_known_or_the_doubt_is_said(export, lock, label, called, model, note):
    lock({"solver": label}, called=called)
    said = export("litellm")
    assert params(said.data)["solver"]["model"] == model
    assert note in said.err if note else not said.err


def test_a_fallback_stays_on_the_reseller_that_the_eval_called(export, lock):
    lock({"solver": "openai/gpt-4o"}, {"solver": "anthropic/claude-haiku-4.5"}, called=OPENROUTER)
    fallback = params(export("litellm").data)["solver-fallback-1"]
    assert fallback["model"] == "openrouter/anthropic/claude-haiku-4.5"


def test_the_baseline_tells_a_model_from_a_parameter_or_a_label(export, lock):
    called = {"gpt-4o": "openai/gpt-4o"}
    lock({"solver": "gpt-4o", "style": "terse"}, called=called, roles=["solver"])
    assert list(params(export("litellm").data)) == ["solver"]
    lock({"solver": "strong"}, called=called, roles=["solver"])
    assert export("litellm").status == 1
    lock({"solver": "gpt-4o-cold"}, called=called, roles=["solver"])
    assert "solver=gpt-4o-cold of qa seems to be a label" in export("litellm").err


def test_a_users_entry_keeps_its_limits_and_not_its_last_host(export, lock):
    Path("c.yaml").write_text(
        "model_list:\n- model_name: solver\n  litellm_params:\n    model: openai/llama\n"
        f"    api_base: http://localhost:1\n    api_key: {KEY}\n    rpm: 5  # Our tier\n"
        "router_settings: {fallbacks: [{solver: [mine]}]}\n"
    )
    lock({"solver": "gpt-4o"}, {"solver": "o3"})
    said = export("litellm", "--to", "c.yaml")
    config = yaml.safe_load(text := Path("c.yaml").read_text())
    key = "os.environ/OPENAI_API_KEY"
    assert params(config)["solver"] == {"model": "openai/gpt-4o", "api_key": key, "rpm": 5}
    assert config["router_settings"]["fallbacks"] == [{"solver": ["solver-fallback-1", "mine"]}]
    assert f"    # api_key: {KEY}\n" in text
    assert "no longer has the api_base" in said.err


def test_a_users_host_stays_for_a_model_of_unknown_provider(export, lock):
    mine = {"model": "hosted_vllm/old", "api_base": "http://localhost:1", "api_key": "os.environ/K"}
    Path("c.yaml").write_text(
        yaml.dump({"model_list": [{"model_name": "a", "litellm_params": mine}]})
    )
    lock({"a": "my-own"})
    export("litellm", "--to", "c.yaml")
    config = yaml.safe_load(Path("c.yaml").read_text())
    assert params(config) == {"a": {**mine, "model": "hosted_vllm/my-own"}}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": "o3", "body": {"text": {"verbosity": None}}}, "removes a nested field"),
        ({"name": "gemini-2.5-pro", "body": {"seed": 1}}, "has a body"),
        ({"name": "m", "base_url": "http://localhost:1/v1?api-version=1"}, "has a query"),
    ],
)
def test_a_request_that_litellm_would_not_send_is_refused(export, lock, model, message):
    lock({"solver": model})
    said = export("litellm")
    assert (said.status, said.out) == (1, "")
    assert message in said.err


@pytest.mark.frameworks
def test_litellm_serves_the_export_and_falls_back(export, lock, litellm, provider, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-dummy-mine")
    body = {"seed": 1, "temperature": None}
    own = {"name": "own", "base_url": provider.url, "key_env": "MY_KEY", "body": body}
    lock({"solver": "gpt-4o"}, {"solver": own}, {"solver": {"name": "o", "base_url": provider.url}})
    config = export("litellm").data
    router = litellm.Router(config["model_list"], **config["router_settings"], num_retries=0)
    down = []
    provider.script = lambda request: Reply(request.model, 503 if request.model in down else 200)

    for _ in range(3):
        asked = {"messages": [{"role": "user", "content": "hi"}], "temperature": 0.5, "seed": 2}
        down.append(router.completion("solver", **asked).choices[0].message.content)

    assert down == ["gpt-4o", "own", "o"]
    sent = [
        (each.headers["authorization"], each.body["seed"], each.body.get("temperature"))
        for each, _ in provider.billed
    ]
    assert sent == [
        ("Bearer sk-dummy-key-for-tests", 2, 0.5),
        ("Bearer sk-dummy-mine", 1, None),
        ("Bearer none", 2, 0.5),
    ]


def write_entry(name="solver", model_info=None, **given):
    entry = {"model_name": name, "litellm_params": given, "model_info": model_info or {"id": "1"}}
    Path("c.yaml").write_text(yaml.dump({"model_list": [entry]}))


def exported(export):
    said = export("litellm", "--to", "c.yaml")
    assert said.status == 0, said.err
    return yaml.safe_load(Path("c.yaml").read_text()), said.err


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4o-mini"])
def test_the_users_body_gateway_and_key_stay_within_one_provider(export, lock, model):
    own = {"api_base": "http://localhost:1", "api_key": "os.environ/G", "extra_body": {"store": 0}}
    write_entry(model="openai/gpt-4o", **own)
    lock({"solver": model})
    assert params(exported(export)[0])["solver"] == {"model": f"openai/{model}", **own}


def test_what_an_export_wrote_goes_with_its_candidate_and_the_users_stays(export, lock):
    own = {"extra_body": {"store": False}, "additional_drop_params": ["user"]}
    write_entry(model="openai/gpt-4o", **own)
    body = {"reasoning_effort": "none", "temperature": None}
    lock({"solver": {"name": "gpt-4o", "base_url": "http://localhost:1", "body": body}})
    first = params(exported(export)[0])["solver"]
    assert first["extra_body"] == {"store": False, "reasoning_effort": "none"}
    assert (first["reasoning_effort"], first["additional_drop_params"]) == (
        "none",
        ["user", "temperature"],
    )
    assert export("litellm", "--to", "c.yaml", "--check").status == 0
    lock({"solver": "gpt-4o"})
    key = "os.environ/OPENAI_API_KEY"
    assert params(exported(export)[0])["solver"] == {
        "model": "openai/gpt-4o",
        "api_key": key,
        **own,
    }


@pytest.mark.parametrize(("model", "stay"), [("gpt-4o", True), ("gpt-4o-mini", False)])
def test_a_models_prices_go_with_it(export, lock, model, stay):
    write_entry(model="openai/gpt-4o", input_cost_per_token=1, model_info={"base_model": "gpt-4o"})
    lock({"solver": model})
    config, notes = exported(export)
    for name in ("input_cost_per_token", "base_model"):
        assert (name in str(config), name in notes) == (stay, not stay)


@pytest.mark.parametrize(
    "own_models",
    [{"planner": ["big"], "solver": ["big"]}, {"solver": ["big"], "(no role)": ["big"]}, {}],
)
def test_a_model_that_a_proxy_cannot_tell_the_role_of_gets_a_note(export, lock, own_models):
    lock({"planner": {"name": "o3"}, "solver": {"name": "gpt-4o"}}, own_models=own_models)
    said = export("litellm")
    assert "model_group_alias" not in said.out
    assert "cannot tell them apart" in said.err if own_models else "must ask the proxy" in said.err


def test_mends_are_exported_where_the_format_can_hold_them(export, lock):
    mends = [{"field": "temperature", "remove": True}, {"field": "max_tokens", "at_most": 9}]
    lock({"solver": {"name": "gpt-4o"}}, mends={"solver": {"gpt-4o": mends}})
    said = export("litellm")
    assert params(said.data)["solver"]["additional_drop_params"] == ["temperature"]
    assert "needs max_tokens lowered to 9" in said.err
    assert "needs temperature removed" in export("env").err


@pytest.mark.frameworks
def test_litellm_serves_the_unedited_agent_and_falls_back(export, lock, litellm, provider):
    write_entry("gpt-4o", model="openai/gpt-4o")
    own_models = {"solver": ["gpt-4o"]}
    lock(
        {"solver": {"name": "gpt-4o-mini"}}, {"solver": {"name": "gpt-4.1"}}, own_models=own_models
    )
    config, _ = exported(export)
    router = litellm.Router(config["model_list"], **config["router_settings"], num_retries=0)
    down = []
    provider.script = lambda request: Reply(request.model, 503 if request.model in down else 200)

    for _ in range(2):
        reply = router.completion("gpt-4o", [{"role": "user", "content": "hi"}])
        down.append(reply.choices[0].message.content)

    assert down == ["gpt-4o-mini", "gpt-4.1"]
    assert params(config)["gpt-4o"] == {"model": "openai/gpt-4o"}
    lock({"solver": "gpt-4o-mini"})
    assert "gpt-4o" not in str(exported(export)[0].get("router_settings"))
