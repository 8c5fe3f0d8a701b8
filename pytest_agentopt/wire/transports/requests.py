"""The adapter for requests, which hand-written agents and Vertex with mutual TLS use."""

from types import ModuleType
from typing import Any

from pytest_agentopt.wire.outcome import Recording
from pytest_agentopt.wire.transports.adapter import SendMethod, mock_in_force
from pytest_agentopt.wire.transports.base import Exchange
from pytest_agentopt.wire.transports.urllib3 import Prepared, Tap, from_memory


def send_methods(adapters: ModuleType) -> list[SendMethod]:
    return [SendMethod(adapters.HTTPAdapter, "send", _RequestsRequest)]


class _RequestsRequest(Prepared):
    """A request that an `HTTPAdapter` is about to send."""

    def mock(self) -> str:
        return mock_in_force(self._original)

    def replay(self, recording: Recording) -> Any:
        raw = from_memory(recording.status, recording.headers, recording.body)
        return self._sender.build_response(self._request, raw)

    def tap(self, exchange: Exchange, response: Any) -> None:
        reply = self.respond(exchange, response, by_network=not self.mock())
        response.request = self._request
        response.raw = Tap(response.raw, exchange, read_ahead=not reply.is_stream)
