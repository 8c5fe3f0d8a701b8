"""The report at the end of a run."""

from collections import Counter
from collections.abc import Iterable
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
from pytest_agentopt.discovery.roles import Discovery
from pytest_agentopt.gate.verdict import Verdict
from pytest_agentopt.policies.result import PolicyResult
from pytest_agentopt.report.analysis.contrasts import contrasts
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.analysis.groups import groups_among
from pytest_agentopt.report.analysis.saving import advice, saving_sentences
from pytest_agentopt.report.analysis.spend import price_phrases, run_sentences, spend_sentences
from pytest_agentopt.report.model import RunReport
from pytest_agentopt.report.views import discovery_words, verdict_words, wording
from pytest_agentopt.report.views.terminal_table import aligned, frontier_table
from pytest_agentopt.report.views.verdict_text import verdict_text
from pytest_agentopt.search.result import SearchResult

_WIDTHS = (40, 100)
_MOST_OF_A_KIND = 4
_MOST_FINDINGS = 7
_MOST_PRICES = 12


def render(run: RunReport, *, width: int = 100, colour: bool = False) -> str:
    """Lines fit `width`, but for commands, which stay whole so that they can be pasted."""
    screen = _Screen(min(max(width, _WIDTHS[0]), _WIDTHS[1]), colour)
    digests = [Digest(report, run.include_outputs) for report in run.evals]
    for digest in digests:
        _eval(screen, digest)
        screen.gap()
    for group in groups_among(digests):
        screen.say(group.title, "bold")
        screen.say(group.headline, "bold")
        screen.say_each(f"  {line}" for line in [*group.sentences, *aligned(group.rows)])
        screen.gap()
    screen.say_each(run_sentences(run))
    screen.say_each(run.notes)
    screen.say_each(run.problems, "red")
    return "\n".join(screen.lines).rstrip()


class _Screen:
    """Takes users' text as text: nothing here reads markup."""

    def __init__(self, width: int, colour: bool) -> None:
        self.width = width
        self.lines: list[str] = []
        self._colour = colour
        self._console = Console(file=StringIO())

    def say(self, text: str, style: str = "") -> None:
        """Wraps at spaces, under a hanging indent."""
        text = plain(text).rstrip()
        indent = " " * min(len(text) - len(text.lstrip()) + 2, 8)
        first = Text(text).wrap(self._console, self.width, overflow="fold")[0].plain
        self.whole(first, style)
        if rest := text[len(first) :].strip():
            for line in Text(rest).wrap(self._console, self.width - len(indent), overflow="fold"):
                self.whole(indent + line.plain, style)

    def say_each(self, texts: Iterable[str], style: str = "") -> None:
        for text in texts:
            self.say(text, style)

    def whole(self, line: str, style: str = "") -> None:
        line = without_ci_commands(plain(line).rstrip())
        self.lines.append(Style.parse(style).render(line) if style and self._colour else line)

    def gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append("")


def _eval(screen: _Screen, digest: Digest) -> None:
    report = digest.report
    if report.search:
        _search(screen, digest, report.search)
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
    _troubles(screen, digest)
    screen.gap()
    if report.table or report.spent_usd:
        screen.say_each(spend_sentences(report, digest.spend))
    if prices := price_phrases(digest.spend):
        screen.say(f"Prices per million tokens in/out: {listed(prices, _MOST_PRICES)}", "dim")
    screen.say_each(report.lock_notes)


def _search(screen: _Screen, digest: Digest, search: SearchResult) -> None:
    problem = search.problem
    screen.say(
        f"{problem.name}: {search.selector} over {count(len(problem.space), 'combo')} and "
        f"{count(len(problem.datapoints), 'datapoint')}, seed {search.seed}",
        "bold",
    )
    if digest.saving:
        screen.say(advice(digest.saving), "bold green")
        screen.say_each(f"  {line}" for line in saving_sentences(digest.saving))
    title, combo = digest.headline(search)
    if combo is None:
        screen.say(f"{title}.", "bold" if digest.saving else "bold red")
    else:
        colour = "green" if title == "Chosen" else "yellow"
        screen.say(f"{title}: {digest.describe(combo)}", f"bold {colour}")
    screen.say_each(f"  {reason}" for reason in digest.reasons(search))
    screen.gap()
    for line, style in frontier_table(digest, screen.width):
        screen.say(line, style)
    screen.gap()
    for contrast in contrasts(digest, search):
        figures = ", ".join(filter(None, [contrast.figure, contrast.detail]))
        screen.say(f"{contrast.title}: {contrast.combo or figures}")
        if contrast.combo:
            screen.say(f"  {figures}")
    screen.say_each(digest.classes(search, most=6))
    screen.say_each(search.notes)
    screen.gap()
    brief = [finding for finding in digest.findings if finding.brief]
    screen.say_each(f"- {finding.text}" for finding in brief[:_MOST_FINDINGS])


def _verdict(screen: _Screen, verdict: Verdict, include_outputs: bool) -> None:
    if not verdict.passed:
        # Pytest has printed all of it already, as the failure of the verdict's item.
        screen.say(f"{verdict.name}: {verdict_words.outcome(verdict)} (see above)", "bold red")
        return
    headline, *lines = verdict_text(verdict, include_outputs=include_outputs).split("\n")
    screen.whole(headline, "bold green")
    for line in lines:
        screen.whole(line)


def _discovery(screen: _Screen, name: str, found: Discovery) -> None:
    screen.say(f"{name}: {discovery_words.headline(found)}", "bold")
    for line in aligned([discovery_words.COLUMNS, *discovery_words.rows(found)]):
        screen.say(f"  {line}")
    screen.gap()
    screen.say(discovery_words.NEXT)
    screen.gap()
    for line in discovery_words.marker(found):
        screen.whole(line)


def _policy(screen: _Screen, policy: PolicyResult, space: Space) -> None:
    screen.gap()
    screen.say(wording.policy_headline(policy), "bold")
    if rows := wording.policy_rows(policy):
        screen.say_each(f"  {line}" for line in aligned([wording.POLICY_COLUMNS, *rows]))
    screen.say_each(f"  {line}" for line in wording.policy_sentences(policy, space))


def _troubles(screen: _Screen, digest: Digest) -> None:
    said: Counter[str] = Counter()
    for trouble in digest.troubles:
        said[trouble.kind] += 1
        if said[trouble.kind] <= _MOST_OF_A_KIND:
            screen.say(trouble.text, "yellow")
            if trouble.rerun_id:
                screen.whole(f"  {rerun_command(trouble.rerun_id)}")
    for kind, number in said.items():
        if number > _MOST_OF_A_KIND:
            more = count(number - _MOST_OF_A_KIND, "more cause")
            screen.say(f"{more} of {kind.replace('_', ' ')}: see --agentopt-html.", "yellow")
