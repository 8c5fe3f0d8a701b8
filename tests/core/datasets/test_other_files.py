"""Files as other programs save them, and the ones that could be silently misread."""

import datetime
import gzip
import json
import random
import sys

import openpyxl
import pandas as pd
import pytest
import yaml

from pytest_agentopt import AgentoptError, locked
from pytest_agentopt.core.datasets.load import load_dataset
from tests.support.project import said

ROWS = [{"id": f"n{n}", "ask": f"Größe, {n}; ok?", "points": str(n + 1)} for n in range(5)]
FRAME = pd.DataFrame(ROWS)
CSV = FRAME.to_csv(index=False)


def values(folder, name, content=None):
    if content is not None:
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [row.value for row in load_dataset(name, folder)]


def workbook(folder, *sheets, hidden=()):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"part {number}")
        sheet.sheet_state = "hidden" if number in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return "book.xlsx"


SAME_ROWS = {
    "a.jsonl.gz": gzip.compress("\n".join(map(json.dumps, ROWS)).encode()),
    "A.CSV.GZ": gzip.compress(CSV.encode()),
    "a.yaml.gz": gzip.compress(yaml.safe_dump(ROWS).encode()),
    "unicode.txt": FRAME.to_csv(index=False, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "powershell.json": json.dumps(ROWS, ensure_ascii=False).encode("utf-16"),
    "keyed.json": json.dumps({'the ["rows"]': ROWS}),
    "keyed.yaml": yaml.safe_dump({"cases": ROWS}),
    "a.parquet": FRAME.set_axis([9, 7, 5, 4, 1]).to_parquet(),
    "summed.csv": f"{CSV}Grand total:,,15\n",
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_each_form_gives_the_same_datapoints(tmp_path, name):
    assert values(tmp_path, name, SAME_ROWS[name]) == ROWS


def test_a_workbook_reads_as_its_csv_would(tmp_path):
    table = [["My evals"], [], list(FRAME), *([r["id"], r["ask"], int(r["points"])] for r in ROWS)]
    name = workbook(tmp_path, [*table, [None], ["Total", None, 15]], [["notes"]], hidden=[1])
    assert values(tmp_path, name) == ROWS
    typed = [["when", "sure", "share", "gap"], [datetime.date(2024, 5, 6), True, 0.1 + 0.2]]
    assert values(tmp_path, workbook(tmp_path, typed)) == [
        {"when": "2024-05-06", "sure": "TRUE", "share": "0.3", "gap": ""}
    ]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[["a"], [1]], [["b"], [2]]], r"several sheets \(part 0, part 1\)"),
        ([[["a", "b"], [1, "=A2*2"]]], "line 2: the formula in B2 has no saved result"),
        ([[]], "is empty"),
    ],
)
def test_a_workbook_in_doubt_is_refused(tmp_path, sheets, message):
    with pytest.raises(AgentoptError, match=message):
        values(tmp_path, workbook(tmp_path, *sheets))


def test_a_sheet_of_notes_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Made by": ["us"]}).to_excel(book, sheet_name="Read me", index=False)
        FRAME.to_excel(book, sheet_name="Cases")
    assert values(tmp_path, "a.xlsx") == ROWS


def test_a_missing_reader_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(AgentoptError, match=r"pytest-agentopt\[xlsx\]"):
        values(tmp_path, "a.xlsx", "")


@pytest.mark.parametrize("header", ["question", "ticket", "What they wrote"])
@pytest.mark.parametrize("seed", range(10))
def test_one_column_of_prose_is_never_split(tmp_path, header, seed):
    draw = random.Random(seed)
    starts = ["Hello", "It broke", "My order never came", "The lamp that I bought is dim"]
    ends = ["please send a new one", "where do I send it?", "I want my money back now."]
    mark = draw.choice([";", ","])
    lines = [f"{draw.choice(starts)}{mark} {draw.choice(ends)}" for _ in range(draw.randint(1, 30))]
    text = "\n".join([header, *lines])
    if mark == ";":
        assert values(tmp_path, "a.csv", text) == [{header: line} for line in lines]
    else:
        with pytest.raises(AgentoptError, match="put quotes round"):
            values(tmp_path, "a.csv", text)


