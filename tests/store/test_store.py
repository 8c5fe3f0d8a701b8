import os
import sqlite3
from contextlib import closing

import pytest

from pytest_agentopt.cli.main import main
from pytest_agentopt.store.database import StoreError
from pytest_agentopt.store.responses import ResponseStore
from pytest_agentopt.store.trials import StoredTrial, TrialStore
from pytest_agentopt.store.upkeep import size_of

TRIAL = StoredTrial("space", {"solver": "gpt-4o"}, "007", 0, 1.0, None, 0.5)


@pytest.fixture
def directory(tmp_path):
    return tmp_path / ".agentopt"


def sql(directory, statement):
    with closing(sqlite3.connect(directory / "store.sqlite3")) as connection, connection:
        connection.execute(statement)


def fill(directory):
    with closing(ResponseStore(directory)) as responses, closing(TrialStore(directory)) as trials:
        for n in range(100):
            responses.put(bytes([n]), "sample", {}, {}, os.urandom(10_000))
            trials.record("qa", "space", TRIAL._replace(repeat=n))


def kept(directory):
    with closing(ResponseStore(directory)) as responses:
        return [n for n in range(100) if responses.get(bytes([n]))]


def test_the_latest_trial_of_each_space_is_kept(directory):
    later, elsewhere = TRIAL._replace(score=0.0), TRIAL._replace(space_key="other")
    with closing(TrialStore(directory)) as store:
        for trial in (TRIAL, later, elsewhere):
            store.record("qa", trial.space_key, trial)

    with closing(TrialStore(directory)) as store:
        assert sorted(store.load("qa")) == [elsewhere, later]
        assert store.load("another") == []


def test_reading_makes_nothing(directory):
    with closing(TrialStore(directory)) as store:
        assert store.load("qa") == []
    assert main(["store", "prune", "--all", "--dir", str(directory)]) == 0
    assert not directory.exists()


def test_a_directory_with_other_files_is_not_hidden_from_git(tmp_path):
    (tmp_path / "notes.txt").touch()
    fill(tmp_path)
    assert (tmp_path / ".gitignore").read_text() == "store.sqlite3*\n"


def test_a_newer_format_is_refused(directory, capsys):
    fill(directory)
    sql(directory, "PRAGMA user_version = 2")
    with pytest.raises(StoreError, match=r"has format 2.*Upgrade"):
        TrialStore(directory).load("qa")
    assert main(["store", "size", "--dir", str(directory)]) == 1
    assert "has format 2" in capsys.readouterr().err


def test_a_directory_that_cannot_be_made(directory):
    directory.touch()
    with pytest.raises(StoreError, match="--agentopt-dir"):
        fill(directory)


def test_size_finds_the_store_from_a_subdirectory(directory, tmp_path, monkeypatch, capsys):
    fill(directory)
    (tmp_path / "tests").mkdir()
    monkeypatch.chdir(tmp_path / "tests")

    assert main(["store", "size"]) == 0
    assert "100 replies, 100 trials, 1." in capsys.readouterr().out


def test_pruning_by_age_spares_what_was_replayed(directory):
    fill(directory)
    sql(directory, "UPDATE responses SET used_at = used_at - 10 * 86400")
    with closing(ResponseStore(directory)) as responses:
        responses.get(bytes([7]))

    main(["store", "prune", "--days", "5", "--dir", str(directory)])

    assert kept(directory) == [7]


def test_pruning_by_size_keeps_the_newest(directory):
    fill(directory)
    main(["store", "prune", "--max-mb", "0.5", "--dir", str(directory)])

    assert 350_000 < size_of(directory).bytes <= 500_000
    assert kept(directory) == list(range(kept(directory)[0], 100))


@pytest.mark.parametrize("how", [["--all"], ["--max-mb", "0"]])
def test_pruning_everything(directory, how):
    fill(directory)
    main(["store", "prune", *how, "--dir", str(directory)])
    assert size_of(directory)[:2] == (0, 0)


@pytest.mark.parametrize("how", [[], ["--days", "-1"], ["--max-mb", "nan"]])
def test_pruning_needs_a_sound_rule(directory, how):
    fill(directory)
    with pytest.raises(SystemExit, match="2"):
        main(["store", "prune", *how, "--dir", str(directory)])
    assert size_of(directory).responses == 100
