"""The fresh folder in which each page's Python blocks run, from top to bottom.

- A block that defines a test is run by pytest, as a brute-force search if it has an eval.
  `<!-- run: ARGUMENTS -->` on the line before it sets other arguments, and `below` leaves it to
  the page's commands.
- Other blocks share one namespace. After `<!-- not run: REASON -->` a block is only compiled.
- After `<!-- prints: TEXT -->` a block's commands are run. Each must succeed, and one print that.
- A block that starts with `# NAME.EXT`, or follows `<!-- file: NAME -->`, is saved as that file.
- The `openai` SDK reaches a simulated provider that answers to any model's name. As a `Judge` it
  passes every output.
- The folder has my_app.py, qa.jsonl, trials.csv, and a lockfile with the eval `test_qa`.
"""

import dataclasses
import json
import shutil
from collections import defaultdict
from itertools import product
from pathlib import Path

import pytest

from tests.docs.pages import ROOT

MODELS = {"gpt-5.6-sol": (6, 0.004), "gpt-5.6-terra": (5, 0.0003), "gpt-5.6-luna": (3, 0.0002)}
SUMS = [(17, 4), (25, 38), (9, 63), (120, 45), (71, 19), (8, 8)]
VERDICT = '{"reason": "It answers the question.", "pass": true}'
LOCK = """\
version: 1
evals:
  test_qa:
    combo:
      planner: gpt-5.6-terra
      solver: gpt-5.6-sol
"""


@pytest.fixture
def reader(_loaded_once, pytester, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/quickstart")
    import simulated.server
    from simulated.models import Reply, reply_to

    def reply_or_verdict(prompt, model):
        is_judge = prompt.system.startswith("You grade")
        return Reply(VERDICT) if is_judge else reply_to(prompt, model)

    monkeypatch.setattr(simulated.server, "reply_to", reply_or_verdict)
    pytester.syspathinsert()
    _furnish(pytester.path)
    any_model = dataclasses.replace(simulated.SIMULATED["simulated-medium"], seconds=0)
    with simulated.serving(defaultdict(lambda: any_model)) as url:
        for name, value in simulated.environment_for(url).items():
            monkeypatch.setenv(name, value)
        yield pytester


def _furnish(folder):
    shutil.copy(Path(__file__).with_name("my_app.py"), folder)
    (folder / "agentopt.lock.yaml").write_text(LOCK)
    (folder / "pytest.ini").write_text("[pytest]\nasyncio_default_fixture_loop_scope = function\n")
    rows = [
        {"id": f"q{n}", "question": f"What is {a} + {b}?", "answer": str(a + b)}
        | {"category": "small" if a + b < 70 else "large"}
        for n, (a, b) in enumerate(SUMS, 1)
    ]
    (folder / "qa.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    trials = ["planner,solver,datapoint,score,cost_usd,latency_s"]
    for planner, solver, n in product(MODELS, MODELS, range(1, len(SUMS) + 1)):
        right = n <= min(MODELS[planner][0] + 1, MODELS[solver][0])
        cost = MODELS[planner][1] + MODELS[solver][1]
        trials.append(f"{planner},{solver},q{n},{int(right)},{cost:.4f},1.0")
    (folder / "trials.csv").write_text("\n".join(trials) + "\n")
