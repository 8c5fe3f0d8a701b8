"""Files, samples, limits and what is said."""

import gzip
import io
import json
from pathlib import Path

import pytest

from pytest_agentopt.core.datasets.load import load_dataset
from pytest_agentopt.traces.readers.json_stream import JsonStream
from tests.support.traces import call, generation, lines, logged, otlp, span

MANY = [logged(f"Où est {n} ?", id=f"q{n}") for n in range(20)]


def ids(result):
    return {row["id"] for row in result.rows}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [lines(*MANY), json.dumps(MANY, indent=2)], ids=["lines", "list"])
def test_encodings_and_line_endings(run_import, text, encoding):
    Path("in.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode(encoding)))
    assert run_import(Path("in.gz")).rows == run_import(MANY).rows != []


def test_a_document_may_be_cut_into_chunks_anywhere():
    records = [{"a": -1.5e-30, "b": 'é"\\' * 40, "c": [True, None, {"d": 10**80}]}] * 3
    text = json.dumps({"data": records}, indent=1)
    for size in range(1, 90):
        source = io.StringIO(text)
        found = JsonStream("", lambda _, size=size, source=source: source.read(size)).records()
        assert [x[:2] for x in found][:3] == list(zip([3, 14, 25], records, strict=True))


def test_a_sample_depends_on_the_seed_and_not_on_order(run_import):
    sample = ids(run_import(MANY, options="--sample 5"))
    assert len(sample) == 5
    assert ids(run_import(MANY[::-1], options="--force --sample 5")) == sample
    assert ids(run_import(MANY, options="--force --sample 5 --seed 1")) != sample


@pytest.mark.parametrize(
    "asked",
    [
        lambda n: logged(),
        lambda n: logged(id=n + 1),
        lambda n: logged(timestamp=1_750_000_000 + n),
        lambda n: logged(trace_id=f"t{n}", event_name="llm_call"),
        lambda n: span("a", "", call(), trace=f"t{n}"),
    ],
    ids=["bare", "id", "time", "trace id", "span"],
)
def test_a_repeated_question_keeps_its_weight_and_a_second_export_adds_none(run_import, asked):
    records = [asked(n) for n in range(9)]
    result = run_import(records, records[3:])
    assert len(ids(result)) == len(result.rows) == 9
    assert "Calls: 9." in result.said


def test_a_sample_draws_traces_and_not_questions(run_import):
    often = [logged("hi", id=f"h{n}") for n in range(180)]
    rows = run_import(often + MANY, options="--sample 50").rows
    assert 38 <= sum(row["input"] == "hi" for row in rows) < 50


NAMED = [
    span("a", "", {}, "otel", name="Support[eu]"),  # It starts at 2025-06-15T15:06:40Z.
    span("b", "a", call(), "otel", name="billing", start=5),
    {"id": "fuse", "name": "billing", "timestamp": "2025-06-16T00:00:00Z"},
    generation(traceId="fuse", name="support"),
    logged(id="log"),
]


@pytest.mark.parametrize(
    ("options", "kept", "words"),
    [
        ("--name support*", {"otel"}, "named 'billing' (fuse)"),
        ("--name support[eu] --name billing", {"otel", "fuse"}, "no name to match"),
        ("--since 2025-06-16", {"fuse"}, "no time to compare"),
        ("--until 2025-06-16", {"otel"}, "not before --until (fuse)"),
        ("--since 2025-06-15T17:06+02:00 --name s* --sample 1", {"otel"}, "Wrote 1 "),
        ("--name other", set(), "found no datapoint"),
    ],
)
def test_traces_are_picked_by_name_and_time(run_import, options, kept, words):
    result = run_import(NAMED, options=options)
    assert ids(result) == kept
    assert words in result.said


def test_an_ambiguous_date_is_refused(run_import, capsys):
    with pytest.raises(SystemExit):
        run_import(NAMED, options="--since 01/02/2025")
    assert "such as 2026-03-31" in capsys.readouterr().err


def test_it_names_what_it_skips(run_import):
    odd = [
        logged(id="first"),
        logged(id="first"),
        logged("Other?", id="refused", response={"error": {"message": "busy"}}),
        otlp(span("a", trace="health")),
        {"colour": "red"},
        span("b", events=7),
    ]
    result = run_import('ken": 1}\n' + lines(*odd) + '{"request": {"mod')
    assert ids(result) == {"first"}
    for words in (
        "2 records: not valid JSON (in0.json, line 1; in0.json, line 8)",
        "Duplicate records dropped: 1.",
        "every call failed (refused)",
        "no call to a model that writes text (health)",
        "chat request (in0.json, line 6)",
        "does not allow (in0.json, line 7)",
    ):
        assert words in result.said


def test_the_dataset_loads_though_logs_share_ids(run_import, tmp_path):
    run_import([logged("One\u2028\ud800", id=1)], [logged("Two", id=1)])
    assert [row.id for row in load_dataset("out.jsonl", tmp_path)] == ["1", "1-2"]


@pytest.mark.parametrize(
    ("file", "options", "words"),
    [
        (MANY, "", "out.jsonl exists"),
        (Path("out.jsonl"), "--force", "is one of the files to import"),
        (Path("absent.json"), "--force", "cannot read absent.json"),
        (Path(), "--force", "is a folder"),
        ("", "--force", "the file is empty"),
        (json.dumps(MANY, indent=1)[:-99], "--force", "not valid JSON"),
        ("[" * 9999, "--force", "nested too deeply"),
        (b"{\xe9\xe9}", "--force", "not UTF-8"),
        (MANY, "--force --sample 100001", "at most 100,000"),
        (MANY, "--to out.csv", "end its name with .jsonl"),
    ],
    ids=range(10),
)
def test_a_refusal_leaves_the_dataset_as_it_was(run_import, file, options, words):
    Path("out.jsonl").write_text("precious")
    result = run_import(file, options=options)
    assert (result.status, Path("out.jsonl").read_text()) == (1, "precious")
    assert words in result.said


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("importing.MAX_DATAPOINTS", "--sample N"),
        ("importing.MAX_FILE_BYTES", "--sample N"),
        ("readers.export_file.MAX_FILE_BYTES", "Export a shorter period"),
        ("readers.export_file.MAX_RECORD", "a line is over"),
        ("spool.MAX_TRACE_BYTES", "its messages are over"),
    ],
)
def test_limits(run_import, monkeypatch, tmp_path, limit, words):
    monkeypatch.setattr(f"pytest_agentopt.traces.{limit}", 10)
    assert words in run_import(MANY).said
    assert [each.name for each in tmp_path.iterdir()] == ["in0.json"]


def test_keys_are_not_written(run_import, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "dummy-from-env-1")
    keys = ["dummy-from-env-1", "dummy-in-header-2", "sk-dummy" + "A1" * 10, "dummy-named-value-4"]
    said = f'{keys[0]} {keys[1]} {keys[2]} {{"password": "{keys[3]}"}} task-force-2024-final-plan'
    result = run_import([logged(said, said, id=keys[2], headers={"X-Api-Key": keys[1]})])
    assert [key for key in keys if key in Path("out.jsonl").read_text() + result.said] == []
    assert result.row["input"].endswith('"[redacted]"} task-force-2024-final-plan')


def test_users_text_does_nothing_in_a_terminal(run_import):
    said = run_import([span("a", "", call(model="\x1b[2J"), trace="\x1b[1m##[error]x")]).said
    assert "\x1b" not in said
    assert "\\x1b[1m#\\#[error]x" in said
