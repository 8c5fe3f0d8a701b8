"""Writes the report that the terminal shows at the end of a run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from io import StringIO

from rich.console import Console
from rich.style import Style
from rich.text import Text

from pytest_agentopt.core.problem import Space
from pytest_agentopt.core.text import (
    count,
    excerpt,
    listed,
    plain,
    rerun_command,
    without_ci_commands,
)
from pytest_agentopt.decision.result import Advice
from pytest_agentopt.discovery.roles import Discovery
from pytest_agentopt.gate.verdict import Verdict
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.report.analysis.contrasts import contrasts
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.analysis.groups import GroupDigest, groups_among
from pytest_agentopt.report.analysis.spend import (
    perhaps_billed,
    price_phrases,
    run_sentences,
    spend_sentences,
)
from pytest_agentopt.report.analysis.troubles import Trouble
from pytest_agentopt.report.model import RunReport
from pytest_agentopt.report.views import discovery_words, verdict_words, wording
from pytest_agentopt.report.views.terminal_table import aligned, frontier_table
from pytest_agentopt.report.views.verdict_text import verdict_text
from pytest_agentopt.search.result import SearchResult

_WIDTHS = (40, 100)  # The report's width is kept between these, whatever the terminal's.
_MOST_OF_A_KIND = 4  # Further warnings of the same kind are only counted.
_MOST_FINDINGS = 7
_MOST_PRICES = 12
_BRIEF_ROWS, _FULL_ROWS = 6, 15
_BRIEF_TROUBLES = 3
_ADVICE_STYLES = {Advice.SWITCH: "bold green", Advice.UNPROVEN: "bold yellow", Advice.KEEP: "bold"}
_MORE = "-v adds findings, more combos and the spend in detail. --agentopt-html=PATH has it all."


def render(run: RunReport, *, width: int = 100, colour: bool = False, verbose: bool = False) -> str:
    """Return the report. Lines fit `width`, but commands stay whole so that they can be pasted.

    Unless it is `verbose`, a search gets one screen: its answer, a short table and what to run.
    """
    screen = _Screen(min(max(width, _WIDTHS[0]), _WIDTHS[1]), colour)
    digests = [Digest(report, run.include_outputs) for report in run.evals]
    groups = groups_among(digests)
    grouped = {id(each) for group in groups for each in group.sides}
    for group in groups:
        _group(screen, group, verbose)
    for digest in digests:
        if id(digest) not in grouped:
            _eval(screen, digest, verbose)
            _next(screen, digest)
    screen.say_each(run_sentences(run))
    screen.say_each(run.problems, "red")
    screen.say_each(run.notes)
    screen.say_each(dict.fromkeys(tip for x in digests if x.advice for tip in x.advice.tips), "dim")
    if not verbose and any(each.report.search for each in digests):
        screen.say(_MORE, "dim")
    return "\n".join(screen.lines).rstrip()


class _Screen:
    """Collects the report's lines. It never reads markup, so users' text stays text."""

    def __init__(self, width: int, colour: bool) -> None:
        self.width = width
        self.lines: list[str] = []
        self._colour = colour
        self._console = Console(file=StringIO())

    def say(self, text: str, style: str = "") -> None:
        """Add text, wrapped at spaces under a hanging indent."""
        text = plain(text).rstrip()
        indent = " " * min(len(text) - len(text.lstrip()) + 2, 8)
        first = Text(text).wrap(self._console, self.width, overflow="fold")[0].plain
        self.say_unwrapped(first, style)
        if rest := text[len(first) :].strip():
            for line in Text(rest).wrap(self._console, self.width - len(indent), overflow="fold"):
                self.say_unwrapped(indent + line.plain, style)

    def say_each(self, texts: Iterable[str], style: str = "") -> None:
        for text in texts:
            self.say(text, style)

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        """Add rows as an indented table."""
        self.say_each(f"  {line}" for line in aligned(rows))

    def say_unwrapped(self, line: str, style: str = "") -> None:
        """Add one line, with its control characters and any CI commands made harmless."""
        line = without_ci_commands(plain(line).rstrip())
        self.lines.append(Style.parse(style).render(line) if style and self._colour else line)

    def gap(self) -> None:
        """Add a blank line, unless there is one already."""
        if self.lines and self.lines[-1]:
            self.lines.append("")


def _group(screen: _Screen, group: GroupDigest, verbose: bool) -> None:
    screen.say(group.title, "bold")
    advice = group.advice
    screen.say(group.headline, _ADVICE_STYLES[advice.decision.advice] if advice else "bold")
    screen.say_each(f"  {line}" for line in group.sentences)
    screen.gap()
    screen.table(group.rows)
    for digest in group.sides:
        screen.gap()
        if verbose:
            _eval(screen, digest, verbose)
        else:
            screen.say(f"{digest.report.problem.name}:", "bold")
            _in_brief(screen, digest)
    _next(screen, group.sides[0])


def _next(screen: _Screen, digest: Digest) -> None:
    """Give the command to run next, if there is one, and end the eval's section."""
    if command := digest.report.next_command:
        screen.say(digest.next_step, "bold")
        screen.say_unwrapped(f"  {command}")
    screen.gap()


