"""Implements `agentopt status` and `agentopt rollback`."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import wrap
from typing import TYPE_CHECKING, Any

from pytest_agentopt.cli.import_traces import timestamp
from pytest_agentopt.core.text import plain, without_ci_commands
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.files import write_atomically
from pytest_agentopt.runtime.locked import find_lock

if TYPE_CHECKING:
    from pytest_agentopt.production.status import EvalStatus

_WIDTH = 100


def add_parsers(commands: Any) -> None:
    status = commands.add_parser("status", help="show what production did, from its task logs")
    status.add_argument("logs", nargs="+", type=Path, metavar="LOG", help="plain or gzip")
    status.add_argument("--json", action="store_true", help="print JSON in place of text")
    status.add_argument("--html", type=Path, metavar="FILE", help="also write a page with trends")
    status.add_argument(
        "--since",
        type=timestamp,
        metavar="TIME",
        help="leave out earlier tasks, as in 2026-05-01T09:00",
    )
    status.set_defaults(run=_status)
    rollback = commands.add_parser(
        "rollback", help="withdraw the challenger or, with none, undo the last switch"
    )
    rollback.add_argument("--eval", metavar="NAME", help="needed if several could be rolled back")
    only = rollback.add_mutually_exclusive_group()
    for step, does in ("challenger", "only withdraw it"), ("switch", "undo it, challenger or not"):
        only.add_argument(f"--{step}", dest="step", action="store_const", const=step, help=does)
    rollback.set_defaults(run=_rollback)
    for parser in (status, rollback):
        where = "the lockfile or its folder (default: the nearest agentopt.lock.yaml)"
        parser.add_argument("--lock", "--agentopt-lock", metavar="PATH", help=where)


def _status(options: argparse.Namespace) -> int:
    from pytest_agentopt.production import page, views
    from pytest_agentopt.production.evidence import keep_evidence
    from pytest_agentopt.production.locked_evals import read_evals
    from pytest_agentopt.production.status import status_of

    logs, lock = [each.expanduser() for each in options.logs], _lock_for(options)
    html = options.html and options.html.expanduser()
    if html and html.resolve() in (each.resolve() for each in (*logs, lock) if each):
        raise AgentoptError(f"--html would overwrite {html}. Name another file.")
    status = status_of(logs, read_evals(lock) if lock else {}, options.since or 0.0)
    if lock:
        keep_evidence(lock, status)
    if options.json:
        print(views.as_json(status))
    else:
        parts = [*("\n".join(_lines(each)) for each in status.evals), *map(plain, status.notes)]
        print(without_ci_commands("\n\n".join(parts)))
    if html:
        write_atomically(html, page.render(status))
    return int(any(each.needs_attention for each in status.evals))


def _lock_for(options: argparse.Namespace) -> Path | None:
    """Return the lockfile that was named, or else the nearest, or else one beside the first log."""
    if options.lock:
        return find_lock(options.lock)[0]
    for place in (None, options.logs[0].parent):
        with suppress(AgentoptError):
            return find_lock(place)[0]
    return None


def _lines(status: "EvalStatus") -> Iterator[str]:
    from pytest_agentopt.production import views
    from pytest_agentopt.report.views.terminal_table import aligned

    def wrapped(sentence: str, indent: str = "") -> list[str]:
        indents: dict[str, Any] = {"initial_indent": indent, "subsequent_indent": indent + "  "}
        return wrap(plain(sentence), _WIDTH, break_on_hyphens=False, **indents)

    yield f"{plain(status.name) or 'A policy with no name'}: {views.period_of(status)}"
    rows, names = [["", *views.HEADINGS[1:]]], {}
    for served in status.combos:  # A combo's name is too long to share a line with its figures.
        live, *searched = views.rows_of(served, status)
        names[len(rows)] = live[0]
        rows += [["  in production", *live[1:]], *searched]
    for at, line in enumerate(aligned(rows, range(1, len(views.HEADINGS)))):
        yield from wrapped(names.get(at, ""))
        yield line.rstrip()
    for sentence in (views.saving_words(status), *status.notes):
        yield from wrapped(sentence)
    for at, sentence in enumerate(views.canary_words(status.canary) if status.canary else ()):
        yield from wrapped(sentence, "  " if at else "")
    for alert in status.alerts:
        yield from wrapped(f"Alert: {alert}")


def _rollback(options: argparse.Namespace) -> None:
    from pytest_agentopt.gate.locking.rollback import roll_back

    for sentence in roll_back(find_lock(options.lock, "--lock")[0], options.eval, options.step):
        print(plain(sentence))
