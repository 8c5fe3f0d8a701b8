"""Orders a round so that trials which share a long prefix run while the provider still has it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

from pytest_agentopt.core.problem import Datapoint
from pytest_agentopt.core.trial import Cell, Trial
from pytest_agentopt.metering.cache.prefixes import CACHEABLE_CHARS
from pytest_agentopt.metering.cache.request_key import digest

_DEEPEST_FIELD = 4
_MOST_SORTED_AT_ONCE = 100_000  # A round makes its cells on demand, and may have millions.


class Ordering:
    def __init__(self, datapoints: Sequence[Datapoint], fixtures: Mapping[str, int]) -> None:
        self._fixtures = fixtures  # Datapoints that are dear to switch between run group by group.
        self._openings = {each.id: each.opening for each in datapoints if each.opening}
        self._sent: dict[str, tuple[int, ...]] = {}  # The marks of each one's first long prompt.
        self._model = ""

    def learn(self, trial: Trial) -> None:
        """For an agent that looks up its documents, so that the datapoint does not show them."""
        for call in trial.calls if trial.datapoint not in self._sent else ():
            is_long = call.prefixes and call.prefixes.size >= CACHEABLE_CHARS
            if call.prefixes and is_long and self._model in ("", call.model):
                self._model, self._sent[trial.datapoint] = call.model, call.prefixes.marks
                return

    def arrange(self, cells: Iterable[Cell]) -> Iterable[Cell]:
        if self._openings or self._sent:
            cells = chain.from_iterable(map(self._by_prefix, _in_parts(iter(cells))))
        if self._fixtures:
            return sorted(cells, key=lambda cell: self._fixtures[cell[1]])
        return cells

    def _by_prefix(self, cells: list[Cell]) -> list[Cell]:
        """A group stays where its first datapoint was, and a datapoint's trials are together."""
        ids = list(dict.fromkeys(cell[1] for cell in cells))
        places = {id_: place for place, id_ in enumerate(ids)}
        first: dict[object, int] = {}
        ranks = {}
        for id_ in ids:
            # Level by level, so that a shared document groups within a shared system prompt.
            levels = [self._openings[id_]] if id_ in self._openings else self._sent.get(id_, ())
            ranks[id_] = [*(first.setdefault(each, places[id_]) for each in levels), places[id_]]
        order = {id_: rank for rank, id_ in enumerate(sorted(ids, key=ranks.__getitem__))}
        return sorted(cells, key=lambda cell: order[cell[1]])


def opening_of(datapoint: object) -> str:
    """Equal for datapoints whose longest texts begin alike, for as long as a provider caches."""
    longest = max(_texts(datapoint), key=len, default="")
    return digest(longest[:CACHEABLE_CHARS]) if len(longest) >= CACHEABLE_CHARS else ""


def _texts(value: object, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth < _DEEPEST_FIELD and isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each, depth + 1)


def _in_parts(cells: Iterator[Cell]) -> Iterator[list[Cell]]:
    while part := list(islice(cells, _MOST_SORTED_AT_ONCE)):
        yield part
