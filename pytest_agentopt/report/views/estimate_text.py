"""What `--agentopt-estimate` says."""

from pytest_agentopt.core.text import count, usd
from pytest_agentopt.search.result import Estimate


def estimate_sentences(estimate: Estimate) -> list[str]:
    fewest, most = estimate.trials_range
    trials = count(estimate.trials, "trial")
    if fewest != most:
        trials = f"about {trials} ({fewest:,} to {most:,})"
    cost = "an unknown cost" if estimate.cost_usd is None else f"about {usd(estimate.cost_usd)}"
    if estimate.cost_range and len(ends := dict.fromkeys(map(usd, estimate.cost_range))) > 1:
        cost += f" ({' to '.join(ends)})"
    time = "an unknown time"
    if estimate.seconds is not None:
        time = f"about {_duration(estimate.seconds)} at concurrency {estimate.concurrency}"
    said = [f"The search would take {trials}, {cost} and {time}."]
    if estimate.trials != estimate.brute_force_trials:
        whole = estimate.brute_force_usd
        said.append(
            f"Brute force would take {count(estimate.brute_force_trials, 'trial')} and "
            f"{'an unknown cost' if whole is None else f'about {usd(whole)}'}."
        )
    sources = [
        estimate.stored_trials and count(estimate.stored_trials, "stored trial"),
        estimate.pilot_trials and f"a pilot of {count(estimate.pilot_trials, 'trial')}",
    ]
    if basis := " and ".join(str(each) for each in sources if each):
        said.append(f"Estimated from {basis}, with no help from the cache.")
    return [*said, *estimate.notes]


def _duration(seconds: float) -> str:
    if seconds < 90:
        return count(max(round(seconds), 1), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"
