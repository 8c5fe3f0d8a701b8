import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"


@pytest.mark.skipif(not (DATA / "traffic").exists(), reason=f"no recorded traffic in {DATA}")
def test_recorded_calls_to_real_providers_are_priced_and_passed_on():
    command = [sys.executable, ROOT / "benchmarks" / "traffic.py", DATA]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
