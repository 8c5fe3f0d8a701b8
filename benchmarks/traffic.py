"""Runs budgeted searches over recorded calls to real providers, and checks each call's cost.

python benchmarks/traffic.py DATA_FOLDER

Exits 1 if a reply is changed, a cost is wrong, or under 99.5% of the known prices are met.
"""

import argparse
import csv
import gzip
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from genai_prices import Usage, calc_price

LEAST_RIGHT = 0.995
FAULTS = ("changed", "wrong", "under its floor", "ruled out", "outside its bounds", "not run")


def search(folder, calls_file, *, cut):
    """Each call's row of the trial table, and the JSON report."""
    options = ["selector=brute_force", f"budget={10**4 if cut else 100}"]
    options += ["csv=out.csv", "json=out.json", f"cache={'off' if cut else 'on'}"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "test_traffic.py"]
        + [f"--agentopt-{option}" for option in options],
        cwd=folder,
        env=os.environ | {"TRAFFIC_FILE": str(calls_file), "TRAFFIC_CUT": "1" * cut},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    with (folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["datapoint"]: row for row in csv.DictReader(file)}
    return rows, json.loads((folder / "out.json").read_text(encoding="utf-8"))


def price_of(expected):
    """At today's list prices, which change with the date and, for some models, the hour."""
    if not expected["usd"] or not expected["how"].startswith("list price"):
        return expected["usd"]
    return sum(
        float(
            calc_price(
                Usage(**part["usage"]),
                part["model"],
                provider_id=part["provider"],
                price_context=part.get("context"),
            ).total_price
        )
        for part in expected["parts"]
    )


def judge(row, expected):
    if row is None or row["end"] != "passed":
        return "changed" if row else "not run"
    usd = price_of(expected)
    if not row["cost_usd"]:
        low, high = float(row.get("cost_low_usd") or 0), float(row.get("cost_high_usd") or "inf")
        floor = expected["at_least_usd"] or 0
        if not (high >= floor if usd is None else low * 0.99 <= usd <= high):
            return "outside its bounds"
        kind = "unknown" if not row.get("cost_low_usd") else "bounded"
        kind = "a lower bound" if kind == "bounded" and high == math.inf else kind
        return kind if usd is None else f"priced, but {kind}"
    cost = float(row["cost_usd"])
    if usd is not None:
        return "right" if math.isclose(cost, usd, rel_tol=0.01) else "wrong"
    if expected["not_usd"] is not None and math.isclose(cost, expected["not_usd"], rel_tol=0.01):
        return "ruled out"
    return "under its floor" if cost < 0.99 * (expected["at_least_usd"] or 0) else "a figure"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    calls_file = parser.parse_args().data.resolve() / "traffic" / "calls.jsonl.gz"
    with gzip.open(calls_file, "rt", encoding="utf-8") as file:
        answered = {call["id"]: call for call in map(json.loads, file)}
    known = {id for id, call in answered.items() if call["expected"]["usd"] is not None}
    known -= {id for id, call in answered.items() if call["status"] != 200}
    failed = False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(Path(__file__).with_name("traffic_eval.py"), folder / "test_traffic.py")
        (folder / "pytest.ini").write_text("[pytest]\n", encoding="utf-8")
        for title in ("live", "replayed", "cut halfway"):
            cut = title == "cut halfway"
            rows, report = search(folder, calls_file, cut=cut)
            verdicts = defaultdict(list)
            for id, call in answered.items():
                verdicts[judge(rows.get(id), call["expected"])].append(id)
            right = len(known.intersection(verdicts["right"]))
            print(f"{title}: {len(rows)} calls, spent ${report['spent_usd']:.4f}")
            print(f"  within 1% of a known price: {right} of {len(known)} answered calls")
            for verdict, ids in sorted(verdicts.items()):
                print(f"  {verdict}: {len(ids)}", *(ids if verdict in FAULTS else ()))
            failed |= any(verdicts[fault] for fault in FAULTS)
            failed |= not cut and right < LEAST_RIGHT * len(known)
    sys.exit(failed)


if __name__ == "__main__":
    main()
