"""Splits tasks between the locked combo and the challenger."""

import json
from collections.abc import Callable, Mapping
from hashlib import sha256
from numbers import Real
from os import urandom
from typing import Any
from uuid import UUID

from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.lockfile import LockedChoice
from pytest_agentopt.runtime.log import warn_once

Key = str | int | bytes | UUID | None
LOCKED, CHALLENGER = "locked", "challenger"


def check_share(share: Any) -> None:
    if share is not None and not (isinstance(share, Real) and 0 <= float(share) <= 1):
        raise AgentoptError(f"canary is a share from 0 to 1, such as 0.1, not {share!r:.60}.")


def digest_of(name: str, key: object) -> str:
    """Return what the log holds in place of a key, or "" for no key. 7 and "7" are one key."""
    if not isinstance(key, Key):  # The text of another object may differ between processes.
        raise AgentoptError(f"key takes text, a whole number or a UUID, not {type(key).__name__}.")
    text = key.decode(errors="surrogateescape") if isinstance(key, bytes) else str(key)
    is_none = key is None or not text
    return "" if is_none else sha256(json.dumps([name, text]).encode()).hexdigest()[:16]


def split(
    name: str,
    entry: LockedChoice,
    share: float,
    key: str,
    try_serving: Callable[[Mapping[str, str]], object],
) -> tuple[Mapping[str, str], dict[str, object]]:
    """Return the combo for a task, and what its line says of the canary. `key` is a digest.

    A key keeps the challenger as the share grows, and each new challenger draws other keys. Where
    the challenger cannot be served, no task is marked for the comparison.
    """
    if (challenger := entry.challenger) is None:
        return entry.combo, {}
    seed = json.dumps([key, challenger], sort_keys=True).encode() if key else urandom(8)
    is_drawn = int.from_bytes(sha256(seed).digest()[:6]) < share * 2**48
    try:
        if entry.challenger_policy:
            raise AgentoptError(f"it is a {entry.challenger_policy.kind}, and not a fixed combo.")
        try_serving(challenger)
    except AgentoptError as error:
        warn_once(f"{name} serves the locked combo, as the challenger cannot be served: {error}")
        return entry.combo, {"challenger_not_served": str(error)} if is_drawn else {}
    combo, rival = (challenger, entry.combo) if is_drawn else (entry.combo, challenger)
    canary = {"arm": CHALLENGER if is_drawn else LOCKED, "share": float(share), "rival": rival}
    return combo, {"canary": canary}
