from pathlib import Path

import pytest
import yaml

CLAUDE = {"provider": "anthropic", "model": "claude-haiku-4-5"}
GPT = {"provider": "openai-api", "model": "gpt-4o"}
LOCAL = "http://localhost:1/v1"


@pytest.fixture
def updated(export):
    def update(text=None):
        if text is not None:
            Path("config.yaml").write_text(text)
        assert export("hermes", "--to", "config.yaml").status == 0
        assert export("hermes", "--to", "config.yaml", "--check").status == 0
        return yaml.safe_load(Path("config.yaml").read_text())

    return update


@pytest.mark.parametrize("role", ["solver", "vision"])
def test_a_single_role_is_the_default(export, lock, role):
    lock({role: "gpt-4o", "turns": 4}, {role: "claude-haiku-4-5", "turns": 4})
    assert export("hermes").data == {
        "model": {"provider": "openai-api", "default": "gpt-4o"},
        "fallback_providers": [CLAUDE],
    }


def test_roles_fill_the_slots_of_their_names_each_with_its_fallbacks(export, lock):
    combo = {"delegation": "gpt-4o", "compression": "gpt-4o", "agent": "claude-haiku-4-5"}
    lock(combo, dict.fromkeys(combo, "claude-haiku-4-5"))
    assert export("hermes").data == {
        "model": {"provider": "anthropic", "default": "claude-haiku-4-5"},
        "delegation": {**GPT, "fallback_providers": [CLAUDE]},
        "auxiliary": {"compression": {**GPT, "fallback_chain": [CLAUDE]}},
    }


def test_roles_with_other_names_are_placed_by_an_option(export, lock):
    lock({"planner": "o3", "solver": "gpt-4o", "style": "terse"})
    assert "--slot style=delegation" in export("hermes").err
    assert "Did you mean 'vision'" in export("hermes", "--slot", "solver=visoin").err
    config = export("hermes", "--slot", "solver=delegation", "--slot", "style=none").data
    assert config == {"model": {"provider": "openai-api", "default": "o3"}, "delegation": GPT}


def test_another_endpoint_is_custom_and_gets_only_its_own_key(export, lock):
    own = {"name": "m", "base_url": LOCAL, "key_env": "MY_KEY"}
    lock({"a": own}, {"a": {**own, "name": "n"}}, {"a": {"name": "o", "base_url": LOCAL}})
    custom = {"provider": "custom", "base_url": LOCAL}
    assert export("hermes").data == {
        "model": {**custom, "default": "m", "api_key": "${MY_KEY}"},
        "fallback_providers": [
            {**custom, "model": "n", "key_env": "MY_KEY"},
            {**custom, "model": "o", "api_key": "none"},
        ],
    }


@pytest.mark.parametrize("more", [{"body": {"seed": 1}}, {"key_env": "MY_KEY"}])
def test_what_hermes_has_no_key_for_is_refused(export, lock, more):
    lock({"solver": {"name": "gpt-4o", **more}})
    assert f"solver=label0 of qa has a {next(iter(more))}" in export("hermes").err


@pytest.mark.parametrize(
    "model",
    [
        '""',
        "old-model",
        f"{{provider: openai-api, model: old, base_url: '{LOCAL}'}}",
        f"\n  provider: custom\n  base_url: {LOCAL}\n  api_key: k\n  api_mode: anthropic_messages",
    ],
)
def test_nothing_of_the_last_models_host_is_left(updated, lock, model):
    lock({"solver": "gpt-4o"})
    assert updated(f"model: {model}\n") == {
        "model": {"provider": "openai-api", "default": "gpt-4o"}
    }


def test_a_model_of_unknown_provider_keeps_the_files(updated, export, lock):
    lock({"solver": "my-own"})
    mine = {"provider": "custom", "base_url": LOCAL, "api_key": "k"}
    assert updated(yaml.dump({"model": mine})) == {"model": {**mine, "default": "my-own"}}
    assert "no provider of Hermes is known to serve my-own" in export("hermes").err


def test_only_our_own_stale_entries_are_removed(updated, lock):
    mine = {"provider": "nous", "model": "mine"}
    users = {"fallback_providers": [mine], "delegation": {"max_iterations": 9}}
    combo = {"agent": "o3", "delegation": "o3", "vision": "o3", "mcp": "o3"}
    lock(combo, dict.fromkeys(combo, "gpt-4o"))
    assert updated(yaml.dump(users))["fallback_providers"] == [GPT, mine]
    text = Path("config.yaml").read_text()
    before, _, after = text.rpartition("model: o3")

    lock({"agent": "o3"})

    assert updated(f"{before}model: by-hand{after}") == {
        **users,
        "model": {"provider": "openai-api", "default": "o3"},
        "auxiliary": {"mcp": {"provider": "openai-api", "model": "by-hand"}},
    }
