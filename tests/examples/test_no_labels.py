"""The commands of the example's README, as they are written."""

import json
import re
import runpy
import shlex
import sys

import pytest

from pytest_agentopt.cli.main import main


@pytest.mark.usefixtures("_loaded_once")
def test_traces_lead_to_a_cheaper_model(copy_example, pytester, monkeypatch):
    folder = copy_example("no_labels")
    block = re.search(r"```console\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    generate, importing, search = (shlex.split(line)[1:] for line in block.splitlines())
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)

    runpy.run_path(*generate)
    del sys.modules["agent"]  # Its client is for a server that has stopped.
    assert main(importing) == 0
    assert pytester.runpytest_inprocess(*search, "--agentopt-json=out.json").ret == 0

    [result] = json.loads((folder / "out.json").read_text())["evals"]
    score = {each["combo"]["agent"]: each["score"] for each in result["combos"]}
    assert result["against_current"]["challenger"] == {"agent": "simulated-medium"}
    assert score["simulated-small"] + 0.2 < score["simulated-large"] < 1
