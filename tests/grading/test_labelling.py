"""`agentopt label`, and what its labels do to the advice."""

import csv
import json

import pytest

from pytest_agentopt.cli.main import main
from tests.support.project import question_number, said

EVAL = """
@pytest.mark.agentopt(
    models={"solver": ["large", "small"]}, current={"solver": "large"}, tolerance=0.1, dataset="qa.jsonl"
)
def test_qa(combo, datapoint, trial):
    trial.grade(ask(combo["solver"], datapoint["question"]), lambda output: GRADE)
"""  # noqa: E501


@pytest.fixture
def searched(project):
    """Search with a cheap model that is wrong on `wrong` tenths, and the same on every fifth."""

    def search(wrong=0, grade="True"):
        def script(request):
            number = question_number(request)
            if request.model == "large" or number % 5 == 4:
                return f"=Right, {number}"
            return f'{"Wrong" if number % 10 < wrong else "Right"}; "é"\n\x1b[2J{number}'

        project.dataset(50)
        project.evals(EVAL.replace("GRADE", grade))
        project.provider.script = script
        project.search()
        return project.result["against_current"]

    return search


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def label(project, count):
    sheet = project.path / "sheet.csv"
    assert main(["label", "--count", str(count), "--to", str(sheet)]) == 0
    rows = [[each["id"], int("Right" in each["output"])] for each in rows_of(sheet)]
    save(sheet, [["id", "label"], *rows])
    assert main(["label", "--from", str(sheet)]) == 0
    sheet.unlink()


def saved(project):
    lines = (project.path / "agentopt.labels.jsonl").read_text().splitlines()
    return {each["id"]: each["pass"] for each in map(json.loads, lines)}


def test_labels_stop_a_switch_that_a_blind_grader_shows(project, searched):
    assert searched(wrong=4)["advice"] == "switch"
    label(project, 40)
    assert "By 40 labels, solver=small scores" in said(project.search())
    advice = project.result["against_current"]
    assert (advice["advice"], project.served) == ("keep", {"solver": "large"})
    low, high = advice["by_labels"]["score_interval"]
    assert low < -0.4 < high < 0
    assert 0.6 < advice["by_labels"]["agreement"] < 0.9


def test_a_spot_check_that_agrees_undoes_no_switch(project, searched):
    searched()
    label(project, 8)
    advice = searched()
    assert (advice["advice"], advice["by_labels"]["labels"]) == ("switch", 8)
    assert advice["by_labels"]["score_interval"][0] < -0.1


def test_labels_prove_a_switch_that_a_strict_grader_hides(project, searched):
    strict = "output.startswith('=')"
    assert searched(grade=strict)["advice"] == "keep"
    label(project, 1000)
    advice = searched(grade=strict)
    assert (advice["advice"], advice["by_labels"]["labels"]) == ("switch", 80)


def test_labels_of_other_outputs_are_not_used_until_their_gaps_are_filled(project, searched):
    searched()
    label(project, 40)
    project.provider.script = lambda x: (
        f"=Right, {question_number(x)}" if x.model == "large" else "Wrong in a new way"
    )
    assert "Too few of your labels" in said(project.search("--agentopt-cache=refresh"))
    label(project, 20)
    assert "By 40 labels" in said(project.search())


@pytest.mark.parametrize(
    ("options", "yes", "no"),
    [
        ({"delimiter": ";", "encoding": "utf-8-sig"}, "WAHR", "FALSCH"),
        ({"delimiter": "\t", "encoding": "utf-16"}, " Yes ", "no"),
        ({"encoding": "cp1252"}, "TRUE", "0"),
    ],
)
def test_a_sheet_survives_excel(project, searched, options, yes, no):
    searched(wrong=5)
    sheet = project.path / "sheet.csv"
    main(["label", "--count", "12", "--to", str(sheet)])
    rows = rows_of(sheet)
    assert list(rows[0]) == ["id", "input", "output", "label"]
    assert {each["output"][0] for each in rows} <= {"'", "R", "W"}
    assert len({each["input"] for each in rows}) == 6
    assert not any(question.endswith(("4", "9")) for question in {x["input"] for x in rows})
    assert len({each["output"][0] == "'" for each in rows[::2]}) == 2, "the order hides the combo"
    done = {each["id"]: "Right" in each["output"] for each in rows[:9]}
    cells = [
        [{True: yes, False: no}.get(done.get(x["id"]), ""), x["output"], x["id"]] for x in rows
    ]
    save(sheet, [["Our labels"], ["Label", "Output", "ID"], *reversed(cells), []], **options)
    for _ in range(2):
        assert main(["label", "--from", str(sheet)]) == 0
    assert saved(project) == done
    assert len((project.path / "agentopt.labels.jsonl").read_text().splitlines()) == 9
    assert main(["label", "--to", str(sheet)]) == 1, "a sheet with labels is never overwritten"


def test_a_bad_sheet_or_labels_file_is_named_and_changes_nothing(project, searched, capsys):
    searched()
    sheet = project.path / "sheet.csv"
    main(["label", "--to", str(sheet)])
    first, second, *_ = (each["id"] for each in rows_of(sheet))
    for row, words in (
        ([second, "maybe"], "neither yes nor no"),
        (["o123", "yes"], "no stored search has"),
        ([first, "no"], "the other label"),
    ):
        save(sheet, [["id", "label"], [first, "yes"], row])
        assert main(["label", "--from", str(sheet)]) == 1
        error = capsys.readouterr().err
        assert ("line 3: " in error, words in error) == (True, True)
    assert not (project.path / "agentopt.labels.jsonl").exists()
    project.write("agentopt.labels.jsonl", "<<<<<<< HEAD\n")
    project.provider.requests.clear()
    result = project.search("--agentopt-cache=off")
    assert ("merge conflict" in result.stderr.str(), project.provider.requests) == (True, [])


def test_ctrl_c_in_the_terminal_loses_no_label(project, searched, monkeypatch, capsys):
    searched()
    answers = ["y", "what?", "N", "s", "1"]

    def type_in(prompt):
        if not answers:
            raise KeyboardInterrupt
        return answers.pop(0)

    monkeypatch.setattr("builtins.input", type_in)
    capsys.readouterr()
    assert main(["label"]) == 0
    shown = capsys.readouterr().out
    assert list(saved(project).values()) == [True, False, True]
    assert "Saved 3 labels" in shown
    assert not any(word in shown for word in ("\x1b", "large", "small"))
