"""Holds an import's spans and datapoints on disk, since a trace may end in any file."""

import json
import pickle
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from pytest_agentopt.traces.datapoint import ImportedRow
from pytest_agentopt.traces.span import Span, digest

MAX_TRACE_BYTES = 50_000_000
_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE spans (trace TEXT, span BLOB);
CREATE INDEX by_trace ON spans (trace);
CREATE TABLE datapoints (rank TEXT, datapoint TEXT);
"""
_IN_ORDER = """
SELECT traces.trace, span
FROM (SELECT trace, min(rowid) AS place FROM spans GROUP BY trace ORDER BY place LIMIT -1) AS traces
CROSS JOIN spans ON spans.trace = traces.trace
"""
_SAMPLE = """
SELECT datapoint FROM datapoints
WHERE rowid IN (SELECT rowid FROM datapoints ORDER BY rank LIMIT ?) ORDER BY rowid
"""


class Spool:
    """A temporary SQLite database of spans, and of the datapoints that are made from them."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._db = sqlite3.connect("")  # A private file, which goes when it is closed.
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def add_span(self, span: Span) -> None:
        self._db.execute("INSERT INTO spans VALUES (?, ?)", (ascii(span.trace), pickle.dumps(span)))

    def traces(self) -> Iterator[tuple[list[Span], bool]]:
        """Yield each trace's spans, and whether they are whole. One that is too large is cut."""
        for _, rows in groupby(self._db.execute(_IN_ORDER), itemgetter(0)):
            spans, size = [], 0
            for _, data in rows:
                spans.append(pickle.loads(data))
                if (size := size + len(data)) > MAX_TRACE_BYTES:
                    break
            yield spans, size <= MAX_TRACE_BYTES

    def add_datapoint(self, trace: str, datapoint: ImportedRow) -> None:
        """Keep a trace's datapoint.

        Its rank for sampling is a hash of the seed and the trace's id. So every trace is as likely
        to be drawn, and a sample does not depend on the order of the files.
        """
        row = (digest(self._seed, trace), json.dumps(datapoint))
        self._db.execute("INSERT INTO datapoints VALUES (?, ?)", row)

    def datapoints(self, sample: int | None) -> Iterator[ImportedRow]:
        """Yield all the datapoints, or the `sample` of lowest rank, in the order of the files."""
        for (text,) in self._db.execute(_SAMPLE, (sample or -1,)):
            yield ImportedRow(*json.loads(text))
