"""Calls to real providers, from the folder of shared data beside the repository."""

import base64
import gzip
import json
from functools import cache
from pathlib import Path

import pytest

DATA = Path(__file__).parents[3] / "shared" / "data"


@cache
def recorded_calls():
    if not (DATA / "traffic").exists():
        pytest.skip(f"no recorded traffic in {DATA}")
    with gzip.open(DATA / "traffic" / "calls.jsonl.gz", "rt", encoding="utf-8") as lines:
        calls = list(map(json.loads, lines))
    for call in calls:
        encoded = call.get("response_base64")
        call["body"] = base64.b64decode(encoded) if encoded else call["response"].encode()
    return calls
