"""Chooses the trials whose messages and replies the page has room for, and packs those."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from pytest_agentopt.core.flakiness import has_passed
from pytest_agentopt.core.problem import Combo
from pytest_agentopt.core.text import count
from pytest_agentopt.core.trial import Trial
from pytest_agentopt.report.analysis.digest import Digest
from pytest_agentopt.report.analysis.group_by import group_by
from pytest_agentopt.report.views.page_packing import Numbered, size_of
from pytest_agentopt.wire.formats.transcript import Message

_LONGEST_TEXT = 4000  # Texts are cut to this many characters, unless everything fits whole.
_BYTES_PER_CALL = 40  # This is for a call's figures, as these trials' calls are never summed.
# Packing goes on past this many trials that do not fit, so that one huge trial does not keep out
# all that come after it.
_MOST_MISFITS = 20


class Conversations:
    """The packed messages of some trials. Each message and each text is kept only once."""

    def __init__(self, longest_text: int | None = None) -> None:
        self.texts = Numbered({"": 0})
        self.messages: Numbered[tuple[int, ...]] = Numbered()
        self.by_trial: dict[int, list[list[int]]] = {}  # Keyed by `id`: trials have no hash.
        self.left_out: set[int] = set()  # The `id` of each trial that there was no room for.
        self.size = 0  # In bytes.
        self._longest_text = longest_text

    def add(self, trial: Trial, most_bytes: int) -> bool:
        """Add a trial's messages if the total stays within `most_bytes`, and say whether it did."""
        texts, messages = len(self.texts), len(self.messages)
        calls = [self._call(*(call.conversation or ((), None))) for call in trial.calls]
        # Take out what that added, to measure it. It is put back only if it fits.
        new_texts = [self.texts.popitem() for _ in range(len(self.texts) - texts)]
        new_messages = [self.messages.popitem() for _ in range(len(self.messages) - messages)]
        added = [calls, *(value for value, _ in chain(new_texts, new_messages))]
        size = self.size + size_of(added) + _BYTES_PER_CALL * len(calls)
        if size > most_bytes:
            return False
        self.texts.update(reversed(new_texts))
        self.messages.update(reversed(new_messages))
        self.by_trial[id(trial)], self.size = calls, size
        return True

    def notes(self) -> list[str]:
        kept, left_out = len(self.by_trial), len(self.left_out)
        if not left_out:
            return []
        return [
            f"This page has the messages and replies of {kept:,} of "
            f"{count(kept + left_out, 'listed trial')}, failures first. Each of the others gives "
            "the command that shows its own."
        ]

    def _call(self, sent: Sequence[Message], reply: Message | None) -> list[int]:
        """Return the number of the reply, or -1, and then the numbers of the messages sent."""
        return [self._message(reply) if reply else -1, *map(self._message, sent)]

    def _message(self, message: Message) -> int:
        parts = message.role, message.text, *chain.from_iterable(message.tool_calls)
        return self.messages[tuple(self.texts[self._cut(part)] for part in parts)]

    def _cut(self, text: str) -> str:
        """Cut the middle out of a long text, as a question or an answer tends to be at one end."""
        most = self._longest_text
        if most is None or len(text) <= most + 100:
            return text
        gap = f"[{len(text) - most:,} characters left out; `agentopt show` has them]"
        return f"{text[: most // 2]}\n{gap}\n{text[-most // 2 :]}"


def pack_conversations(digest: Digest, trials: Sequence[Trial], most_bytes: int) -> Conversations:
    """Pack every conversation whole if they fit, or else the most wanted with long texts cut."""
    if not digest.include_outputs:
        return Conversations()
    trials = [trial for trial in trials if any(call.conversation for call in trial.calls)]
    whole = Conversations()
    if all(whole.add(trial, most_bytes) for trial in trials):
        return whole
    some, misfits = Conversations(_LONGEST_TEXT), 0
    for trial in _most_wanted_first(digest, trials):
        misfits += id(trial) not in some.by_trial and not some.add(trial, most_bytes)
        if misfits > _MOST_MISFITS:
            break
    some.left_out = set(map(id, trials)) - some.by_trial.keys()
    return some


def _most_wanted_first(digest: Digest, trials: Sequence[Trial]) -> Iterator[Trial]:
    """Yield the trials in the order in which they get room. A trial may come more than once.

    A gate's flipped datapoints come first. Each failure follows, with the trials that it will be
    read beside, and then the rest.
    """
    verdict, featured = digest.report.verdict, digest.featured
    flipped = {flip.datapoint: at for at, flip in enumerate(verdict.flips if verdict else ())}
    yield from sorted(
        (trial for trial in trials if trial.datapoint in flipped),
        key=lambda trial: flipped[trial.datapoint],
    )
    of_the_first_two = (trial for trial in trials if trial.combo in featured[:2])
    beside = group_by(of_the_first_two, lambda trial: trial.datapoint)
    failures = (trial for trial in trials if not has_passed(trial) or trial.score != 1)
    for failure in _in_turns(sorted(failures, key=lambda trial: trial.score or 0.0), featured):
        yield failure
        yield from beside.get(failure.datapoint, ())
    yield from _in_turns(trials, featured)


def _in_turns(trials: Sequence[Trial], featured: Sequence[Combo]) -> Iterator[Trial]:
    """Yield one trial of each featured combo in turn, and then do so for the other combos."""
    rows = group_by(trials, lambda trial: trial.combo)
    for group in ([rows.pop(combo, []) for combo in featured], rows.values()):
        yield from filter(None, chain.from_iterable(zip_longest(*group)))
