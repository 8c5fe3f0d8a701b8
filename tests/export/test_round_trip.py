"""`--to` on YAML as people write it."""

import random
import re
from pathlib import Path

import pytest
import yaml

LABELS = ["gpt-4o", "claude-haiku-4-5", "groq/a: b", "no", "1e3", "007", "a #b", "*x", "é'\"", "o3"]
OTHERS = [
    "flag: yes\nmode: 0755\nnothing: ~\nblank:\nnull_word: null\n",
    "flow: { a: 1,  b: [x, 'y'] }\n",
    "prompt: |\n  # Not a comment\n\n  Text\n",
    "long: one two\n  three four\n",
    "base: &base\n      deep: True\nmerged:\n  <<: *base\n",
    'quoted: "caf\\u00e9"\nlist:\n-   a\n-   b\n',
]
OWN = {
    "hermes": {
        "model": {"default": "old", "provider": "nous", "streaming": False},
        "fallback_providers": [{"provider": "nous", "model": "mine"}],
        "auxiliary": {"vision": {"timeout": 9}},
    },
    "litellm": {
        "model_list": [{"model_name": "mine", "litellm_params": {"model": "openai/mine"}}],
        "router_settings": {"fallbacks": [{"mine": ["mine"]}], "timeout": 9},
    },
}


def commented(text, rng):
    lines = []
    for line in text.splitlines():
        if rng.random() < 0.2:
            lines.append(f"{rng.choice(['', '  ', chr(10)])}# note {rng.random()}")
        is_free = "#" not in line and rng.random() < 0.2
        lines.append(f"{line}  # note {rng.random()}" if is_free else line)
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", OWN)
def test_any_run_of_exports_keeps_the_users_part(export, lock, kind, seed):
    rng, file = random.Random(seed), Path("config.yaml")
    others = rng.sample(OTHERS, 3)
    own = [yaml.dump({k: x}, indent=rng.choice([2, 4])) for k, x in OWN[kind].items()]
    blocks = others + [commented(each, rng) for each in rng.sample(own, rng.randint(0, len(own)))]
    rng.shuffle(blocks)
    file.write_text(original := rng.choice(["", "---\n", "# Top\n\n"]) + "".join(blocks))
    for _ in range(3):
        roles = ["agent", *rng.sample(["vision", "delegation"], rng.randint(0, 2))]
        lock(*({role: rng.choice(LABELS) for role in roles} for _ in range(rng.randint(1, 3))))
        said = export(kind, "--to", file)
        assert said.status == 0, said.err
        text = file.read_text()
        assert re.findall(r"# note \S+", text) == re.findall(r"# note \S+", original)
        assert all(block in text for block in others)
        assert text.count("mine") == original.count("mine")
        keys = list(yaml.safe_load(original))
        assert list(yaml.safe_load(text))[: len(keys)] == keys
    assert export(kind, "--to", file, "--check").status == 0

    lock({"agent": "gpt-5"})
    export(kind, "--to", file)
    Path("direct.yaml").write_text(original)
    export(kind, "--to", "direct.yaml")
    assert yaml.safe_load(file.read_text()) == yaml.safe_load(Path("direct.yaml").read_text())


def test_a_new_entry_goes_above_the_next_sections_comment(export, lock):
    lock({"solver": "gpt-4o"})
    Path("c.yaml").write_text("model_list:\n  - model_name: mine\n\n# Logging\nlogging: on\n")
    export("litellm", "--to", "c.yaml")
    assert "OPENAI_API_KEY\n\n# Logging\nlogging: on\n" in Path("c.yaml").read_text()


@pytest.mark.parametrize(
    "text",
    ["a: 1\rb: 2\r", "a: 1\r\nb: 2\n", "{a: 1, b: 2}", "  a: 1\n  b: 2", "---\na: 1\nb: 2\n...\n"],
)
def test_a_rare_layout_is_updated_too(export, lock, text):
    lock({"solver": "gpt-4o"})
    Path("c.yaml").write_bytes(text.encode())
    export("hermes", "--to", "c.yaml")
    assert list(yaml.safe_load(Path("c.yaml").read_text())) == ["a", "b", "model"]


def test_a_setting_shared_through_an_anchor_is_not_changed_for_others(export, lock):
    lock({"solver": "gpt-4o"})
    Path("c.yaml").write_text(text := "model: &m {provider: nous}\ndelegation: *m\n")
    assert "anchor" in export("hermes", "--to", "c.yaml").err
    assert Path("c.yaml").read_text() == text
