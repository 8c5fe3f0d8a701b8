"""Takes records out of JSON of any size, holding one at a time."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

# These two sizes are in characters.
MAX_RECORD = 50_000_000
CHUNK = 1_000_000
# An envelope holds its records under one of these fields.
_HOLDERS = {
    *("resourceSpans", "scopeSpans", "instrumentationLibrarySpans", "batches", "spans"),
    *("resource_spans", "scope_spans", "instrumentation_library_spans"),
    *("resourceLogs", "scopeLogs", "logRecords", "resource_logs", "scope_logs", "log_records"),
    *("data", "result", "trace", "traces", "observations"),
}
_LONGEST_TOKEN = 64  # A number or a word this near the end of the text may be unfinished.
_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder()


class JsonRecord(NamedTuple):
    """One value from a file, with the line on which it starts."""

    line: int
    value: Any
    held_others: bool = False  # It is an envelope, whose records were yielded before it.


class BadJson(Exception):
    """Says where and why a file cannot be read as JSON."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class JsonStream:
    """Reads records from `text`, and then from whatever `read` gives.

    It steps through lists and envelopes itself, and leaves all else to the standard decoder, which
    cannot read a document piece by piece.
    """

    def __init__(self, text: str, read: Callable[[int], str] | None = None, line: int = 1) -> None:
        self._text, self._read, self._at = text, read, 0
        self._line, self._counted = line, 0

    def records(self) -> Iterator[JsonRecord]:
        try:
            while self._peek():
                yield from self._records(is_held=False)
        except RecursionError:
            raise BadJson(self._line, "nested too deeply") from None

    def _records(self, is_held: bool) -> Iterator[JsonRecord]:
        """Yield the records in the next value. An envelope comes after the records in it."""
        opening, line = self._peek(), self._line_at(self._at)
        if opening == "[":
            for _ in self._items("]"):
                yield from self._records(is_held)
        elif opening == "{":
            fields, held_others = {}, False
            for _ in self._items("}"):
                if self._peek() != '"':
                    raise self._invalid(self._at)
                name = self._value()
                self._take(":")
                if name in _HOLDERS and self._peek() in ("[", "{"):
                    held_others = True
                    yield from self._records(is_held=True)
                else:
                    fields[name] = self._value()
            yield JsonRecord(line, fields, held_others)
        else:
            value = self._value()
            if not is_held:  # A trace may list only the ids of its observations.
                yield JsonRecord(line, value)

    def _items(self, closing: str) -> Iterator[None]:
        """Step through a list or an object, pausing at each item for the caller to read it."""
        self._at += 1
        while self._peek() != closing:
            yield
            if self._peek() != closing:
                self._take(",")
        self._at += 1

    def _take(self, mark: str) -> None:
        if self._peek() != mark:
            raise self._invalid(self._at)
        self._at += 1

    def _peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def _value(self) -> Any:
        """Decode the next value, reading more of the file until the value is whole."""
        self._peek()
        while True:
            near_the_end = len(self._text) - _LONGEST_TOKEN
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.pos > near_the_end or error.msg.startswith("Unterminated")
                if not (is_cut and self._read_more()):
                    raise self._invalid(error.pos) from None
            except ValueError:  # A number of thousands of digits.
                raise self._invalid(self._at) from None
            else:
                if end <= near_the_end or not self._read_more():
                    self._at = end
                    return value

    def _read_more(self) -> bool:
        """Drop the text that has been used, read more, and return whether there was any."""
        pending = len(self._text) - self._at
        if pending > MAX_RECORD:
            cause = f"a value is over {MAX_RECORD // 10**6} MB, the limit"
            raise BadJson(self._line_at(self._at), cause)
        size = max(CHUNK, min(pending, MAX_RECORD - pending))
        if more := self._read(size) if self._read else "":
            self._line_at(self._at)
            self._text, self._at, self._counted = self._text[self._at :] + more, 0, 0
        return bool(more)

    def _line_at(self, position: int) -> int:
        self._line += self._text.count("\n", self._counted, position)
        self._counted = position
        return self._line

    def _invalid(self, position: int) -> BadJson:
        return BadJson(self._line_at(position), "not valid JSON")
