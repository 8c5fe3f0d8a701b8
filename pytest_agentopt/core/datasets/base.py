"""What the readers of dataset files share."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from pytest_agentopt.runtime.errors import AgentoptError

MAX_DATAPOINTS = 100_000
MAX_UNPACKED_BYTES = 500_000_000
NOT_A_LIST = "expected a list with one item for each datapoint, alone or under the only key"

Lines = Iterator[tuple[int, object]]
"""Each datapoint, after the line that it starts on."""


def bad_line(path: Path, line: int, cause: str) -> AgentoptError:
    return AgentoptError(f"{path}, line {line}: {cause}.")


@contextmanager
def optional_library(module: str, extra: str, path: Path) -> Iterator[Any]:
    try:
        library = import_module(module)
    except ImportError:
        raise AgentoptError(
            f'to read {path}, run: pip install "pytest-agentopt[{extra}]"'
        ) from None
    try:
        yield library
    except AgentoptError:
        raise
    except Exception as error:  # A damaged file can raise anything.
        raise AgentoptError(f"cannot read {path} as {extra}: {error}. Save it again.") from None


def check_unpacked(size: int, path: Path) -> None:
    if size > MAX_UNPACKED_BYTES:
        most = MAX_UNPACKED_BYTES // 10**6
        raise AgentoptError(f"{path} unpacks to over {most} MB. Use a sample of it.")
