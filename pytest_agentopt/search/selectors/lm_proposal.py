"""A model of the user's choice shortlists combos, and elimination decides among them."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict

from pytest_agentopt.core.problem import Combo
from pytest_agentopt.runtime.errors import AgentoptError, unknown_name
from pytest_agentopt.search.selectors.base import Cells, Findings, Setup
from pytest_agentopt.search.selectors.elimination.base import EliminatingSelector
from pytest_agentopt.search.selectors.options import Count, Positive

_PROMPT = """\
An LLM agent has roles, and each role needs one of its candidates. Shortlist up to {count} \
combinations to be measured. Favour those likeliest to score best, and include cheaper ones that \
may do as well.

{facts}

Scores run from 0 to 1. Prices are USD for a million input plus a million output tokens.
Reply with JSON alone, giving every role a candidate spelt exactly as above, in this form:
{form}"""
_MOST_REPLY_CHARACTERS = 100_000


class LmProposal(EliminatingSelector):
    def __init__(self, setup: Setup, *, model: str, combos: Count = 8, z: Positive = 1.0) -> None:
        super().__init__(setup, z)
        self._propose = setup.propose
        self._model = model
        self._count = combos
        self._faults: list[str] = []

    def steps(self) -> Iterator[Cells]:
        reply = self._propose(self._model, self._prompt())
        yield from self.eliminate(self._shortlist(reply))

    def _prompt(self) -> str:
        facts = {
            "task": self.problem.description or self.problem.name,
            "roles": self.space.candidates,
            "prices": dict(sorted(self.problem.list_prices.items())),
            "objective": {key: value for key, value in asdict(self.objective).items() if value},
        }
        return _PROMPT.format(
            count=self._count,
            facts=json.dumps(facts, indent=1, ensure_ascii=False),
            form=json.dumps({"combos": [self.space.by_role(self.space.combos[0])]}),
        )

    def _shortlist(self, reply: str) -> list[Combo]:
        """Return the valid combos in the reply, and note what was wrong with the others."""
        shortlist: dict[Combo, None] = {}
        for entry in _entries(reply[:_MOST_REPLY_CHARACTERS]):
            try:
                shortlist[self._combo(entry)] = None
            except AgentoptError as error:
                self._faults.append(str(error))
        if not shortlist:
            fault = self._faults[0] if self._faults else "it has no JSON list of combos"
            raise AgentoptError(
                f"lm_proposal cannot use the reply of {self._model}: {fault.rstrip('.')}. "
                f"The reply began {reply[:200]!r}. Try another model, or the selector auto."
            )
        return list(shortlist)[: self._count]

    def _combo(self, entry: dict[str, object]) -> Combo:
        labels = []
        for role, candidates in self.space.candidates.items():
            if role not in entry and len(candidates) > 1:
                raise AgentoptError(f"a combo has no {role}")
            label = str(entry.get(role, candidates[0]))
            if label not in candidates:
                raise AgentoptError(unknown_name(f"candidate for {role}", label[:80], candidates))
            labels.append(label)
        if tuple(labels) not in self.space:
            raise AgentoptError(f"`where` leaves out {self.space.describe(tuple(labels))}")
        return tuple(labels)

    def findings(self, chosen: Combo | None) -> Findings:
        if not self._faults or self.alive is None:
            return Findings()
        count, first = len(self._faults), self._faults[0]
        return Findings(notes=[f"Left out {count} of the combos from {self._model}: {first}"])


def _entries(reply: str) -> list[dict[str, object]]:
    """Return the reply's first JSON list of objects, whatever prose or fences surround it."""
    for start in re.finditer(r"\[\s*\{", reply):
        try:
            found, _ = json.JSONDecoder().raw_decode(reply, start.start())
        except (ValueError, RecursionError):
            continue
        return [entry for entry in found if isinstance(entry, dict)]
    return []
