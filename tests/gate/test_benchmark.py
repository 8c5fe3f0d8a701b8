"""The gate's benchmark runs."""

from benchmarks import gate_noise
from benchmarks.gate_errors import Scenario, simulate


def test_a_short_run_shows_the_gate_beating_a_fixed_threshold():
    shares = simulate(Scenario(), size=200, searched=False, pulls=40)
    assert shares["unchanged"]["gate"] <= 0.1 < shares["unchanged"][0.0]
    assert shares["10-point drop"]["gate"] >= 0.85
    assert shares["25% dearer"]["gate"] >= 0.95 > shares["25% dearer"][0.05]


def test_a_short_run_shows_samples_catching_breakages_in_a_noisy_agent():
    agent, cases = gate_noise.Simulated(), ["unchanged", "10 points break"]
    once, sampled = (gate_noise.simulate(agent, 30, cases, 50, samples=n) for n in (1, 3))
    assert once["10 points break"]["failed"] < 0.3 < 0.9 < sampled["10 points break"]["failed"]
    assert sampled["unchanged"]["failed"] <= 0.1
    assert sampled["unchanged"]["trials"] < 1.25
