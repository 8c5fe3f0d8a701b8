import pytest

from pytest_agentopt import apply
from pytest_agentopt.gate.lockfile import LockEntry, update_lock
from pytest_agentopt.runtime.swap.swaps import as_stored, read_swaps
from tests.support.providers import Providers


@pytest.fixture
def lock(tmp_path, monkeypatch):
    """Locks each role's first candidate for the eval "agent", and gives its `apply`."""
    monkeypatch.chdir(tmp_path)

    def lock(swap=True, name="agent", entry=(), when=None, **roles):
        models = {role: x if isinstance(x, dict) else {"only": x} for role, x in roles.items()}
        combo = {role: next(iter(by_label)) for role, by_label in models.items()}
        swaps = as_stored(read_swaps(swap, models))
        locked = LockEntry(combo, swaps=swaps, **dict(entry))
        update_lock(tmp_path / "agentopt.lock.yaml", {name: locked})
        return apply(name, when=when)

    return lock


@pytest.fixture
def other():
    """A second host."""
    with Providers() as running:
        yield running
