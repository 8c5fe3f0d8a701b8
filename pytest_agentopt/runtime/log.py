"""Logs production's warnings."""

import logging
from functools import lru_cache

logger = logging.getLogger("pytest_agentopt")


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    """Log a warning unless it has been logged before. A service meets one problem in every task."""
    logger.warning("%s", message)
