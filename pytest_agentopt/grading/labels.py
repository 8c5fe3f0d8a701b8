"""Reads and writes people's labels, and says which output each one belongs to.

The file is JSON Lines, to be committed beside the lockfile. It has no output's text, only an id
that is a digest of it. The last label of an output counts.
"""

import json
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pytest_agentopt.core.readers.files import read_bytes, text_of
from pytest_agentopt.runtime.errors import AgentoptError

LABELS_NAME = "agentopt.labels.jsonl"
VERSION = 1
_MOST_BYTES = 50 * 10**6

Labels = dict[str, dict[str, bool]]
"""One eval's labels, by datapoint and then by the output's id."""


class ToLabel(NamedTuple):
    """One output, with all that a person needs to judge it."""

    eval: str
    datapoint: str
    input: str
    output: str

    @property
    def id(self) -> str:
        """Return a digest of it. The letter in front keeps Excel from reading it as a number."""
        return "o" + sha256(json.dumps(self).encode()).hexdigest()[:16]


def read_labels(path: Path, eval_name: str) -> Labels:
    labels: Labels = {}
    text = text_of(read_bytes(path, _MOST_BYTES), path) if path.exists() else ""
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            name, datapoint, id_, passes = _parsed(line, f"{path}, line {number}")
            if name == eval_name:
                labels.setdefault(datapoint, {})[id_] = passes
    return labels


def add_labels(path: Path, labels: Iterable[tuple[ToLabel, bool]]) -> None:
    """Append the labels in one write, so that they are on disk as soon as this returns."""
    records = (
        {"version": VERSION, "eval": x.eval, "datapoint": x.datapoint, "id": x.id, "pass": passes}
        for x, passes in labels
    )
    text = "".join(f"{json.dumps(each)}\n" for each in records)
    try:
        # An editor may have saved the file in another encoding, or with no last newline.
        before = path.read_bytes() if path.exists() else b""
        if b"\0" in before:
            raise AgentoptError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" * (before[-1:] not in (b"", b"\n")) + text)
    except OSError as error:
        raise AgentoptError(f"cannot write {path}: {error.strerror}") from None


def _parsed(line: str, where: str) -> tuple[str, str, str, bool]:
    if line.startswith(("<<<<<<<", "=======", ">>>>>>>", "|||||||")):
        raise AgentoptError(f"{where}: this is a merge conflict. Keep the lines of both sides.")
    try:
        record = json.loads(line)
        is_newer = record["version"] > VERSION
        if not is_newer and isinstance(record["pass"], bool):
            return str(record["eval"]), str(record["datapoint"]), str(record["id"]), record["pass"]
    except (ValueError, KeyError, TypeError, RecursionError):
        is_newer = False
    if is_newer:
        raise AgentoptError(f"{where}: a newer pytest-agentopt wrote this label. Upgrade it.")
    raise AgentoptError(f"{where}: this is not a label. Mend the line, or delete it.")
