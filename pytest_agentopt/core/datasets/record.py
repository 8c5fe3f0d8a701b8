"""A row that came from a file or a DataFrame, and a trial's own copy of any row."""

from typing import Any

from pytest_agentopt.runtime.errors import unknown_name


def fold(name: object) -> object:
    return name.strip().casefold() if isinstance(name, str) else name


class Record(dict[Any, Any]):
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
    """Agents append to message lists, and that must not reach the next combo's trial."""
    if type(value) in (dict, Record):
        return type(value)({key: own_copy(each) for key, each in value.items()})
    if type(value) in (list, tuple):
        return type(value)(own_copy(each) for each in value)
    return value
