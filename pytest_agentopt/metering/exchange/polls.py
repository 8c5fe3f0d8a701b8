"""Meters the polls of a background response. They are free, and the last tells what it cost."""

from collections.abc import Generator, Mapping
from dataclasses import replace

from pytest_agentopt.metering.exchange.exchange import MeteredCall
from pytest_agentopt.metering.exchange.settlement import settle
from pytest_agentopt.metering.ledger import Owner
from pytest_agentopt.wire.outcome import outcome_of


class Poll(MeteredCall):
    """A request about a background response. Any usage in its reply is charged to `job`."""

    def __init__(
        self, owner: Owner, job_id: str, job: MeteredCall, url: str, headers: Mapping[str, str]
    ) -> None:
        self._job_id, self._job = job_id, job
        request = replace(job.request, url=url, headers=headers, body={})
        super().__init__(owner, job.found._replace(request=request), b"", "")

    def finish(self, error: BaseException | None = None, *, exhausted: bool = False) -> None:
        reply, first = self.reply, self._job.entered
        if not self._claim_finish() or not reply or not first or reply.status >= 300:
            return
        outcome = outcome_of(reply, error, exhausted=exhausted)
        has_ended = reply.reading.error or (outcome.usage and outcome.usage_is_final)
        if has_ended and self.run.background.pop(self._job_id, None):
            outcome.sent_at, outcome.latency_s = first.sent_at, first.latency_s
            self._job.reply = reply
            settle(self._job, outcome)

    def _open(self) -> None:
        self.timed = False  # The trial's clock runs through it, as through any other request.

    def _admit(self, has_siblings: bool) -> Generator[float, None, None]:
        self.ledger.check()
        self.watch.start()
        yield from ()

    def _close(self, end: float | None, *, answered: bool, counted: bool) -> None:
        """Do nothing, because a poll takes no place in any queue."""
