"""A child's calls reach the host that it meant, whichever variables and paths it goes by."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from pytest_agentopt.wire.gateway import UPSTREAMS
from tests.support.agents import question, run_trial
from tests.support.dialects import TEXT
from tests.support.providers import MINI_USD, Providers

NODE = Path(__file__).with_name("node")
CHILD = f"""
import json, os, sys, urllib.request as r
exec(sys.argv[2])
key = {{"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
url = os.environ[sys.argv[1]] + "/chat/completions"
r.urlopen(r.Request(url, json.dumps({question()}).encode(), key)).read()
"""
LOAD = "import dotenv; dotenv.load_dotenv()"


@pytest.fixture(autouse=True)
def _the_default_hosts_are_the_server(server, monkeypatch, tmp_path):
    for name, default in UPSTREAMS.items():
        monkeypatch.setitem(UPSTREAMS, name, server.url + urlsplit(default).path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own():
    with Providers() as running:
        yield running


def bill_of(meter, setup="", variable="OPENAI_BASE_URL", folder=".", **variables):
    script = Path(folder, "agent.py")
    script.write_text(CHILD)
    command, env = [sys.executable, script, variable, setup, "x" * 500], os.environ | variables
    return run_trial(meter, lambda: subprocess.run(command, env=env, check=False), children=True)


@pytest.mark.parametrize("folder", [".", "app"])
@pytest.mark.parametrize("line", ["OPENAI_BASE_URL={}", 'export OPENAI_BASE_URL = "{}/"  # Ours'])
def test_a_childs_dotenv_file_still_chooses_its_provider(server, own, meter, folder, line):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, ".env").write_text(f"{line.format(own.url + '/v1')}\nOPENAI_API_KEY=sk-or-dummy\n")

    assert bill_of(meter, LOAD, folder=folder).cost_usd == pytest.approx(MINI_USD)
    assert (server.answers, [each.path for each in own.answers]) == ([], ["/v1/chat/completions"])


def test_a_key_that_is_not_the_dotenv_files_does_not_go_to_its_host(server, own, meter):
    Path(".env").write_text(f"OPENAI_BASE_URL={own.url}/v1\nOPENAI_API_KEY=sk-or-dummy\n")

    bill = bill_of(meter, OPENAI_API_KEY="sk-proj-dummy")

    assert server.answers == own.answers == []
    assert "Set OPENAI_BASE_URL" in str(bill.stop)


@pytest.mark.parametrize(("key", "calls"), [("sk-proj-dummy", 1), ("gsk_dummy", 0), ("ollama", 0)])
def test_the_default_host_gets_only_its_own_kind_of_key(server, meter, key, calls):
    bill = bill_of(meter, f"os.environ['OPENAI_API_KEY'] = {key!r}")

    assert (len(server.answers), bill.stop is None) == (calls, bool(calls))


def test_every_base_that_litellm_reads_is_redirected(own, meter):
    variables = {"GROQ_API_BASE": f"{own.url}/openai/v1", "OPENAI_API_KEY": "gsk_dummy"}

    assert bill_of(meter, variable="GROQ_API_BASE", **variables).cost_usd == pytest.approx(MINI_USD)
    assert [each.path for each in own.answers] == ["/openai/v1/chat/completions"]


def real_program(meter, command, **variables):
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), **variables}
    done = []

    def agent():
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        done.append(subprocess.run(command, env=env, timeout=120, check=False, **options))

    bill = run_trial(meter, agent, children=True)
    assert done[0].returncode == 0, done[0].stderr[-2000:]
    assert TEXT in done[0].stdout
    return bill


@pytest.mark.skipif(
    not (shutil.which("node") and (NODE / "node_modules/@ai-sdk").exists()),
    reason="needs Node, and `npm install` in tests/metering/node",
)
def test_vercels_anthropic_provider_reaches_v1(server, meter):
    bill = real_program(meter, ["node", NODE / "vercel.js"], ANTHROPIC_API_KEY="sk-ant-dummy")

    assert [each.path for each in server.answers] == ["/v1/messages"]
    assert bill.cost_usd == pytest.approx(server.bill)


@pytest.mark.skipif(not shutil.which("gemini"), reason="needs Gemini CLI")
def test_gemini_cli_is_metered(server, meter):
    Path(".gemini").mkdir()
    quiet = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    Path(".gemini/settings.json").write_text(json.dumps(quiet))
    command = ["gemini", "--model", "gemini-2.5-flash-lite", "--prompt", "hi"]

    bill = real_program(
        meter, command, GEMINI_API_KEY="AIzaDummy", GEMINI_CLI_TRUST_WORKSPACE="true"
    )

    assert bill.cost_usd == pytest.approx(server.bill)


@pytest.mark.skipif(not shutil.which("claude"), reason="needs Claude Code")
def test_claude_code_is_metered(server, meter):
    command = ["claude", "--model", "claude-haiku-4-5", "--print", "hi"]
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    bill = real_program(meter, command, ANTHROPIC_API_KEY="sk-ant-dummy", **quiet)

    assert bill.cost_usd == pytest.approx(server.bill)
