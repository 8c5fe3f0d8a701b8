"""Writes a section of AGENTS.md, which tells a coding agent what was chosen, and why."""

import json
from collections.abc import Iterator

from pytest_agentopt.core.text import count, percent, usd
from pytest_agentopt.export.choice import Export, ExportedEval, Pick
from pytest_agentopt.export.section import around_section
from pytest_agentopt.report.views.markdown_text import code, table
from pytest_agentopt.runtime.swap.candidates import Candidate, Model

_OPENING = """\
## Models

These were chosen by measurement, and are locked in `agentopt.lock.yaml`. Use them for these roles,
and do not change one by hand. To choose again, run `pytest --agentopt-selector=auto`. After
changing a prompt or a tool, run `pytest --agentopt-gate`. Both call paid models."""


def render(export: Export, text: str) -> str:
    before, after = around_section(text, export.path, "<!-- {} -->")
    blocks = [_OPENING, *(block for each in export.evals for block in _blocks(each))]
    return before + "\n" + "".join(f"{block}\n\n" for block in blocks) + after


def _blocks(each: ExportedEval) -> Iterator[str]:
    """Yield the heading, the table and the paragraphs about one eval."""
    entry = each.entry
    yield f"### {code(each.name)}"
    combos = [each.picks(combo) for combo in (entry.combo, *entry.fallbacks)]
    header = ["Role", "Use", *(f"Fallback {n}" for n in range(1, len(combos)))]
    cells = ([code(role), *(_cell(x.get(role)) for x in combos)] for role in entry.combo)
    if entry.combo:
        yield table(header, cells)
    if entry.is_as_it_stands:
        yield "The agent keeps the models that its code names. No other was shown to be better."
    if entry.policy:
        yield (
            f"A {code(entry.policy.kind)} is locked too: `load_policy` serves some queries with "
            "other combos, and the evidence is the policy's."
        )
    if entry.swaps and not entry.is_as_it_stands:
        yield "`apply` swaps these in as calls leave, so the agent's code may name other models."
    datapoints, score, cost = (
        x if isinstance(x := each.measured.get(key), int | float) and 0 <= x < 1e9 else None
        for key in ("datapoints", "score", "cost_usd")
    )
    if score is None:
        yield "Evidence: none for this combo. `pytest --agentopt-rebase` measures it."
    else:
        size = f" on {count(int(datapoints), 'datapoint')}" if datapoints else ""
        spent = "an unknown cost" if cost is None else f"{usd(cost)} a task"
        yield f"Evidence: a score of {percent(score)}{size}, at {spent}."


def _cell(pick: Pick | None) -> str:
    if pick is None:
        return ""
    value = pick.value
    if isinstance(value, Model):
        return _model(value)
    if isinstance(value, Candidate):
        details = (_model(each) for each in value.models if each.base_url or each.body)
        return "; ".join([f"{code(value.label)}, step by step", *details])
    return code(pick.label)


def _model(model: Model) -> str:
    at = f" at {code(model.base_url)}" if model.base_url else ""
    return code(model.name) + at + (f" with {code(json.dumps(model.body))}" if model.body else "")
