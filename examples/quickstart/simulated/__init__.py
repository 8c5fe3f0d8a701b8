"""A simulated OpenAI-compatible provider on loopback, so that the examples need no key.

Its models, their skills and their prices are invented. To use real ones instead, name them:

    EXAMPLE_MODELS=gpt-5.6-luna,gpt-5.6-terra,gpt-5.6-sol
"""

import os
from contextlib import contextmanager
from unittest.mock import patch

from simulated.models import SIMULATED
from simulated.server import serving

REAL_MODELS = os.environ.get("EXAMPLE_MODELS", "").replace(",", " ").split()
MODELS = REAL_MODELS or list(SIMULATED)

# USD per million tokens. Real models are priced without this.
PRICES = {name: model.prices for name, model in SIMULATED.items() if name in MODELS}

# The base URL is part of the cache key, so a second run is free only on the same port.
PORT = 28417


@contextmanager
def provider():
    """Points the `openai` SDK at the simulated provider, unless real models are named."""
    if REAL_MODELS:
        yield
        return
    with serving(SIMULATED, PORT) as url, patch.dict(os.environ, environment_for(url)):
        yield


def environment_for(url):
    return {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "simulated", "no_proxy": "127.0.0.1"}
