"""The adapter for botocore, through which boto3 calls Bedrock."""

import sys
from types import ModuleType
from typing import Any

from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.transports.adapter import SendMethod, mock_in_force
from pytest_agentopt.wire.transports.base import Exchange
from pytest_agentopt.wire.transports.urllib3 import Prepared, Tap, from_memory


def send_methods(httpsession: ModuleType) -> list[SendMethod]:
    return [SendMethod(httpsession.URLLib3Session, "send", _BotocoreRequest)]


class _BotocoreRequest(Prepared):
    """A request that a `URLLib3Session` is about to send."""

    def mock(self) -> str:
        return mock_in_force()

    def discard(self, response: Any) -> None:
        """Do nothing, as botocore's response has no `close`."""

    def replay(self, recording: Recording) -> Any:
        raw = from_memory(recording.status, recording.headers, recording.body)
        response_type = sys.modules["botocore.awsrequest"].AWSResponse
        return response_type(self.url, recording.status, raw.headers, raw)

    def tap(self, exchange: Exchange, response: Any) -> None:
        reply = self.respond(exchange, response, by_network=True)
        if self._request.stream_output:
            response.raw = Tap(response.raw, exchange, read_ahead=not reply.is_stream)
        else:  # botocore has read the body already.
            list(exchange.relay([response.content]))
