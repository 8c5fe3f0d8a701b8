"""Reads exports, writes a dataset, and says what happened."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from pytest_agentopt.core.datasets.base import MAX_DATAPOINTS
from pytest_agentopt.core.datasets.registry import MAX_FILE_BYTES
from pytest_agentopt.core.text import count
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically
from pytest_agentopt.traces.datapoint import ImportedRow, datapoint_of
from pytest_agentopt.traces.readers.export_file import check_file
from pytest_agentopt.traces.readers.registry import spans_in
from pytest_agentopt.traces.span import Kind, Skipped
from pytest_agentopt.traces.spool import MAX_TRACE_BYTES, Spool
from pytest_agentopt.traces.summary import Summary
from pytest_agentopt.traces.task_logs import datapoints_in, is_a_task_log
from pytest_agentopt.traces.trace_filter import TraceFilter
from pytest_agentopt.traces.tree import Tree


def import_traces(
    files: Sequence[Path], to: Path, wanted: TraceFilter, sample: int | None, seed: int, force: bool
) -> str:
    """Write the datapoints in `files` to `to`, and return the summary for the user.

    If it raises, `to` is left as it was.
    """
    for path in files:
        check_file(path)
    _check_target(to, files, force)
    _check_count(sample or 0)
    summary, logs = Summary(), list(filter(is_a_task_log, files))
    exports = [each for each in files if each not in logs]
    if wanted.failed and (other := next((x for x in exports if x.stat().st_size), None)):
        raise AgentoptError(f"--failed needs the scores of a task log, and {other} is not one.")
    try:
        with closing(Spool(seed)) as spool:
            _gather(exports, spool, summary, keeps_all=not (sample or any(wanted)))
            found = _assemble(spool, wanted, summary)
            for datapoint in datapoints_in(logs, wanted, summary) if logs else ():
                spool.add_datapoint(datapoint.fields["id"], datapoint)
                found += 1
            if not found:
                raise AgentoptError(summary.text("found no datapoint, and wrote nothing."))
            _check_target(to, files, force)  # Reading may have taken minutes.
            write_atomically(to, _lines(spool.datapoints(sample), summary))
    except sqlite3.Error as error:
        raise AgentoptError(f"cannot use a temporary file: {error}. Set TMPDIR.") from None
    drawn = f", a sample of {found:,} with seed {seed}" if sample and sample < found else ""
    wrote = f"Wrote {count(min(found, sample or found), 'datapoint')} to {to}{drawn}."
    return summary.text(wrote, summary.totals())


def _check_target(to: Path, files: Sequence[Path], force: bool) -> None:
    if to.suffix.lower() not in (".jsonl", ".ndjson"):
        raise AgentoptError(f"the dataset is JSON Lines, so end its name with .jsonl, not {to}")
    if os.path.exists(to):  # noqa: PTH110  # Path.exists raises where it may not look.
        if any(map(to.samefile, files)):
            raise AgentoptError(f"{to} is one of the files to import. Give another --to.")
        if not force:
            raise AgentoptError(f"{to} exists. Give another --to, or --force to replace it.")


def _check_count(number: int) -> None:
    if number > MAX_DATAPOINTS:
        raise AgentoptError(
            f"a dataset has at most {MAX_DATAPOINTS:,} datapoints. Keep fewer, with --sample N."
        )


def _gather(files: Sequence[Path], spool: Spool, summary: Summary, keeps_all: bool) -> None:
    """Put the spans of every file in the spool."""
    with_calls: set[str] = set()  # These are counted to refuse a large import early.
    for path in files:
        for span in spans_in(path, summary.skipped_records):
            spool.add_span(span)
            if span.kind is Kind.CALL and keeps_all:
                with_calls.add(span.trace)
                _check_count(len(with_calls))


def _assemble(spool: Spool, wanted: TraceFilter, summary: Summary) -> int:
    """Turn each wanted trace in the spool into a datapoint, and return how many were made."""
    found = 0
    for spans, is_whole in spool.traces():
        tree, label = Tree(spans), spans[0].label or spans[0].trace
        try:
            wanted.check(tree.name, tree.start)
            if not is_whole:
                raise Skipped(f"its messages are over {MAX_TRACE_BYTES // 10**6} MB, the limit")
            summary.repeats += len(spans) - len({each.id for each in spans})
            spool.add_datapoint(spans[0].trace, datapoint_of(tree, label))
            found += 1
        except Skipped as why:
            summary.skipped_traces.add(str(why), label)
    return found


def _lines(datapoints: Iterable[ImportedRow], summary: Summary) -> Iterator[str]:
    """Yield each datapoint as a line with an id of its own, within a dataset's limits."""
    ids, size = dict[str, int](), 0
    for datapoint in datapoints:
        given = datapoint.fields["id"]
        while datapoint.fields["id"] in ids:  # Each log may number its lines from 1.
            ids[given] += 1
            datapoint.fields["id"] = f"{given}-{ids[given]}"
        ids[datapoint.fields["id"]] = 1
        _check_count(len(ids))
        line = json.dumps(datapoint.fields, ensure_ascii=False) + "\n"
        if (size := size + len(line.encode(errors="replace"))) > MAX_FILE_BYTES:
            raise AgentoptError(
                f"a dataset is at most {MAX_FILE_BYTES // 10**6} MB, which about {len(ids):,} of "
                "these datapoints fill. Keep fewer, with --sample N."
            )
        summary.add(datapoint)
        yield line
