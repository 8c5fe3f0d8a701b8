"""The commands of the example's README, as they are written."""

import json
import re
import runpy
import shlex
import sys

import pytest
import yaml

from pytest_agentopt.cli.main import main
from tests.support.project import said


@pytest.mark.usefixtures("_loaded_once")
def test_traces_lead_to_a_choice_that_labels_correct(copy_example, pytester, monkeypatch):
    folder = copy_example("no_labels")
    blocks = re.findall(r"```console\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    chosen, reports = [], []
    for program, *words in map(shlex.split, "".join(blocks).splitlines()):
        if program == "python":
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(words[0])
            sys.modules.pop("agent", None)  # Its client is for a server that has stopped.
        elif program == "agentopt":
            assert main(words) == 0
        else:
            run = pytester.runpytest_inprocess(*words, "--agentopt-json=out.json")
            assert run.ret == 0
            reports.append(said(run))
            chosen.append(json.loads((folder / "out.json").read_text())["evals"][0]["chosen"])

    assert chosen == [{"agent": "simulated-small"}, {"agent": "simulated-medium"}]
    assert "no person has checked it" in reports[0]
    assert "By 60 labels, agent=simulated-small scores -" in reports[1]
    assert "points by the labels, 54x cheaper" in reports[1]
    locked = yaml.safe_load((folder / "agentopt.lock.yaml").read_text())["evals"]["test_support"]
    assert locked["failover_only"] == [{"agent": "simulated-small"}]
