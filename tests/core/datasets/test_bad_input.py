import os

import pandas as pd
import pytest

from pytest_agentopt import AgentoptError
from pytest_agentopt.core.datasets.base import MAX_DATAPOINTS
from pytest_agentopt.core.datasets.load import load_dataset
from pytest_agentopt.core.datasets.registry import MAX_FILE_BYTES

BAD_FILES = {
    "cut.jsonl": ('{"a": 1}\n\n{"a": \n', "line 3: not valid JSON"),
    "first.jsonl": ('{"a": 1,}\n{"a": 2}\n', "line 1: not valid JSON"),
    "stray.jsonl": ('{"a": 1}\n42\n', "line 2: expected an object"),
    "field.jsonl": ('{"a": 1}\n{"a": 1, "a": 2}\n', "line 2: the field 'a' appears twice"),
    "twice.jsonl": ('{"id": 1}\n{"id": 2}\n{"id": "1"}', "line 3: duplicate id '1'.* line 1"),
    "nested-id.jsonl": ('{"id": [1]}', "line 1: an id must be text or a number"),
    "empty.jsonl": ("\n \n", "is empty"),
    "comma.json": ('[\n{"a": 1}\n{"a": 2}\n]', "line 3: not valid JSON"),
    "twice.json": ('[\n{"id": 1},\n\n{"id": 1}]', "line 4: duplicate id '1'.* line 2"),
    "object.json": ('{"a": 1}', "expected a list"),
    "empty.json": ("[]", "is empty"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "dash.yaml": ("- q: a\n  answer: 1\n  q: b\n", "line 3: the field 'q' appears twice"),
    "indent.yaml": ("- q: a\n r: b\n", "line 2: not valid YAML"),
    "code.yaml": ("- a\n- !!python/name:len\n", "line 2: not valid YAML"),
    "date.yaml": ("- a: 1\n- a: 2026-02-31\n", "line 2: day"),
    "blank.yaml": ("- a\n-\n", "line 2: this datapoint is empty"),
    "mapping.yaml": ("q: a\n", "expected a list"),
    "empty.yaml": ("# nothing yet\n", "is empty"),
    "twice.csv": ('id,q\na,"x\ny"\na,z\n', "line 4: duplicate id 'a'.* line 2"),
    "long.csv": ("id,q\na,x\nb,y,z\nc,x\n", "line 3"),
    "quote.csv": ('id,q\na,"x\nb,y\n', "line [23]"),
    "joined.csv": ("q,a\n1,2\nq,a\n3,4\n", "line 3: this row repeats the header"),
    "short.csv": ("id,q,answer\na,x,1\nb,y\nc,z,3\n", "line 3"),
    "columns.csv": ("q,q\na,b\n", "'q'"),
    "header.csv": ("id,q\n", "empty|no rows"),
    "sheet.xls": ("PK", r"ends in one of .*\.csv"),
    "sheet.xlsx": ("PK", "as xlsx"),
    "rows.parquet": ("PAR1", "as parquet"),
    "rows.jsonl.gz": ("{}", "cannot read"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_its_line(tmp_path, name):
    text, message = BAD_FILES[name]
    (tmp_path / name).write_text(text)
    with pytest.raises(AgentoptError, match=message) as caught:
        load_dataset(name, tmp_path)
    assert name in str(caught.value)


@pytest.mark.parametrize("name", ["a.jsonl", "a.yaml", "a.csv"])
def test_another_encoding_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes("q\ncafé\n".encode("cp1252"))
    with pytest.raises(AgentoptError, match="UTF-8"):
        load_dataset(name, tmp_path)


def test_a_misspelt_path_gets_the_nearest(tmp_path):
    (tmp_path / "questions.jsonl").touch()
    with pytest.raises(AgentoptError, match=r"Did you mean 'questions\.jsonl'"):
        load_dataset("question.json", tmp_path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "is empty"),
        (pd.DataFrame({"q": []}), "is empty"),
        (pd.DataFrame([[1, 2]], columns=["q", "q"]), "two columns named 'q'"),
        ([{"id": "a"}, {"Id": "a "}], "item 1: duplicate id 'a'.* item 0"),
        ({"q": "a"}, "not dict"),
        (iter("ab"), "must be a path, a list"),
        (".", "is a folder"),
        (range(MAX_DATAPOINTS * 1000), "over 100,000 datapoints"),
    ],
)
def test_a_bad_source_is_refused(tmp_path, source, message):
    with pytest.raises(AgentoptError, match=message):
        load_dataset(source, tmp_path)


def test_a_huge_file_is_refused_unread(tmp_path):
    path = tmp_path / "huge.jsonl"
    path.touch()
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(AgentoptError, match="over 100 MB"):
        load_dataset(path, tmp_path)
