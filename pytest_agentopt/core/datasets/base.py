"""Holds what the dataset readers share: their limits, their errors and the dict that a row is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from pytest_agentopt.runtime.errors import AgentoptError, unknown_name

MAX_DATAPOINTS = 100_000
MAX_UNPACKED_BYTES = 500_000_000
NOT_A_LIST = "expected a list with one item for each datapoint, alone or under the only key"

Lines = Iterator[tuple[int, object]]
"""What a reader yields: the number of the line where a datapoint starts, and the datapoint."""


def name_of_the_list(names: Sequence[str]) -> str | None:
    """Return which of a file's top-level fields holds its datapoints, or None if that is unclear.

    It is the only field, or else the `cases` that pydantic-evals saves beside its own settings.
    """
    settings = ("$schema", "name", "evaluators", "report_evaluators")
    rest = [name for name in names if name not in settings]
    return names[0] if len(names) == 1 else "cases" if rest == ["cases"] else None


def bad_line(path: Path, line: int, cause: str) -> AgentoptError:
    return AgentoptError(f"{path}, line {line}: {cause}.")


@contextmanager
def optional_library(module: str, extra: str, path: Path) -> Iterator[Any]:
    """Yield a library from one of our extras, and word its failures as errors in the file."""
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
    """Raise if a compressed file would unpack to more than the limit."""
    if size > MAX_UNPACKED_BYTES:
        most = MAX_UNPACKED_BYTES // 10**6
        raise AgentoptError(f"{path} unpacks to over {most} MB. Use a sample of it.")


def fold(name: object) -> object:
    """Return a field's name in the form that is compared: trimmed, and in lower case."""
    return name.strip().casefold() if isinstance(name, str) else name


class CaseFoldingDict(dict[Any, Any]):
    """A dict whose fields are also found in another letter case.

    Otherwise a header retyped as `Question` would score every combo 0.
    """

    def __missing__(self, name: object) -> Any:
        matches = self._matches(name)
        if len(matches) != 1:
            raise KeyError(unknown_name("datapoint field", name, map(str, self)))
        return self[matches[0]]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or len(self._matches(name)) == 1

    def get(self, name: Any, default: Any = None, /) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def _matches(self, name: object) -> list[object]:
        return [each for each in self if fold(each) == fold(name)]


def own_copy(value: Any) -> Any:
    """Return a copy of a datapoint's dicts, lists and tuples, for one trial to use.

    Agents append to lists of messages, and that must not reach the next combo's trial.
    """
    if type(value) in (dict, CaseFoldingDict):
        return type(value)({key: own_copy(each) for key, each in value.items()})
    if type(value) in (list, tuple):
        return type(value)(own_copy(each) for each in value)
    return value
