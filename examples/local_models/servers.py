"""The llama.cpp servers that the README starts, one for each model."""

import os
import re
from urllib.request import urlopen

SERVERS = {
    "smollm2-135m": os.environ.get("SMOLLM2_135M_URL", "http://127.0.0.1:8135"),
    "smollm2-360m": os.environ.get("SMOLLM2_360M_URL", "http://127.0.0.1:8360"),
}
# A local model has no list price. These are nominal, in proportion to each model's size.
PRICES = {
    "smollm2-135m": {"input": 0.0135, "output": 0.054},
    "smollm2-360m": {"input": 0.036, "output": 0.144},
}


def tokens_counted_by(url):
    """The server's own totals of tokens read and written since it started."""
    with urlopen(f"{url}/metrics", timeout=10) as response:
        metrics = dict(re.findall(r"^llamacpp:(\w+) (\S+)$", response.read().decode(), re.M))
    return int(float(metrics["prompt_tokens_total"])), int(float(metrics["tokens_predicted_total"]))
