"""The verdict's text and the pull request comment."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from pytest_agentopt.core.trial_table import TrialTable
from pytest_agentopt.gate.lockfile import LockEntry
from pytest_agentopt.gate.verdict import Cause, Flip, Reason
from pytest_agentopt.report.model import EvalReport, RunReport
from pytest_agentopt.report.views import markdown
from pytest_agentopt.report.views.markdown_text import bullets
from pytest_agentopt.report.views.verdict_text import verdict_text
from tests.gate.scripted import billed, call, gate, lock, problem_of, search, wrong_on

PROBLEM = problem_of(39, slices=3)
FAILED = gate(PROBLEM, lock(PROBLEM), wrong_on(range(0, 39, 3)))
PASSED = gate(PROBLEM, lock(PROBLEM))
MARKUP = [
    "<img src=x>",
    "</details>",
    "[a](https://example.com)",
    "@octocat",
    "a|b",
    "`a`` *b* _c_ ~~d~~",
    "# a\n# b",
    "&lt;",
    "\x1b[31m",
]


def comment(*verdicts, **fields):
    table = TrialTable(["solver"])
    reports = [EvalReport(replace(PROBLEM, name=v.name), table, 0.0, verdict=v) for v in verdicts]
    return markdown.render(RunReport("gate", reports, 0.0, **fields))


def parsed(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)


def naming(name):
    return replace(
        FAILED,
        name=name,
        combo={name: name},
        reasons=[Reason(Cause.REGRESSION, f"{name} fell", "Run", f"pytest {name}", name)],
        slices=[replace(FAILED.slices[0], name=name)],
        flips=[Flip(name, 1, 0, name)],
        added=[name],
    )


def test_the_comment_puts_failures_first_with_their_figures_and_commands():
    text = comment(replace(PASSED, name="test_fine"), FAILED)
    assert text.startswith("## agentopt gate: FAILED (1 of 2 evals)")
    assert text.index("`test_qa`: gate FAILED") < text.index("`test_fine`: gate passed")
    assert "| score | 100.0% | 66.7% | -33.3 pts |" in text
    assert "`pytest --agentopt-rebase`" in text
    assert "`pytest 'test_evals.py::test_qa[q3-0]'`" in text


def test_a_run_that_failed_as_a_whole_does_not_read_as_a_pass():
    assert comment(problems=["No eval ran."]).startswith("## agentopt gate: FAILED\n\n- No eval")


@pytest.mark.parametrize("name", MARKUP)
def test_users_text_adds_no_markup(name):
    tokens, tame = parsed(comment(naming(name))), parsed(comment(naming("tame")))
    assert [token.type for token in tokens] == [token.type for token in tame]
    spans = [span for token in tokens for span in token.children or ()]
    assert {span.type for span in spans} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not any(set("@[&\x1b") & set(span.content) for span in spans if span.type == "text")
    assert "\x1b" not in verdict_text(naming(name))


@pytest.mark.parametrize("text", ["- a", "1. a", "> a", "---", "    a"])
def test_users_text_opens_no_block(text):
    assert [each.type for each in parsed(bullets([text]))] == [
        each.type for each in parsed("- tame")
    ]


def test_failure_messages_can_be_left_out():
    verdict = replace(FAILED, reasons=[replace(FAILED.reasons[0], detail="a private prompt")])
    assert "a private prompt" in comment(verdict)
    assert "private" not in comment(verdict, include_outputs=False)
    assert "private" not in verdict_text(verdict, include_outputs=False)


def test_a_large_run_fits_a_comment_and_still_names_every_eval():
    flips = [Flip("é" * 100, 1, 0, "é" * 100)] * 1000
    text = comment(*(replace(FAILED, name=f"test_{n}", flips=flips) for n in range(60)))
    assert len(text.encode()) <= markdown.MAX_BYTES
    assert text.count("gate FAILED") == text.count("The score dropped 33.3 points,") == 60
    assert text.count("<details>") == text.count("</details>")
    assert "left out to fit" in text


def test_a_search_is_summarised_with_its_frontier_and_lock_notes():
    def agent(n, job):
        small = job.combo == ("small",)
        return {"score": float(not small or n > 12), "cost_usd": 0.001 if small else 0.01}

    result = search(PROBLEM, agent)
    before = {"solver": "small"}
    report = EvalReport(
        PROBLEM, result.table, 0.4, search=result, locked_before=before, lock_notes=["Changed it."]
    )
    text = markdown.render(RunReport("search", [report], 0.4))
    assert "| **chosen** | `large` | 100.0% |" in text
    assert "| locked before | `small` | 66.7% |" in text
    assert "- Changed it." in text


def test_the_text_fits_a_hundred_columns_but_for_commands():
    lines = verdict_text(naming("a rather long name " * 12)).splitlines()
    assert max(len(line) for line in lines if "pytest " not in line) <= 100


def test_replayed_calls_are_counted_with_the_way_to_refresh_them():
    verdict = gate(PROBLEM, lock(PROBLEM), lambda n, job: billed(call(replayed=n < 30)))
    assert "30 of 39 calls were replayed" in verdict_text(verdict)
    assert "--agentopt-cache=refresh" in verdict_text(verdict)


def test_a_verdict_with_nothing_measured_has_no_table():
    assert "|" not in comment(gate(PROBLEM, LockEntry({"solver": "small"})))


def test_an_option_is_copied_without_the_full_stop():
    assert bullets(["Add --agentopt-cache=refresh."]) == "- Add `--agentopt-cache=refresh`."
