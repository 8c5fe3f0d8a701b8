"""Defines what the meter is told about a trial before it runs."""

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
    """The limits on the agent's own calls in one trial.

    Replayed calls count too, so that a trial ends in the same way whatever the cache holds.
    """

    usd: float | None = None
    calls: int | None = None
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Scope:
    """A trial's combo, prices and limits, and how its calls are to be answered and recorded."""

    # This maps each role to its candidate's model name, or to None if the candidate is an object
    # whose model is not known.
    roles: Mapping[str, str | None] = field(default_factory=dict)
    prices: PriceBook = field(default_factory=PriceBook)
    sample: str = ""  # Trials with the same sample share identical calls.
    limits: TrialLimits = TrialLimits()
    replay_only: bool = False  # If so, a call that is not in the cache ends the trial.
    children: bool = False  # Whether the calls of child processes are metered, through the gateway.
    ignored: tuple[re.Pattern[str], ...] = ()  # A request's key leaves out what these match.
    live: bool = False  # If so, replies are neither replayed nor stored.
    # Whether the ledger keeps the trial's requests and replies, for a `Playback`.
    taped: bool = False
    # It answers every call, in place of the cache and the network.
    playback: Playback | None = None
    reproduction: Reproduction | None = None  # It is asked before the cache.
    transcribed: bool = False  # Whether each call keeps what was said.
    name: str = ""  # This is the eval's name.
    # This has each swapped role's match and candidate. These roles are not in `roles`, because
    # their calls are not recognised by their model.
    swaps: Mapping[str, tuple[Match, Candidate]] = field(default_factory=dict)
    # If so, each request is described even where nothing is swapped.
    notes_what_is_asked: bool = False
    longest_prompt: int = 0  # How much of a system prompt or a user's message is noted.
    # These are the changes to requests that the lockfile has for each model.
    mends: Mends = field(default_factory=dict)
    checks: tuple[CandidateCheck, ...] = ()

    def for_job(self, job: Job, datapoint: str, **more: Any) -> "Scope":
        """Return one trial's scope. Trials with the same `datapoint` and repeat share calls."""
        sample = f"{datapoint}#{job.repeat}"
        more |= {"replay_only": job.replay_only, "live": job.live, "checks": job.checks}
        return replace(self, sample=sample, **more)
