"""What holds for every format."""

import json
import os
import stat
from pathlib import Path

import pytest

from pytest_agentopt.export.formats.registry import FORMATS

STORED = Path(__file__).parents[1] / "stored_formats"
SECRET = "sk-dummy-0123456789"
USERS = {
    "env": f"# Mine\nKEY={SECRET}\n",
    "json": f'{{\n    "key": "{SECRET}"\n}}\n',
    "litellm": f"# Mine\ngeneral_settings:\n  master_key: {SECRET}\n",
    "hermes": f"# Mine\ntts:\n  api_key: {SECRET}\n",
    "agents-md": f"# Mine\n\n{SECRET}\n",
}
BROKEN = {
    "env": f'KEY="{SECRET}\n',
    "json": f'{{"key": {SECRET}}}',
    "litellm": f"key: {SECRET}\nkey: other\n",
    "hermes": f"model: [{SECRET}\n",
    "agents-md": "<!-- agentopt:begin -->\nMine\n",
}
ONE_FOR_EACH_ROLE = ["env", "litellm", "hermes"]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_new_file_holds_what_is_printed(export, lock, kind):
    lock({"solver": "gpt-4o"}, {"solver": "claude-haiku-4-5"})
    assert export(kind, "--to", "new/file").out == ""
    assert Path("new/file").read_text() == export(kind).out


@pytest.mark.parametrize("kind", FORMATS)
def test_a_users_file_is_checked_updated_and_otherwise_left_as_saved(export, lock, kind):
    file = Path("file")
    file.write_bytes(saved := ("\ufeff" + USERS[kind].replace("\n", "\r\n")).encode())
    file.chmod(0o640)
    lock({"solver": "gpt-4o", "vision": "gpt-4.1"}, {"solver": "o3", "vision": "gpt-4.1"})
    stale = export(kind, "--to", file, "--check")
    assert (stale.status, file.read_bytes()) == (1, saved)
    written = export(kind, "--to", file)
    assert "gpt-4.1" in file.read_text()

    lock({"solver": "gpt-5"})
    assert export(kind, "--to", file).status == export(kind, "--to", file, "--check").status == 0

    data = file.read_bytes()
    assert data.startswith(saved.split(SECRET.encode())[0] + SECRET.encode())
    assert data.count(b"\n") == data.count(b"\r\n")
    assert [name for name in (b"gpt-4", b"o3", b"vision", b"gpt-5") if name in data] == [b"gpt-5"]
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    assert SECRET not in str([stale, written])


def test_a_private_file_is_private_while_it_is_written(export, lock, monkeypatch):
    lock({"solver": "gpt-4o"})
    Path(".env").touch(0o600)
    modes = []
    monkeypatch.setattr(os, "fsync", lambda file: modes.append(os.fstat(file).st_mode & 0o777))
    export("env", "--to", ".env")
    assert modes == [0o600]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("fault", ["syntax", "conflict", "utf-16"])
def test_a_file_that_cannot_be_read_is_left_alone(export, lock, kind, fault):
    lock({"solver": "gpt-4o"})
    data = {
        "syntax": BROKEN[kind].encode(),
        "conflict": b"<<<<<<< HEAD\n=======\n>>>>>>> main\n",
        "utf-16": USERS[kind].encode("utf-16"),
    }[fault]
    Path("mine").write_bytes(data)
    said = export(kind, "--to", "mine")
    assert (said.status, Path("mine").read_bytes()) == (1, data)
    assert "mine" in said.err
    assert SECRET not in said.err


@pytest.mark.parametrize("kind", FORMATS)
def test_a_released_policy_is_described_or_refused_by_name(export, kind):
    said = export(kind, "--lock", STORED / "version_1", "--eval", "test_routed")
    assert (said.status, "large" in said.out) == ((1, 0) if kind in ONE_FOR_EACH_ROLE else (0, 1))
    assert "router" in (said.err if kind in ONE_FOR_EACH_ROLE else said.out)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_per_step_candidate_is_described_or_refused_by_name(export, kind):
    said = export(kind, "--lock", STORED / "version_2")
    if kind in ONE_FOR_EACH_ROLE:
        assert (said.status, said.out) == (1, "")
        assert "solver=checked of test_swapped is Draft" in said.err
    else:
        assert "refund" in said.out
        assert "test_as_it_stands" not in said.out


@pytest.mark.parametrize("kind", ["litellm", "hermes"])
def test_a_fallback_that_does_not_fit_is_left_out_by_name(export, lock, kind):
    late = {"escalate": {"first": "gpt-4o-mini", "then": "o3"}}
    lock({"solver": "gpt-4o"}, {"solver": late}, {"solver": "gpt-5"})
    said = export(kind)
    assert "solver=label1 of qa is Escalate" in said.err
    assert "gpt-5" in said.out


@pytest.mark.parametrize("kind", ONE_FOR_EACH_ROLE)
def test_evals_are_exported_together_only_if_they_agree(export, lock, kind):
    lock({"solver": "gpt-4o"}, evals={"other": {"combo": {"solver": "gpt-4o", "vision": "o3"}}})
    assert "o3" in export(kind).out
    lock({"solver": "gpt-4o"}, evals={"other": {"combo": {"solver": "o3"}}})
    assert "solver=gpt-4o of qa differs from solver=o3 of other" in export(kind).err
    assert "gpt-4o" not in export(kind, "--eval", "other").out


def test_evals_that_differ_in_fallbacks_get_them_all_with_a_note(export, lock):
    other = {"combo": {"solver": "gpt-4o"}, "fallbacks": [{"solver": "gpt-5"}]}
    lock({"solver": "gpt-4o"}, {"solver": "o3"}, evals={"other": other})
    said = export("hermes")
    assert [each["model"] for each in said.data["fallback_providers"]] == ["o3", "gpt-5"]
    assert "differ in their fallbacks" in said.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Pass its path to --lock"),
        (["--lock", STORED / "version_2", "--eval", "test_as_it_stands"], "nothing to export"),
        (["--lock", STORED / "version_2", "--eval", "test_swaped"], "Did you mean 'test_swapped'"),
        (["--lock", STORED / "version_2", "--to", "."], "not a file"),
    ],
)
def test_a_mistake_is_named(export, words, message):
    said = export("json", *words)
    assert (said.status, said.out) == (1, "")
    assert message in said.err


def test_the_nearest_lockfile_is_read_and_never_written(export, lock, monkeypatch):
    lock({"solver": {"name": "gpt-4o"}, "turns": 4})
    Path("below").mkdir()
    monkeypatch.chdir("below")
    combo = json.loads(export("json").out)["agentopt"]["qa"]["combo"]
    assert combo == {"solver": "gpt-4o", "turns": 4}
    assert "is the lockfile" in export("hermes", "--to", "../agentopt.lock.yaml").err
