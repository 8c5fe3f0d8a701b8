"""Words what an import tells its user."""

from pytest_agentopt.core.text import plain, usd, without_ci_commands
from pytest_agentopt.traces.datapoint import ImportedRow
from pytest_agentopt.traces.notes import Notes


class Summary:
    """The totals of an import, and what it skipped or does not know."""

    def __init__(self) -> None:
        self.skipped_records = Notes("Skipped", "record")
        self.skipped_traces = Notes("Skipped", "trace")
        self.repeats = 0  # How many records repeated a span that had been read already.
        self._notes = Notes("In", "datapoint")
        self._calls, self._usd = 0, 0.0
        self._has_null: set[str] = set()

    def add(self, datapoint: ImportedRow) -> None:
        fields = datapoint.fields
        self._calls += fields["calls"] or 0
        self._usd += fields["cost_usd"] or 0
        self._has_null.update(name for name in fields if fields[name] is None)
        for note in datapoint.notes:
            self._notes.add(note, fields["id"])

    def totals(self) -> str:
        """Return the calls and their cost, as lower bounds if some are unknown."""
        calls, cost = f"{self._calls:,}", usd(self._usd)
        if "calls" in self._has_null:
            calls = f"at least {calls}" if self._calls else "unknown"
        if "cost_usd" in self._has_null:
            cost = f"at least {cost}" if self._usd else "unknown"
        repeats = f" Duplicate records dropped: {self.repeats:,}." if self.repeats else ""
        return f"Calls: {calls}. Cost in production: {cost}.{repeats}"

    def text(self, *headlines: str) -> str:
        every = (self.skipped_records, self.skipped_traces, self._notes)
        lines = [*map(plain, headlines), *(line for notes in every for line in notes.lines())]
        return without_ci_commands("\n".join(lines))
