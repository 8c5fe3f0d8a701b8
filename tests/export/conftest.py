from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from pytest_agentopt.cli.main import main


class Said(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def data(self):
        assert self.status == 0, self.err
        return yaml.safe_load(self.out)


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda *words: Said(main(["export", *map(str, words)]), *capsys.readouterr())


@pytest.fixture
def lock(tmp_path):
    """Writes one eval, `qa`. A candidate that is a mapping holds a swapped `Model`'s arguments."""

    def write(combo, *fallbacks, called=None, roles=(), evals=None, **more):
        entry = {"combo": combo, "fallbacks": list(fallbacks), **more}
        swapped = {r for each in (combo, *fallbacks) for r, x in each.items() if type(x) is dict}
        entry["swap"] = {role: {"match": {"system": role}, "candidates": {}} for role in swapped}
        for each in (combo, *fallbacks):
            for role in swapped:
                candidates, given = entry["swap"][role]["candidates"], each[role]
                each[role] = f"label{len(candidates)}"
                is_model = isinstance(given, dict) and "name" in given
                candidates[each[role]] = {"model": given} if is_model else given
        document = {"version": 2 if swapped else 1, "evals": {"qa": entry, **(evals or {})}}
        if called:
            prices = [{"model": m, "entry": x, "input": 1, "output": 1} for m, x in called.items()]
            rows = {"q1": "abcd 1 0.1 1" + " 1/1/1" * len(roles)}
            baseline = {"combo": {**combo}, "prices": prices, "roles": [*roles], "datapoints": rows}
            document["baselines"] = {"qa": baseline}
        Path(tmp_path, "agentopt.lock.yaml").write_text(yaml.safe_dump(document, sort_keys=False))

    return write
