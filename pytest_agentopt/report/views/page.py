"""Writes the run as one HTML file that opens offline.

The templates in assets/ write the text. The scripts there draw the charts and the long tables, from
the JSON that this module embeds.
"""

import base64
import hashlib
import math
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from pytest_agentopt.core import text
from pytest_agentopt.core.summary import ComboSummary
from pytest_agentopt.core.text import plain
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.gate.verdict import Flip
from pytest_agentopt.report.analysis.contrasts import contrasts
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.analysis.groups import groups_among
from pytest_agentopt.report.analysis.spend import like_for_like, run_sentences, spend_sentences
from pytest_agentopt.report.model import RunReport
from pytest_agentopt.report.views import discovery_words, verdict_words, wording
from pytest_agentopt.report.views.columns import COLUMNS, Column, columns_for
from pytest_agentopt.report.views.json_report import strict
from pytest_agentopt.report.views.page_packing import to_json
from pytest_agentopt.report.views.page_trials import pack_trials

# These files of assets/ are joined into one script, in this order.
_SCRIPTS = "widgets", "tables", "charts", "heatmap", "data", "dialog", "trials", "compare", "main"
# The templates can use these functions of `core.text` as filters.
_FILTERS = "usd", "usd_within", "percent", "points", "seconds", "count", "excerpt", "rerun_command"
_MOST_DATA_BYTES = 8_500_000  # This keeps the whole page under about 10 MB.
_MOST_COMBOS = 3000
_MOST_METRICS = 12


