import gc
import importlib
import importlib.metadata
import os
import pkgutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from pytest_agentopt.metering.meter import Meter
from pytest_agentopt.runtime.log import warn_once
from pytest_agentopt.runtime.swap import misses
from tests.support.agents import Asker
from tests.support.project import Project
from tests.support.provider import Provider
from tests.support.providers import Providers

_OUTSIDE_SETTINGS = ("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "AWS_", "AZURE_", "GITHUB_STEP")


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings():
    """No test may find a real key, endpoint or credential source."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(_OUTSIDE_SETTINGS)]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("OTEL_SDK_DISABLED", "true")
        yield


@pytest.fixture(autouse=True)
def _a_new_service():
    """Production warns once in a process, and each test stands for a process of its own."""
    warn_once.cache_clear()
    misses._gaps.clear()


@pytest.fixture(scope="session")
def _loaded_once():
    """pytester unloads what a run imported, which is slow and which NumPy does not survive."""
    import pytest_agentopt

    libraries = ["genai_prices", "pandas", "scipy.linalg", "scipy.sparse", "scipy.stats"]
    libraries += ["openai.resources.chat", "openai.resources.responses", "httpcore2", "jinja2"]
    own = pkgutil.walk_packages(pytest_agentopt.__path__, "pytest_agentopt.")
    for name in [*libraries, *(each.name for each in own if "__main__" not in each.name)]:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name not in ("torch", "botorch", "gpytorch"):
                raise
    gc.freeze()  # Each pytest run ends with full collections, which would walk all of that.
    frozen = gc.get_freeze_count()
    # Each run would also count those objects, and list the files of every plugin.
    plugins = [
        SimpleNamespace(entry_points=x.entry_points, files=x.files, metadata=x.metadata, version="")
        for x in importlib.metadata.distributions()
        if x.entry_points.select(group="pytest11")
    ]
    every = importlib.metadata.distributions
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gc, "get_freeze_count", lambda: frozen)
        patch.setattr(importlib.metadata, "distributions", lambda **x: every(**x) if x else plugins)
        yield


@pytest.fixture
def provider(monkeypatch):
    with Provider() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-key-for-tests")
        yield server


@pytest.fixture
def litellm(monkeypatch):
    # Or importing it fetches these.
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    module = pytest.importorskip("litellm")
    monkeypatch.setattr(module, "telemetry", False, raising=False)
    return module


@pytest.fixture
def project(_loaded_once, pytester, provider, monkeypatch):
    monkeypatch.setattr("pytest_agentopt.rounds.rounds.RETRY_PAUSES_S", (0.0, 0.0))
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:django -p no:hypothesispytest")  # They slow trials.
    return Project(pytester, provider)


@pytest.fixture
def server():
    with Providers() as running:
        yield running


@pytest.fixture
def ask(server):
    asker = Asker(server)
    with asker.client:
        yield asker


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def start(store):
    """Ends the run that is going on, and starts another on the same store."""
    with ExitStack() as stack:

        def start(**options):
            stack.close()
            return stack.enter_context(Meter(store, **options))

        yield start


@pytest.fixture
def meter(start):
    return start()
