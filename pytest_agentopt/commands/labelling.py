"""Takes people's labels for the outputs of a search's current combo and its rival.

The datapoints are a simple random sample of those on which the two outputs differ, and both outputs
of each are shown. Labels then measure the change itself, and none is spent on a certain tie.
"""

import os
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from pytest_agentopt.commands.spec import CommandSettings
from pytest_agentopt.core.text import count, listed, plain, without_ci_commands
from pytest_agentopt.grading.labels import LABELS_NAME, ToLabel, add_labels, read_labels
from pytest_agentopt.grading.sheet import VERDICTS, labels_in, write_sheet
from pytest_agentopt.report.model import EvalReport
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.search.evidence import seeded_order
from pytest_agentopt.store.runs import RunStore

# This keeps the draw apart from the search's own order, in which the rival may have been lucky.
_DRAW_SEED = 1_000_003
_SEARCH_AGAIN = "Search again to correct the advice by them. Stored replies cost nothing."


def to_label(settings: CommandSettings, reports: Iterable[EvalReport]) -> Iterator[dict[str, Any]]:
    """Yield, for the store, the outputs that each searched eval could have labels for."""
    for report in reports if settings.lock_path and settings.mode == "search" else ():
        assert settings.lock_path is not None
        rival = report.decision.rival if report.decision and settings.include_outputs else None
        pairs = rival.stakes[0].paired.output_pairs() if rival else []
        path = settings.lock_path.with_name(LABELS_NAME)
        yield {
            "eval": report.problem.name,
            "labels": os.path.relpath(path, settings.store_dir),  # The project may move.
            "outputs": [output for each in pairs for output in each.to_label],
        }


def run(
    directory: Path, name: str | None, most: int, seed: int, to: Path | None, sheet: Path | None
) -> str:
    """Take labels in the terminal, write a sheet `to` a file, or read them from a `sheet`."""
    if most < 1:
        raise AgentoptError(f"--count takes a whole number, 1 or more, not {most}")
    with closing(RunStore(directory, only_reads=True)) as store:
        searches = store.to_label()
    if not searches:
        raise AgentoptError(f"no search is stored in {directory}. Search first, or give --dir.")
    if sheet:
        return _from_sheet(sheet, searches, directory)
    search = _latest(searches, name)
    path = _labels_path(search, directory)
    outputs = _drawn(search, path, seed)[:most]
    if not outputs:
        return f"Every output of {plain(search['eval'])} that needs a label has one."
    if to:
        write_sheet(to, outputs)
        return (
            f"Wrote {count(len(outputs), 'output')} to {to}. Put yes or no under label, save it as "
            f"CSV, and run: agentopt label --from {shlex.quote(str(to))}"
        )
    taken = _in_the_terminal(outputs, path)
    return f"\nSaved {count(taken, 'label')} in {path}. {_SEARCH_AGAIN * bool(taken)}".rstrip()


def _latest(searches: Sequence[dict[str, Any]], name: str | None) -> dict[str, Any]:
    """Return the last search of the named eval, or of the only one that has outputs to label."""
    by_eval: dict[str, dict[str, Any]] = {each["eval"]: each for each in reversed(searches)}
    if name is not None and name not in by_eval:
        raise AgentoptError(unknown_name("eval", name, by_eval))
    names = [each for each in by_eval if by_eval[each]["outputs"] and name in (None, each)]
    if len(names) > 1:
        raise AgentoptError(f"several evals were searched ({listed(names)}). Give one with --eval.")
    if not names:
        raise AgentoptError(
            "the last search has no outputs to compare. It needs a current combo, a rival that ran "
            "on every datapoint with other outputs, trial.grade or trial.output in the eval, and "
            "no --agentopt-no-outputs."
        )
    return by_eval[names[0]]


def _labels_path(search: dict[str, Any], directory: Path) -> Path:
    return Path(os.path.relpath(directory / search["labels"]))


def _drawn(search: dict[str, Any], path: Path, seed: int) -> list[ToLabel]:
    """Return the outputs that have no label, in a random order that hides whose each one is.

    Datapoints that have some label come first, in the order on which `label_pairs` relies.
    """
    labels = read_labels(path, search["eval"])
    lacking: dict[str, list[ToLabel]] = {}
    for output in (ToLabel(*each) for each in search["outputs"]):
        if output.id not in labels.get(output.datapoint, ()):
            lacking.setdefault(output.datapoint, []).append(output)
    order = (
        *seeded_order(lacking.keys() & labels.keys(), 0),
        *seeded_order(lacking.keys() - labels.keys(), seed + _DRAW_SEED),
    )
    return [output for id_ in order for output in sorted(lacking[id_], key=lambda each: each.id)]


def _in_the_terminal(outputs: Sequence[ToLabel], path: Path) -> int:
    """Ask about each output, and return how many got a label. Each is saved as it is given."""
    add_labels(path, ())  # A file that cannot be written must not waste anyone's time.
    taken = 0
    try:
        for number, output in enumerate(outputs, start=1):
            print(f"\n--- {number} of {len(outputs)} ---")
            print(_block("Input", output.input), _block("Output", output.output), sep="\n")
            said = ""
            while said not in (*VERDICTS, "s", "q"):
                said = input("Does it pass? [y]es, [n]o, [s]kip or [q]uit: ").strip().casefold()
            if said == "q":
                break
            if said != "s":
                add_labels(path, [(output, VERDICTS[said])])
                taken += 1
    except (KeyboardInterrupt, EOFError):
        pass
    return taken


def _block(title: str, text: str) -> str:
    lines = "\n".join(map(plain, text.expandtabs(4).splitlines())) or "(empty)"
    return without_ci_commands(f"{title}:\n{textwrap.indent(lines, '    ')}")


def _from_sheet(sheet: Path, searches: Sequence[dict[str, Any]], directory: Path) -> str:
    """Save a sheet's new labels. It may be from an earlier search than the last."""
    paths = {
        ToLabel(*output): _labels_path(search, directory)
        for search in reversed(searches)
        for output in search["outputs"]
    }
    labels, blank = labels_in(sheet, {each.id: each for each in paths})
    said = []
    for path, name in dict.fromkeys((paths[each], each.eval) for each in labels):
        known = read_labels(path, name)
        own = [(x, passes) for x, passes in labels.items() if (paths[x], x.eval) == (path, name)]
        new = [(x, passes) for x, passes in own if known.get(x.datapoint, {}).get(x.id) != passes]
        add_labels(path, new)
        said.append(f"Saved {count(len(new), 'new label')} in {path}.")
    rest = [f"Rows with no label: {blank:,}."] * bool(blank)
    return " ".join([*said, *rest, _SEARCH_AGAIN if labels else "Nothing was saved."])
