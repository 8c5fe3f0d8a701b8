import json
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt


@pytest.mark.parametrize("label", ["a b #c", "it's", "$(touch x)`touch x`'\"\\", "é*"])
def test_a_shell_reads_each_value_as_it_is(export, lock, label):
    lock({"my-role": label, "turns": 4, "think": True, "cap": None})
    export("env", "--to", ".env")
    script = (
        '. ./.env; printf "%s|" "$AGENTOPT_MY_ROLE" $AGENTOPT_TURNS $AGENTOPT_THINK $AGENTOPT_CAP'
    )
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"{label}|4|true|"


def test_a_models_endpoint_has_variables_and_its_key_is_only_named(export, lock, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-dummy-0123456789")
    lock({"solver": {"name": "m", "base_url": "http://localhost:1/v1", "key_env": "MY_KEY"}})
    assert export("env").out.splitlines()[1:-1] == [
        "AGENTOPT_SOLVER=m",
        "AGENTOPT_SOLVER_BASE_URL=http://localhost:1/v1",
        "AGENTOPT_SOLVER_KEY_ENV=MY_KEY",
    ]


@pytest.mark.parametrize(
    ("combo", "message"),
    [
        ({"a-b": "x", "a_b": "y"}, "both set AGENTOPT_A_B"),
        ({"a": "x\nB=y"}, "line break"),
        ({"a": {"name": "m", "body": {"seed": 1}}}, "has a body"),
    ],
)
def test_what_variables_cannot_hold_is_refused(export, lock, combo, message):
    lock(combo)
    assert message in export("env").err


def test_the_users_own_assignment_gives_way(export, lock):
    lock({"solver": "gpt-4o"})
    other = 'export NOTE="two\nAGENTOPT_SOLVER=lines"\n'
    Path(".envrc").write_text(f"{other}export AGENTOPT_SOLVER=old # Why")
    export("env", "--to", ".envrc")
    text = Path(".envrc").read_text()
    assert text.startswith(f"{other}# export AGENTOPT_SOLVER=old # Why\n")
    assert "\nexport AGENTOPT_SOLVER=gpt-4o\n" in text


def test_the_section_stays_in_its_place_and_labels_stay_text(export, lock):
    lock({"a|b": "<b>x</b>\n<!-- agentopt:end -->"})
    Path("AGENTS.md").write_text("Top\n<!-- agentopt:begin -->\nOld\n<!-- agentopt:end -->\nEnd")
    export("agents-md", "--to", "AGENTS.md")
    text = Path("AGENTS.md").read_text()
    assert (text[:4], text[-4:], "Old" in text) == ("Top\n", "\nEnd", False)
    assert "<td><code>a|b</code></td>\n<td><code>&lt;b&gt;" in MarkdownIt().enable("table").render(
        text
    )
    assert export("agents-md", "--to", "AGENTS.md", "--check").status == 0


def test_evidence_is_given_only_for_the_combo_that_was_measured(export, lock):
    measured = {"datapoints": 40, "score": 0.925, "cost_usd": None}
    lock({"solver": "gpt-4o"}, called={"gpt-4o": "openai/gpt-4o"}, measured=measured)
    assert "92.5% on 40 datapoints, at an unknown cost" in export("agents-md").out
    file = Path("agentopt.lock.yaml")
    file.write_text(file.read_text().replace("gpt-4o", "o3", 1))
    assert "Evidence: none" in export("agents-md").out


@pytest.mark.parametrize("ours", ["", ',"agentopt" :null'])
def test_json_keeps_the_users_values_as_they_were_written(export, lock, ours):
    head = '{"a": 1.10, "big": 1e400, "s": "\\u00e9 \\" :", "in": {"agentopt": [1,2]}'
    Path("c.json").write_text(f'{head}{ours}, "z": 0.1234567890123456789012 }}')
    for model in ("one", "two"):
        lock({"solver": model})
        assert export("json", "--to", "c.json").status == 0
        text = Path("c.json").read_text()
        assert text.startswith(head)
        assert '"z": 0.1234567890123456789012' in text
        assert json.loads(text)["agentopt"]["qa"]["combo"] == {"solver": model}