LAUGHS = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
MISREAD = {
    "numbers.csv": ("Paris,2100\nRome,2800\nOslo,700\n", "no header row"),
    "labels.csv": ("loved it,good\nawful,bad\nfine,good\n", "no header row"),
    "prose.txt": ("Who wrote Emma?\nWhere is Lima?\nWhy is the sky blue?\n", "no header row"),
    "average.csv": (f"{CSV}Average,,3\n", "line 7: this row looks like a total"),
    "bare_sum.csv": (f"{CSV},,15\n", "line 7: this row looks like a total"),
    "subtotal.csv": (f"{CSV}Subtotal,,15\nn9,more,1\n", "line 7: this row looks like a total"),
    "short.csv": ("city;region;note\nParis, France;west\nRiga, Latvia;east\n", "2 of the 3 cells"),
    "short.tsv": ("city\tregion\tnote\nParis, France\twest\nRiga, Latvia\teast\n", "2 of the 3"),
    "two_lists.json": ('{"train": [{"a": 1}], "test": [{"a": 2}]}', "under the only key"),
    "lfs.parquet": ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "lfs.jsonl.gz": ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "bomb.csv.gz": (gzip.compress(b"a" * 10**6) * 101, "over 100 MB"),
    "laughs.yaml": (LAUGHS, "aliases stand for over 100 MB"),
    "deep.yaml": ("- " * 100_000, "The limit is 200 levels"),
    "deep.jsonl": ('{"a": ' + "[" * 300 + "]" * 300 + "}", "line 1: .* The limit is 200 levels"),
    "deeper.json": ("[" * 100_000 + "]" * 100_000, "The limit is 200 levels"),
}


@pytest.mark.parametrize("name", MISREAD)
def test_what_would_be_misread_is_named(tmp_path, name):
    content, message = MISREAD[name]
    with pytest.raises(AgentoptError, match=f"{name}.*{message}"):
        values(tmp_path, name, content)


@pytest.mark.parametrize(
    "text",
    [
        "word,meaning\npart,some\ntotal,all\n",
        "word,letters\npart,4\ntotal,5\n",
        "Support tickets\nMay 2024\n\nQuestion\nWhere is it?\nWhy?\n",
        "0,1\n5,6\n7,8\n",
        "What did they ask?,score\nWhere is my bag?,1\nWho is on duty?,0\n",
        "Spring set\ncity;country\nParis;France\nRome;Italy\n",
    ],
)
def test_what_only_resembles_a_fault_loads(tmp_path, text):
    assert len(values(tmp_path, "a.csv", text)) == 2


def test_aliases_of_an_ordinary_size_load(tmp_path):
    text = "- {id: a, tools: &tools [x, y]}\n- {id: b, tools: *tools}\n"
    assert values(tmp_path, "a.yaml", text)[1] == {"id": "b", "tools": ["x", "y"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{LAUGHS}evals: {{qa: {{combo: {{solver: *a12}}}}}}", "aliases stand for over 100 MB"),
        ("evals:\n  qa:\n    combo:\n      solver:\n", "line 5: role 'solver' is empty"),
    ],
)
def test_a_lockfile_has_the_same_limits(tmp_path, text, message):
    (tmp_path / "agentopt.lock.yaml").write_text(f"version: 1\n{text}")
    with pytest.raises(AgentoptError, match=message):
        locked("qa", tmp_path / "agentopt.lock.yaml")


def test_any_sequence_of_mappings_loads(tmp_path):
    class Endless:
        def __len__(self):
            return len(ROWS)

        def __getitem__(self, index):
            return ROWS[index % len(ROWS)]

    assert [row.value for row in load_dataset(Endless(), tmp_path)] == ROWS
    with pytest.raises(AgentoptError, match=r"such as dataset\['train'\]"):
        load_dataset({"train": Endless()}, tmp_path)


def test_a_list_of_paths_is_pointed_out(project):
    project.evals("""
    @pytest.mark.agentopt(models={"solver": ["small"]}, dataset=["qa.jsonl", "more.csv"])
    def test_qa(combo, datapoint, trial):
        trial.add_cost(0)
    """)
    assert "such as qa.jsonl, is one datapoint, and is not read" in said(project.search())


def merged_workbook(tmp_path, *ranges):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in (["Our cases"], ["id", "q", "a"], *([f"q{n}", f"Q{n}", f"A{n}"] for n in range(4))):
        book.active.append(row)
    for each in ranges:
        book.active.merge_cells(each)
    book.save(tmp_path / "merged.xlsx")
    return [row.value for row in load_dataset("merged.xlsx", tmp_path)]


def test_a_merged_cell_gives_its_value_to_each_of_its_rows(tmp_path):
    rows = merged_workbook(tmp_path, "A1:C1", "C3:D5")
    assert [row["a"] for row in rows] == ["A0", "A0", "A0", "A3"]


@pytest.mark.parametrize("cells", ["B4:C4", "C2:C3"])
def test_cells_merged_across_columns_or_with_the_header_are_refused(tmp_path, cells):
    with pytest.raises(AgentoptError, match=f"the merged cells {cells}"):
        merged_workbook(tmp_path, cells)


@pytest.mark.parametrize("name", ["saved.json", "saved.yaml"])
def test_a_dataset_saved_by_pydantic_evals_loads(tmp_path, name):
    cases = [{"name": f"q{n}", "inputs": {"cases": [n]}, "expected_output": "A"} for n in range(2)]
    saved = {
        "$schema": "s.json",
        "name": "cases",
        "evaluators": [{"Contains": "A"}],
        "cases": cases,
    }
    (tmp_path / name).write_text(json.dumps(saved, indent=2))
    assert [row.value for row in load_dataset(name, tmp_path)] == cases
