"""Writes a verdict as plain text, for a failed test's message or the terminal's report."""

from collections.abc import Iterator, Sequence
from textwrap import wrap

from pytest_agentopt.core.text import excerpt, plain, rerun_command
from pytest_agentopt.gate.verdict import Change, Verdict
from pytest_agentopt.report.views import verdict_words as words
from pytest_agentopt.report.views.terminal_table import aligned

WIDTH = 100
_MOST_WORSE = 15  # A failed gate lists this many datapoints that got worse.
_MOST_BETTER = 5  # It lists this many that got better, and a pass this many of each.
_LONGEST_NAME = 24


def verdict_text(verdict: Verdict, *, include_outputs: bool = True) -> str:
    """Return the whole verdict. Commands are never wrapped, so that they can be copied."""
    blocks = [
        [
            *_wrapped(f"{verdict.name}: {words.outcome(verdict)}"),
            *_reasons(verdict, include_outputs),
        ],
        _wrapped(words.subject(verdict)),
        _table("", words.compared(verdict), verdict),
        _table("slice", verdict.slices, verdict),
        list(_flips(verdict)),
        *(_explanation(*each) for each in words.quoted(verdict) if include_outputs),
        [line for remark in words.remarks(verdict) for line in _wrapped(remark)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _wrapped(text: str, indent: str = "", first: str | None = None) -> list[str]:
    """Wrap text under `indent`. If `first` is given, it is the first line's indent."""
    return wrap(
        plain(text),
        WIDTH,
        initial_indent=indent if first is None else first,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )


def _reasons(verdict: Verdict, include_outputs: bool) -> Iterator[str]:
    for reason, gives_fix in words.reasons(verdict):
        yield from _wrapped(reason.text, "  ", "- ")
        if include_outputs:
            yield from _wrapped(excerpt(reason.detail, 400), "    ")
        if gives_fix:
            yield from _wrapped(f"{reason.advice}:", "  ")
            yield f"    {plain(reason.command)}"


def _table(title: str, changes: Sequence[Change], verdict: Verdict) -> list[str]:
    """Return a table of changes. One with a `title` is of slices, and has only the worst."""
    if not changes:
        return []
    shown = changes[: words.MOST_SLICES] if title else changes
    rows = [[title, *words.COLUMNS]]
    for change in shown:
        name = words.name_of(change, verdict)
        short = excerpt(plain(change.name), _LONGEST_NAME - len(name) + len(change.name))
        rows.append([short + name.removeprefix(change.name), *words.cells(change)])
    lines = [line.rstrip() for line in aligned(rows, right=range(1, len(words.COLUMNS)))]
    if len(shown) < len(changes):
        lines.append(f"and {len(changes) - len(shown):,} more, which dropped less")
    return lines


def _explanation(subject: str, text: str, quotes: Sequence[str], command: str) -> list[str]:
    lines = (f"    {plain(quote)}" for quote in quotes)
    return [*_wrapped(f"{subject}: {text}", "  ", ""), *lines, f"  {plain(command)}"]


def _flips(verdict: Verdict) -> Iterator[str]:
    if not verdict.flips:
        return
    worse = [flip for flip in verdict.flips if flip.after < flip.before]
    better = [flip for flip in reversed(verdict.flips) if flip.after > flip.before]
    shown = [*worse[: _MOST_BETTER if verdict.passed else _MOST_WORSE], *better[:_MOST_BETTER]]
    yield f"{words.flip_counts(verdict)}:"
    for flip in shown:
        command = rerun_command(flip.rerun_id) if flip.rerun_id else flip.datapoint
        yield f"  {flip.before:.3g} -> {words.now(flip)}  {plain(command)}"
    if len(shown) < len(verdict.flips):
        yield f"  and {len(verdict.flips) - len(shown):,} more, which --agentopt-json lists"
