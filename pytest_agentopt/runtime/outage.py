"""Moving down a list of combos while providers fail."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from pytest_agentopt.runtime.policy.serving import Steps
from pytest_agentopt.wire.blame import Fault, blame

_WORTH_A_FALLBACK = (Fault.PROVIDER, Fault.MODEL, Fault.FUNDS)

_logger = logging.getLogger("pytest_agentopt")


def first_that_works(
    combos: Sequence[Mapping[str, Any]],
    agent: Callable[[Any], Any],
    when: Callable[[Exception], bool] | None,
) -> Steps[Any]:
    failed: list[str] = []
    for combo in combos:
        try:
            return (yield partial(agent, combo))
        except Exception as error:
            if combo is combos[-1] or not (when or is_provider_failure)(error):
                if failed:
                    error.add_note(f"Tried before {dict(combo)}: {'; '.join(failed)}")
                raise
            # Only the type: a provider's message can quote the key or the query.
            failed.append(f"{dict(combo)} ({type(error).__name__})")
            _logger.warning("%s failed: trying the next fallback", failed[-1])
    return None


def is_provider_failure(error: BaseException) -> bool:
    """Whether the provider cannot serve this model now, whatever the request."""
    return blame(error) in _WORTH_A_FALLBACK
