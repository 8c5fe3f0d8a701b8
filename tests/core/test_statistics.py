import pytest
from scipy.stats import t

from pytest_agentopt.core.statistics import t_quantile


@pytest.mark.parametrize("level", [0.6, 0.95, 0.975, 1 - 1e-6])
def test_the_t_quantile_agrees_with_scipy(level):
    for freedom in (1, 19, 20, 21, 200, 100_000):
        assert t_quantile(freedom, level) == pytest.approx(t.ppf(level, freedom), rel=5e-4)
