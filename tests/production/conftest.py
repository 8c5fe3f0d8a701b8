import json
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_agentopt.cli.main import main
from pytest_agentopt.gate.lockfile import LockEntry, update_lock
from pytest_agentopt.production.expected import Expected, Searched
from pytest_agentopt.runtime.swap.swaps import as_stored, read_swaps
from tests.support.providers import MINI_USD, OWN_PRICES

BIG, MINI = {"solver": "gpt-4o"}, {"solver": "gpt-4o-mini"}


class Service:
    """A folder whose eval "agent" has gpt-4o locked, and gpt-4o-mini as its challenger."""

    def __init__(self, folder, capsys):
        self.log, self._capsys = folder / "tasks.jsonl", capsys
        self.lock()

    def lock(self, match=True, mini="gpt-4o-mini", **changes):
        swaps = read_swaps({"solver": match}, {"solver": {"gpt-4o": "gpt-4o", "gpt-4o-mini": mini}})
        searched = [Searched(MINI, "", 100, 0.8, MINI_USD, MINI_USD, 0.1, 1.0, 0)]
        expected = Expected(0.05, searched=searched, prices=OWN_PRICES)
        entry = LockEntry(BIG, swaps=as_stored(swaps), challenger=MINI, expected=expected)
        update_lock(Path("agentopt.lock.yaml"), {"agent": replace(entry, **changes)})

    @property
    def lines(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def run(self, *words):
        self._capsys.readouterr()
        self.code = main(list(map(str, words)))
        return "".join(self._capsys.readouterr())

    def status(self, *words):
        [found] = json.loads(self.run("status", *(words or [self.log]), "--json"))["evals"]
        return found | {each["combo"].get("solver"): each for each in found["combos"]}

    def said(self, *words):
        return " ".join(self.run("status", self.log, *words).split())


@pytest.fixture
def service(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Service(tmp_path, capsys)
