"""Orders a round so that trials which share a long prefix run while the provider still has it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

from pytest_agentopt.core.problem import Datapoint
from pytest_agentopt.core.trial import Cell, Trial
from pytest_agentopt.metering.cache.prefixes import CACHEABLE_CHARS
from pytest_agentopt.metering.cache.request_key import digest

_DEEPEST_FIELD = 4  # Texts are looked for this many levels down in a datapoint.
_MOST_SORTED_AT_ONCE = 100_000  # A round makes its cells on demand, and may have millions.


class Ordering:
    """Sorts a round's cells by the fixtures and the prompt prefixes that they share."""

    def __init__(self, datapoints: Sequence[Datapoint], fixtures: Mapping[str, int]) -> None:
        self._fixtures = fixtures  # Datapoints that are dear to switch between run group by group.
        self._openings = {each.id: each.opening for each in datapoints if each.opening}
        # These are the prefix checksums of each datapoint's first long prompt.
        self._sent: dict[str, tuple[int, ...]] = {}
        self._model = ""

    def learn(self, trial: Trial) -> None:
        """Note how the trial's first long prompt begins.

        An agent may look up its documents, and then the datapoint itself does not show them.
        """
        for call in trial.calls if trial.datapoint not in self._sent else ():
            is_long = call.prefixes and call.prefixes.size >= CACHEABLE_CHARS
            if call.prefixes and is_long and self._model in ("", call.model):
                self._model, self._sent[trial.datapoint] = call.model, call.prefixes.marks
                return

    def arrange(self, cells: Iterable[Cell]) -> Iterable[Cell]:
        """Return the cells in the order in which to run them."""
        if self._openings or self._sent:
            cells = chain.from_iterable(map(self._by_prefix, _in_parts(iter(cells))))
        if self._fixtures:
            return sorted(cells, key=lambda cell: self._fixtures[cell[1]])
        return cells

    def _by_prefix(self, cells: list[Cell]) -> list[Cell]:
        """Bring together the datapoints that share a prefix, and the cells of each datapoint.

        Each group stays where its first datapoint was.
        """
        ids = list(dict.fromkeys(cell[1] for cell in cells))
        places = {id_: place for place, id_ in enumerate(ids)}
        first: dict[object, int] = {}
        ranks = {}
        for id_ in ids:
            # Prefixes are ranked from short to long, so that a shared document forms a group within
            # that of a shared system prompt.
            levels = [self._openings[id_]] if id_ in self._openings else self._sent.get(id_, ())
            ranks[id_] = [*(first.setdefault(each, places[id_]) for each in levels), places[id_]]
        order = {id_: rank for rank, id_ in enumerate(sorted(ids, key=ranks.__getitem__))}
        return sorted(cells, key=lambda cell: order[cell[1]])


def opening_of(datapoint: object) -> str:
    """Return a digest of how the datapoint's longest text begins, or "" if it is too short.

    Datapoints with the same digest share enough for a provider to cache.
    """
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
