"""Writes a run as Markdown, for a pull request comment.

Each section is a series of blocks, the most important first. Empty blocks are dropped.
"""

from collections.abc import Iterable, Iterator

from pytest_agentopt.core.problem import Space
from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.core.text import count, excerpt, plain, rerun_command, score_range
from pytest_agentopt.gate.verdict import Change, Verdict
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.report.analysis.contrasts import contrasts
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.analysis.groups import GroupDigest, groups_among
from pytest_agentopt.report.analysis.spend import run_sentences, spend_sentences
from pytest_agentopt.report.model import RunReport
from pytest_agentopt.report.views import discovery_words, wording
from pytest_agentopt.report.views import verdict_words as words
from pytest_agentopt.report.views.columns import columns_for
from pytest_agentopt.report.views.markdown_text import (
    bullets,
    code,
    folded,
    inline,
    sentence,
    table,
)
from pytest_agentopt.search.result import SearchResult

MAX_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters.

_MOST_FLIPS = 40
_MOST_COMBOS = 15
_MOST_METRICS = 8
_MOST_TROUBLES = 8
_LEFT_OUT = "Some details are left out to fit a comment. The job's log has them."


def render(run: RunReport) -> str:
    """Return the comment. Failed evals come first, so they are the last to be cut."""
    reports = sorted(run.evals, key=lambda report: not report.has_failed)
    head = [
        f"## agentopt {run.mode}: {wording.overall(run)}",
        bullets(excerpt(text, 600) for text in [*run.problems, *run.notes, *run_sentences(run)]),
    ]
    digests = [Digest(each, run.include_outputs) for each in reports]
    sections = [head, *map(_group, groups_among(digests)), *map(_eval, digests)]
    return "\n\n".join(_fitted([list(filter(None, each)) for each in sections])) + "\n"


def _fitted(sections: list[list[str]]) -> list[str]:
    """Return the blocks that fit in a comment, and a note if any were left out.

    Every section's first block is taken before any section's second, and so on. A block is never
    cut, so that no table or code span is left open.
    """
    room = MAX_BYTES - len(_LEFT_OUT) - 1
    kept: list[list[str]] = [[] for _ in sections]
    for depth in range(max(map(len, sections))):
        for section, taken in zip(sections, kept, strict=True):
            if depth < len(section) and (taken or not depth):
                size = len(section[depth].encode()) + 2
                if size <= room:
                    room -= size
                    taken.append(section[depth])
    return [block for taken in kept for block in taken] + ([] if kept == sections else [_LEFT_OUT])


def _group(group: GroupDigest) -> Iterator[str]:
    yield f"### {inline(group.title)}"
    yield _lead(group.headline, group.sentences)
    yield _text_table(group.rows)


def _text_table(rows: Iterable[Iterable[str]]) -> str:
    """Return a table of plain text, whose first row has the titles."""
    cells = [[*map(inline, row)] for row in rows]
    return table(cells[0], cells[1:]) if cells else ""


def _lead(headline: str, details: Iterable[str]) -> str:
    return f"**{inline(headline)}** {inline(' '.join(details))}".rstrip()


def _eval(digest: Digest) -> Iterator[str]:
    report = digest.report
    title = f"### {code(report.problem.name)}"
    if report.verdict:
        yield f"{title}: {words.outcome(report.verdict)}"
        yield from _verdict(report.verdict, digest.include_outputs)
    elif report.search:
        yield f"{title}: {'FAILED' if report.failure else 'searched'}"
        yield from _search(digest, report.search)
    elif report.estimate:
        yield f"{title}: estimate"
        yield bullets(wording.estimate_sentences(report.estimate))
    elif found := report.discovery:
        yield f"{title}: {discovery_words.headline(found)}"
        yield sentence(excerpt(report.failure, 600)) if digest.include_outputs else ""
        yield _text_table(discovery_words.rows(found))
        yield from map(sentence, [*discovery_words.check_sentences(found), discovery_words.NEXT])
        yield "\n".join(f"    {plain(line)}" for line in discovery_words.marker(found))
    else:
        yield f"{title}: {'FAILED' if report.failure else 'done'}"
        yield sentence(excerpt(report.failure, 600)) if digest.include_outputs else ""
    if report.policy:
        yield from _policy(report.policy, report.problem.space)
    spent = spend_sentences(report, digest.spend) if report.table or report.spent_usd else []
    yield bullets([*(each.text for each in digest.steps), *report.lock_notes, " ".join(spent)])
    if report.next_command:
        yield f"{inline(digest.next_step)} {code(report.next_command)}"
    yield folded(
        count(len(digest.troubles), "warning"),
        "\n".join(
            f"- {sentence(each.text)} {_rerun(each.rerun_id)}".rstrip()
            for each in digest.troubles[:_MOST_TROUBLES]
        ),
    )


