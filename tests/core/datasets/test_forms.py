import json
import pickle
import random
from dataclasses import dataclass

import pandas as pd
import pytest
import yaml

from pytest_agentopt.core.datasets.load import load_dataset

ROWS = [
    {"id": "q1", "question": 'What is 3, plus "4"?', "answer": "007"},
    {"id": "q2", "question": "Namibia's code?\nTwo letters.", "answer": "NA"},
    {"id": "q3", "question": "Café\u2028price", "answer": "1.50"},
]
FRAME = pd.DataFrame(ROWS)
JSON_LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)
CSV = FRAME.to_csv(index=False)

FILES = {
    "plain.jsonl": JSON_LINES,
    "gaps.jsonl": "\ufeff\n" + JSON_LINES.replace("\n", "\r\n  \r\n"),
    "lines.json": JSON_LINES,
    "plain.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "array.jsonl": json.dumps(ROWS),
    "plain.yaml": yaml.safe_dump(ROWS),
    "plain.csv": CSV,
    "EXCEL.CSV": "\ufeff" + FRAME.to_csv(index=False, sep=";", lineterminator="\r\n") + ";;\r\n",
    "titled.csv": f"Questions\n\n{CSV}",
    "plain.tsv": FRAME.to_csv(index=False, sep="\t"),
}


def load(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    return load_dataset(name, tmp_path)


@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_the_rows_of_the_list(tmp_path, name):
    rows = load(tmp_path, name, FILES[name])
    assert [(row.id, row.value) for row in rows] == [(row["id"], row) for row in ROWS]
    assert rows == load_dataset(ROWS, tmp_path)


@pytest.mark.parametrize("frame", [FRAME, FRAME.set_index("id")], ids=["column", "index"])
def test_a_dataframe_gives_the_rows_of_the_list(tmp_path, frame):
    assert load_dataset(frame, tmp_path) == load_dataset(ROWS, tmp_path)


def test_a_retyped_header_changes_nothing(tmp_path):
    rows = load(tmp_path, "a.csv", CSV.replace("id,question,answer", "ID,Question ,ANSWER"))
    clean = load_dataset(ROWS, tmp_path)
    assert [(r.id, r.fingerprint) for r in rows] == [(r.id, r.fingerprint) for r in clean]
    value = pickle.loads(pickle.dumps(rows[0].value))
    assert (value["answer"], value.get("answer"), "answer" in value) == ("007", "007", True)
    assert value.get("hint", "none") == "none"
    with pytest.raises(KeyError, match="Did you mean"):
        value["answr"]


def test_ids_from_content_survive_inserting_and_reordering(tmp_path):
    before = {row.value: row.id for row in load_dataset(range(50), tmp_path)}
    shuffled = random.Random(0).sample(range(60), 60)
    after = {row.value: row.id for row in load_dataset(shuffled, tmp_path)}
    assert before.items() <= after.items()
    assert len(set(after.values())) == 60


def test_ids_from_content_survive_a_change_of_format(tmp_path):
    from_csv = load(tmp_path, "a.csv", "n,day,note\n7,2026-01-31,\n")
    from_yaml = load(tmp_path, "a.yaml", "- {note: null, day: 2026-01-31, n: 7}")
    assert from_csv[0].id == from_yaml[0].id


def test_copies_of_a_row_all_stay(tmp_path):
    first, _, second = load_dataset(["a", "b", "a"], tmp_path)
    assert (second.id, second.fingerprint) == (f"{first.id}-2", first.fingerprint)


def test_an_edit_keeps_the_id_and_changes_the_fingerprint(tmp_path):
    [old], [new] = (load_dataset([{"id": 0, "answer": each}], tmp_path) for each in "ab")
    assert old.id == new.id == "0"
    assert old.fingerprint != new.fingerprint


def test_yaml_ids_stay_as_typed(tmp_path):
    rows = load(tmp_path, "a.yaml", "- id: 010\n- id: 1.10\n- id: no\n- id: 8\n")
    assert [row.id for row in rows] == ["010", "1.10", "no", "8"]


def test_objects_are_handed_over_untouched_with_their_ids(tmp_path):
    @dataclass
    class Case:
        id: int

    cases = (Case(5), Case(6))
    rows = load_dataset(cases, tmp_path)
    assert [row.id for row in rows] == ["5", "6"]
    assert rows[0].value is cases[0]


def test_a_row_with_a_blank_id_gets_one_from_its_content(tmp_path):
    named, blank = load_dataset(pd.DataFrame({"id": [1, None], "q": ["a", "b"]}), tmp_path)
    assert (named.id, blank.id) == ("1", blank.fingerprint)


def test_a_space_after_each_comma_is_no_part_of_a_cell(tmp_path):
    [row] = load(tmp_path, "a.csv", 'question, answer\n"a, b", 007\n')
    assert row.value == {"question": "a, b", "answer": "007"}
