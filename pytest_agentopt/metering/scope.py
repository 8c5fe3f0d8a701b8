"""What the meter is told about a trial before it runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_agentopt.core.trial import CandidateCheck, Job
from pytest_agentopt.metering.cache.reproduction import Reproduction
from pytest_agentopt.metering.cache.tape import Playback
from pytest_agentopt.metering.pricing.price_book import PriceBook
from pytest_agentopt.runtime.swap.candidates import Candidate
from pytest_agentopt.runtime.swap.matching import Match
from pytest_agentopt.runtime.swap.mends import Mends

DEFAULT_TRIAL_SECONDS = 3600.0


@dataclass(frozen=True, slots=True)
class TrialLimits:
    """On the agent's own calls. Replays count, so that a trial ends the same with any cache."""

    usd: float | None = None
    calls: int | None = None
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Scope:
    # Role to its candidate's model name, or to None for an object that does not tell.
    roles: Mapping[str, str | None] = field(default_factory=dict)
    prices: PriceBook = field(default_factory=PriceBook)
    sample: str = ""  # Trials with the same sample share identical calls.
    limits: TrialLimits = TrialLimits()
    replay_only: bool = False
    children: bool = False
    ignored: tuple[re.Pattern[str], ...] = ()  # What the cache leaves out of a request's key.
    live: bool = False  # Neither replays nor stores.
    taped: bool = False
    playback: Playback | None = None  # Answers every call, in place of the cache and the network.
    reproduction: Reproduction | None = None  # Is asked before the cache.
    transcribed: bool = False  # Whether each call keeps what was said.
    name: str = ""  # Of the eval.
    # Each swapped role's. These are not in `roles`, as their calls are not known by their model.
    swaps: Mapping[str, tuple[Match, Candidate]] = field(default_factory=dict)
    notes_what_is_asked: bool = False  # Even with no swap.
    longest_prompt: int = 0  # How much of a system prompt or a user's message is noted.
    mends: Mends = field(default_factory=dict)  # The lockfile's.
    checks: tuple[CandidateCheck, ...] = ()

    def for_job(self, job: Job, datapoint: str, **more: Any) -> "Scope":
        """Trials share their calls if they have the same `datapoint` and repeat."""
        sample = f"{datapoint}#{job.repeat}"
        more |= {"replay_only": job.replay_only, "live": job.live, "checks": job.checks}
        return replace(self, sample=sample, **more)