def render(run: RunReport) -> str:
    digests = [Digest(report, run.include_outputs) for report in run.evals]
    trials = sum(len(each.table) + 1 for each in digests)
    views = [_view(each, (len(each.table) + 1) / trials) for each in digests]
    style = _asset("page.css")
    # The library's last line is cut, as it would send a browser's tools looking for a source map.
    library = _asset("chartjs/chart.umd.min.js").partition("//# sourceMappingURL")[0]
    scripts = [library, '"use strict";\n' + "\n".join(_asset(f"{x}.js") for x in _SCRIPTS)]
    template = _environment().get_template("page.html.jinja")
    return template.render(
        run=run,
        evals=views,
        groups=groups_among(digests),
        data=Markup(to_json([view["data"] for view in views])),
        style=Markup(style),
        scripts=[Markup(script) for script in scripts],
        style_hash=Markup(_hash(style)),
        script_hashes=Markup(" ".join(map(_hash, scripts))),
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    environment.filters.update({name: getattr(text, name) for name in _FILTERS})
    environment.globals.update(
        wording=wording,
        discovery_words=discovery_words,
        verdict_words=verdict_words,
        contrasts_of=contrasts,
        like_for_like=like_for_like,
        run_sentences=run_sentences,
        spend_sentences=spend_sentences,
    )
    return environment


def _asset(name: str) -> str:
    return (files("pytest_agentopt.report.views") / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    """Return the hash by which the page's Content-Security-Policy allows a script or a style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _view(digest: Digest, share: float) -> dict[str, Any]:
    """Return what the templates and scripts need for one eval, within its `share` of the page."""
    report, space = digest.report, digest.report.problem.space
    summaries = _combos_that_fit(digest, max(int(_MOST_COMBOS * share), 100))
    combos = [each.combo for each in summaries]
    labels = [
        list(dict.fromkeys([*declared, *(combo[role] for combo in combos if combo)]))
        for role, declared in enumerate(space.candidates.values())
    ]
    columns = columns_for(summaries, _MOST_METRICS)
    first, second, *_ = [*(combos.index(each) for each in digest.featured if each in combos), 0, 0]
    data = strict(
        {
            "roles": [plain(role) for role in space.roles],
            "labels": [[plain(label) for label in each] for each in labels],
            "columns": [[_key(each), plain(each.title), each.unit] for each in columns],
            "combos": [_combo(digest, each, labels, columns) for each in summaries],
            "policies": _policies(digest),
            "rounds": _rounds(digest),
            "flips": list(map(_flip, report.verdict.flips if report.verdict else ())),
            "isSearch": report.search is not None,
            "first": first,
            "second": second,
        }
    )
    room = int(_MOST_DATA_BYTES * share) - len(to_json(data))
    packed = pack_trials(digest, combos, max(room, 20_000))
    return {
        "digest": digest,
        "report": report,
        "data": data | packed.data,
        "trial_notes": packed.notes,
        "varied_roles": sum(len(each) > 1 for each in labels),
    }


def _combos_that_fit(digest: Digest, most: int) -> list[ComboSummary]:
    """Return up to `most` combos, keeping the featured, then the frontier, then the most run."""
    named = digest.featured
    ranked = sorted(digest.combos, key=lambda s: (s.combo not in named, not s.pareto, -s.trials))
    kept = {each.combo for each in ranked[:most]}
    first = {digest.current: 2, digest.challenger: 1, digest.chosen: 0}
    return sorted(
        (each for each in digest.combos if each.combo in kept),
        key=lambda each: (first.get(each.combo, 3), each.combo in digest.thin),
    )


def _combo(
    digest: Digest, summary: ComboSummary, labels: list[list[str]], columns: list[Column]
) -> dict[str, Any]:
    """Return a combo as the scripts read it. Empty optional keys are left out, to save room."""
    search = digest.report.search
    figures = {_key(each): each.value_of(summary) for each in (*COLUMNS, *columns)}
    optional: dict[str, Any] = {
        "chosen": summary.combo == digest.chosen,
        "current": summary.combo == digest.current,
        "challenger": summary.combo == digest.challenger,
        "locked": summary.combo == digest.locked,
        "marks": list(map(plain, digest.marks(summary))),
        "pareto": summary.pareto and search is not None,
        "class": search.classes.get(summary.combo) if search else None,
        **{f"{_key(each)}Interval": each.interval_of(summary) for each in COLUMNS},
    }
    if (bounds := summary.cost_bounds) and bounds.high < math.inf:
        optional |= {"costInterval": bounds, "costAtWorst": True}
        figures["cost"] = bounds.high
    return {
        "picks": [each.index(label) for each, label in zip(labels, summary.combo, strict=False)],
        "datapoints": summary.datapoints,
        "thin": summary.combo in digest.thin,
        **figures,
        **{key: value for key, value in optional.items() if value},
    }


def _key(column: Column) -> str:
    """Return the column's name in the scripts, which has no unit at its end."""
    own = column.field.removesuffix("_usd").removesuffix("_s")
    return f"metric:{plain(column.metric)}" if column.metric else own


def _flip(flip: Flip) -> dict[str, Any]:
    return {
        "datapoint": plain(flip.datapoint),
        "before": flip.before,
        "after": flip.after,
        "again": list(flip.again),
        "rerun": plain(text.rerun_command(flip.rerun_id)),
    }


def _policies(digest: Digest) -> list[dict[str, Any]]:
    """Return the charts' point for the policy's held-out result, if there is one."""
    policy = digest.report.policy
    if policy is None or policy.held_out is None:
        return []
    point = policy.held_out
    return [
        {
            "policy": True,
            "lines": [f"The {policy.kind}, on held-out datapoints"],
            "score": point.score,
            "cost": point.cost_usd,
            "latency": point.latency_s,
            "scoreInterval": point.score_interval,
            "costInterval": point.cost_interval,
            "datapoints": policy.datapoints,
        }
    ]


def _later_phase(trials: list[Trial]) -> str:
    return "samples" if trials[0].is_extra else "policy"


def _rounds(digest: Digest) -> list[dict[str, Any]]:
    """Return the spend of each round. Those after the search are a policy's, or fresh samples."""
    search = digest.report.search
    if search is None:
        return []
    own = {each.number: each for each in search.rounds}
    by_round: dict[int, list[Trial]] = {number: [] for number in own}
    for trial in digest.report.table:
        by_round.setdefault(trial.round, []).append(trial)
    return [
        {
            "number": number,
            "phase": own[number].phase if number in own else _later_phase(trials),
            "combos": len({trial.combo for trial in trials}),
            "trials": len(trials),
            "spent": own[number].spent_usd if number in own else sum(t.spent_usd for t in trials),
            "replayed": sum(c.cost_usd or 0.0 for t in trials for c in t.calls if c.replayed),
        }
        for number, trials in by_round.items()
    ]
