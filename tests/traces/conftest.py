import json
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_agentopt.cli.main import main
from tests.support.traces import lines


class Imported(NamedTuple):
    status: int
    rows: list
    said: str

    @property
    def row(self):
        [row] = self.rows
        return row


@pytest.fixture
def run_import(tmp_path, monkeypatch, capsys):
    """Each file is a path, its content or a list of records. The dataset is out.jsonl."""
    monkeypatch.chdir(tmp_path)

    def saved(number, file):
        if isinstance(file, Path):
            return str(file)
        content = lines(*file) if isinstance(file, list) else file
        path = Path(f"in{number}.json")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path.name

    def run(*files, options="--force"):
        names = [saved(*each) for each in enumerate(files)]
        status = main(["import", *names, "--to", "out.jsonl", *options.split()])
        written = [] if status else Path("out.jsonl").read_bytes().splitlines()
        return Imported(status, list(map(json.loads, written)), "".join(capsys.readouterr()))

    return run