def _in_brief(screen: _Screen, digest: Digest) -> None:
    """Say what went wrong, what was spent and what was locked."""
    report = digest.report
    if report.policy and not report.policy.pays:
        screen.say(wording.policy_headline(report.policy))
    _troubles(screen, digest.troubles[:_BRIEF_TROUBLES])
    if left_out := len(digest.troubles[_BRIEF_TROUBLES:]):
        screen.say(f"-v shows {count(left_out, 'more warning')}.", "yellow")
    screen.say(f"Spent {digest.spend.text} on {count(digest.spend.trials, 'trial')}.")
    screen.say_each([*perhaps_billed(report), *report.lock_notes])


def _eval(screen: _Screen, digest: Digest, verbose: bool) -> None:
    report = digest.report
    if report.search:
        _answer(screen, digest, report.search, _FULL_ROWS if verbose else _BRIEF_ROWS)
        if not verbose:
            _in_brief(screen, digest)
            return
        _details(screen, digest, report.search)
    elif report.verdict:
        _verdict(screen, report.verdict, digest.include_outputs)
    elif report.estimate:
        screen.say(f"{report.problem.name}: estimate for {report.estimate.selector}", "bold")
        screen.say_each(f"  {line}" for line in wording.estimate_sentences(report.estimate))
    elif report.discovery:
        _discovery(screen, report.problem.name, report.discovery)
    else:
        screen.say(f"{report.problem.name}: no result", "bold red")
    if report.failure and not report.search and (not report.verdict or report.verdict.passed):
        screen.say(f"  {excerpt(report.failure, 600)}", "red")
    screen.say_each(f"- {each.text}" for each in digest.steps)
    if report.policy:
        _policy(screen, report.policy, report.problem.space)
    screen.gap()
    _troubles(screen, digest.troubles)
    screen.gap()
    if report.table or report.spent_usd:
        screen.say_each(spend_sentences(report, digest.spend))
    if prices := price_phrases(digest.spend):
        screen.say(f"Prices per million tokens in/out: {listed(prices, _MOST_PRICES)}", "dim")
    screen.say_each(report.lock_notes)


def _answer(screen: _Screen, digest: Digest, search: SearchResult, most_rows: int) -> None:
    """Say what a search chose and why, and show its table of combos."""
    problem = search.problem
    screen.say(
        f"{problem.name}: {search.selector} over {count(len(problem.space), 'combo')} and "
        f"{count(len(problem.datapoints), 'datapoint')}, seed {search.seed}",
        "bold",
    )
    title, combo = digest.headline(search), search.chosen
    if advice := digest.advice:
        screen.say(advice.headline, _ADVICE_STYLES[advice.decision.advice])
        screen.say_each(f"  {line}" for line in advice.sentences)
    elif combo is None:
        screen.say(f"{title}.", "bold red")
    else:
        colour = "green" if title == "Chosen" else "yellow"
        screen.say(f"{title}: {digest.answer(combo)}", f"bold {colour}")
    screen.say_each(f"  {reason}" for reason in digest.reasons(search))
    screen.gap()
    for line, style in frontier_table(digest, screen.width, most_rows):
        screen.say(line, style)
    screen.gap()
    screen.say_each(digest.classes(search, most=6))
    screen.say_each(search.notes)


def _details(screen: _Screen, digest: Digest, search: SearchResult) -> None:
    """Add the comparisons and findings that only a verbose report has."""
    for contrast in contrasts(digest, search):
        figures = ", ".join(filter(None, [contrast.figure, contrast.detail]))
        screen.say(f"{contrast.title}: {contrast.combo or figures}")
        if contrast.combo:
            screen.say(f"  {figures}")
    screen.gap()
    brief = [finding for finding in digest.findings if finding.brief]
    screen.say_each(f"- {finding.text}" for finding in brief[:_MOST_FINDINGS])


def _verdict(screen: _Screen, verdict: Verdict, include_outputs: bool) -> None:
    if not verdict.passed:
        # Pytest has printed all of it already, as the failure of the verdict's item.
        screen.say(f"{verdict.name}: {verdict_words.outcome(verdict)} (see above)", "bold red")
        return
    headline, *lines = verdict_text(verdict, include_outputs=include_outputs).split("\n")
    screen.say_unwrapped(headline, "bold green")
    for line in lines:
        screen.say_unwrapped(line)


def _discovery(screen: _Screen, name: str, found: Discovery) -> None:
    screen.say(f"{name}: {discovery_words.headline(found)}", "bold")
    screen.table(discovery_words.rows(found))
    screen.gap()
    screen.say_each([*discovery_words.check_sentences(found), discovery_words.NEXT])
    screen.gap()
    for line in discovery_words.marker(found):
        screen.say_unwrapped(line)


def _policy(screen: _Screen, policy: PolicyResult, space: Space) -> None:
    screen.gap()
    screen.say(wording.policy_headline(policy), "bold")
    screen.table(wording.policy_rows(policy))
    screen.say_each(f"  {line}" for line in wording.policy_sentences(policy, space))


def _troubles(screen: _Screen, troubles: Iterable[Trouble]) -> None:
    said: Counter[str] = Counter()
    for trouble in troubles:
        said[trouble.kind] += 1
        if said[trouble.kind] <= _MOST_OF_A_KIND:
            screen.say(trouble.text, "yellow")
            if trouble.rerun_id:
                screen.say_unwrapped(f"  {rerun_command(trouble.rerun_id)}")
    for kind, number in said.items():
        if number > _MOST_OF_A_KIND:
            more = count(number - _MOST_OF_A_KIND, "more cause")
            screen.say(f"{more} of {kind.replace('_', ' ')}: see --agentopt-html.", "yellow")
