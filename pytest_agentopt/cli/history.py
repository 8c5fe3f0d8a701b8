"""Implements `agentopt runs`, `show` and `diff`, which read past runs from the store."""

import argparse
import json
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pytest_agentopt.cli.store import add_directory
from pytest_agentopt.core import text
from pytest_agentopt.core.calls import AGENT
from pytest_agentopt.core.parting import first_parting, is_transcribed, spoken
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.store.runs import Run, RunStore, Sighting
from pytest_agentopt.wire.formats.transcript import Message

_SHOWN_IN_A_DIFF = 1200  # A diff shows about this many characters of each side.
_NO_TRANSCRIPT = "What was said was not kept, as that run had --agentopt-no-outputs."


def add_parsers(commands: Any) -> None:
    runs = commands.add_parser("runs", help="list the stored runs, newest first")
    runs.add_argument("--json", action="store_true", help="as JSON")
    show = commands.add_parser("show", help="show a trial's calls")
    diff = commands.add_parser("diff", help="show where two trials first part")
    for each in (show, diff):
        each.add_argument("trial", metavar="TRIAL_ID", help="as in a report's rerun command")
    show.add_argument("--run", dest="run_id", metavar="ID", help="(default: its latest run)")
    diff.add_argument("--run", dest="run_id", metavar="ID", help="take TRIAL_ID from this run")
    diff.add_argument(
        "other",
        nargs="?",
        metavar="OTHER_ID",
        help="(default: the same trial, in the last run in which its score differed)",
    )
    for each, lines in ((runs, _runs), (show, _show), (diff, _diff)):
        add_directory(each)
        each.set_defaults(run=partial(_print, lines))


def _print(lines: Any, options: argparse.Namespace) -> None:
    """Print the lines that a subcommand yields, made harmless to a terminal and to CI."""
    with closing(RunStore(options.dir, only_reads=True)) as store:
        for line in lines(store, options):
            print(text.without_ci_commands(text.plain(line)))


def _runs(store: RunStore, options: argparse.Namespace) -> Iterator[str]:
    runs = store.runs()
    if options.json:
        listed = [{"id": run.id, "time": _time(run).isoformat(), **run.facts} for run in runs]
        # An escape keeps a CI system from reading a command in a name, and the JSON the same.
        yield from json.dumps(listed, indent=2).replace("#", r"\u0023").splitlines()
        return
    if not runs:
        yield f"No run is stored in {options.dir}. If your store is elsewhere, give --dir."
    for run in runs:
        yield f"{_about(run)}, spent {text.usd(run.facts['spent_usd'])}"
        for each in run.facts["evals"]:
            combo = "no combo" if each["combo"] is None else text.described(each["combo"])
            figures = f"{text.percent(each['score'])} at {text.usd(each['cost_usd'])}"
            result = [combo, *[figures] * (each["score"] is not None)]
            yield f"  {each['name']}: {', '.join(result)}{'' if each['passed'] else ', FAILED'}"


def _show(store: RunStore, options: argparse.Namespace) -> Iterator[str]:
    """Yield a trial's calls. A long history that an earlier call has shown is not repeated."""
    found = _in_the_run(_sightings(store, options.trial, options), options.run_id)
    trial = store.load(found)
    yield from _heading(found, trial)
    # These are the openings of conversations that have been shown already.
    said: list[tuple[Message | None, ...]] = [()]
    for number, call in enumerate(trial.calls, start=1):
        whose = call.role if call.purpose == AGENT else call.purpose
        facts = [whose, call.model, text.usd(call.cost_usd), text.seconds(call.latency_s)]
        yield ""
        yield f"Call {number}: {', '.join(filter(None, facts))}{', replayed' * call.replayed}"
        if call.conversation:
            messages, reply = call.conversation
            known = max(len(each) for each in said if messages[: len(each)] == each)
            said += [messages[:-1], (*messages, reply)]
            if known > 2:
                yield f"  ({known} messages, as above)"
            for each in messages[known if known > 2 else 0 :]:
                yield from _block(each.role, spoken(each))
            yield from _block("reply", spoken(reply)) if reply else _block("error", call.message)
    yield from () if is_transcribed(trial) else ("", _NO_TRANSCRIPT)
    for title, words in (("output", trial.output), ("failure", trial.message)):
        yield from ("", *_block(title, words)) if words else ()


def _diff(store: RunStore, options: argparse.Namespace) -> Iterator[str]:
    """Yield the first place where two trials' prompts or replies differ."""
    latest, *earlier = _sightings(store, options.trial, options)
    if options.other or options.run_id:
        other = _sightings(store, options.other or options.trial, options)[0]
        pair = [_in_the_run([latest, *earlier], options.run_id), other]
    elif earlier:
        differing = [each for each in earlier if each.score != latest.score]
        yield from () if differing else ["Its score was the same in every stored run.", ""]
        pair = [(differing or earlier)[0], latest]
    else:
        raise AgentoptError("only one run has that trial. Give another trial to compare it with.")
    trials = [store.load(each) for each in pair]
    for letter, sighting, trial in zip("AB", pair, trials, strict=True):
        first, second = _heading(sighting, trial)
        yield from (f"{letter}: {first}", f"   {second}")
    yield ""
    if not all(map(is_transcribed, trials)):
        yield _NO_TRANSCRIPT
    elif parting := first_parting(*trials):
        yield f"They first differ at {parting.place}:"
        for each in filter(None, (parting.lookalike, parting)):
            for letter, words in zip("AB", each.around(_SHOWN_IN_A_DIFF), strict=True):
                yield from _block(letter, words)
    else:
        yield "Every prompt and reply is the same, but for any ids and times."
        for letter, trial in zip("AB", trials, strict=True):
            yield from _block(f"{letter} failed", trial.message) if trial.message else ()


def _sightings(store: RunStore, trial_id: str, options: argparse.Namespace) -> list[Sighting]:
    """Return the trial's record in each run that has it, newest first, or raise if none has."""
    if seen := store.sightings(trial_id):
        return seen
    raise AgentoptError(
        f"no run in {options.dir} has the trial {text.plain(trial_id)}. Give its id as a report's "
        "rerun command has it, in quotes. `agentopt runs` lists what is stored."
    )


def _in_the_run(seen: list[Sighting], run_id: str | None) -> Sighting:
    """Return the record from the given run, or the newest if no run is given."""
    if found := next((x for x in seen if run_id in (None, x.run.id)), None):
        return found
    runs = text.listed([each.run.id for each in seen])
    raise AgentoptError(f"that trial is not in the run {run_id}, but in: {runs}.")


def _heading(sighting: Sighting, trial: Trial) -> tuple[str, str]:
    score = "no score" if trial.score is None else f"score {trial.score:g}"
    figures = f"{score}, cost {text.usd(trial.cost_usd)}, {text.seconds(trial.latency_s)}"
    return f"{sighting.id}: {figures}", f"in run {_about(sighting.run)}"


def _about(run: Run) -> str:
    commit = run.facts["commit"]
    code = f", commit {commit[:7]}{' with changes' * run.facts['modified']}" if commit else ""
    return f"{run.id}, {_time(run).astimezone():%Y-%m-%d %H:%M}, {run.facts['mode']}{code}"


def _time(run: Run) -> datetime:
    return datetime.fromtimestamp(int(run.time), UTC)


def _block(title: str, words: str) -> Iterator[str]:
    """Yield a titled text, indented so that no line of a model's can pass for one of ours."""
    first, *rest = words.expandtabs(4).split("\n")
    yield f"  {title}: {first}"
    yield from (f"    {line}" for line in rest)
