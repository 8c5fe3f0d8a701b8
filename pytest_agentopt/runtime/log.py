"""Production's warnings. A service meets one problem in every task, so each is logged once."""

import logging
from functools import lru_cache

logger = logging.getLogger("pytest_agentopt")


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    logger.warning("%s", message)