def _verdict(verdict: Verdict, include_outputs: bool) -> Iterator[str]:
    lines = []
    for reason, gives_fix in words.reasons(verdict):
        detail = code(excerpt(reason.detail, 400)) if include_outputs else ""
        fix = f"{inline(reason.advice)}: {code(reason.command)}" if gives_fix else ""
        lines.append(" ".join(filter(None, ["-", sentence(reason.text), detail, fix])))
    yield "\n".join(lines)
    yield sentence(words.subject(verdict))
    yield _changes("", words.compared(verdict), verdict)
    yield bullets(words.remarks(verdict))
    yield "\n".join(
        f"- {code(subject)}: {inline(text)}"
        + "".join(f"\n  - {code(line)}" for line in (*quotes, command))
        for subject, text, quotes, command in (words.quoted(verdict) if include_outputs else ())
    )
    slices = _changes("slice", verdict.slices[: words.MOST_SLICES], verdict)
    title = count(len(verdict.slices), "slice") + _cut(len(verdict.slices), words.MOST_SLICES)
    yield slices if any(each.regressed for each in verdict.slices) else folded(title, slices)
    flips = (
        [code(flip.datapoint), f"{flip.before:.3g}", words.now(flip), _rerun(flip.rerun_id)]
        for flip in verdict.flips[:_MOST_FLIPS]
    )
    yield folded(
        words.flip_counts(verdict) + _cut(len(verdict.flips), _MOST_FLIPS),
        table(["datapoint", "baseline", "now", "rerun"], flips),
    )


def _changes(title: str, changes: Iterable[Change], verdict: Verdict) -> str:
    rows = []
    for change in changes:
        *figures, result = map(inline, words.cells(change))
        name = inline(words.name_of(change, verdict))
        rows.append([name, *figures, f"**{result}**" if change.regressed else result])
    return table([title, *words.COLUMNS], rows)


def _search(digest: Digest, search: SearchResult) -> Iterator[str]:
    title, combo = digest.headline(search), search.chosen
    if advice := digest.advice:
        yield _lead(advice.headline, advice.sentences)
    else:
        answer = ".**" if combo is None else f":** {code(digest.answer(combo))}."
        yield f"**{title}{answer} {inline(' '.join(digest.reasons(search)))}"
    named = (digest.chosen, digest.challenger, digest.current, digest.locked, search.nearest)
    shown = [each for each in digest.combos if each.pareto or each.combo in named]
    shown.sort(key=lambda each: (each.combo not in named, each.combo in digest.thin))
    as_it_stands = ["as it stands"] * len(search.table.roles)
    rows = [
        [
            _marks(digest, each),
            *(map(code, each.combo) if each.combo else as_it_stands),
            *(cell for _, cell in _figures(each, shown)),
        ]
        for each in shown[:_MOST_COMBOS]
    ]
    titles = [title for each in shown[:1] for title, _ in _figures(each, shown)]
    yield table(["", *map(code, search.table.roles), *titles], rows)
    against = (
        f"{each.title}: {'; '.join(filter(None, [each.combo, each.figure, each.detail]))}."
        for each in contrasts(digest, search)
    )
    findings = (finding.text for finding in digest.findings if finding.brief)
    yield bullets([*against, *digest.classes(search, most=6), *search.notes, *findings])


def _marks(digest: Digest, summary: ComboSummary) -> str:
    marks = [*digest.marks(summary), *["thinly measured"] * (summary.combo in digest.thin)]
    return ", ".join("**chosen**" if each == "chosen" else inline(each) for each in marks)


def _figures(summary: ComboSummary, among: list[ComboSummary]) -> Iterator[tuple[str, str]]:
    """Yield the title and text of each of a combo's cells, in a table of the combos `among`."""
    for column in columns_for(among, _MOST_METRICS):
        if not (column.is_rare and column.unit == "whole"):
            title = code(column.title) if column.metric else column.title.lower()
            yield title, inline(column.text_of(summary))
        if column.unit == "percent" and column.interval:
            yield "95% interval", score_range(column.interval_of(summary))


def _policy(policy: PolicyResult, space: Space) -> Iterator[str]:
    yield sentence(wording.policy_headline(policy))
    yield _text_table(wording.policy_rows(policy))
    yield bullets(wording.policy_sentences(policy, space))


def _rerun(rerun_id: str) -> str:
    return code(rerun_command(rerun_id)) if rerun_id else ""


def _cut(total: int, most: int) -> str:
    """Return the note for a title whose list was cut to `most`."""
    return f" (the worst {most} are shown)" if total > most else ""
