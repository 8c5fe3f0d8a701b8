"""Describes one step of a tool loop: what led up to its request, and what its draft would do."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pytest_agentopt.wire.formats import conversation
from pytest_agentopt.wire.formats.base import Json
from pytest_agentopt.wire.formats.conversation import ToolCall, ToolResult
from pytest_agentopt.wire.formats.fields import dig, error_in
from pytest_agentopt.wire.reply import events_in

# Gemini, Bedrock and Groq check a model's tool call themselves, and say so in its place.
_FOUND_MALFORMED = re.compile(
    rb'"(finishReason|stopReason|code)": ?"(MALFORMED_FUNCTION_CALL|malformed_\w+|tool_use_failed)"'
)


@dataclass(frozen=True)
class Step:
    """A call that a role is about to make, as `Escalate`'s `when` sees it."""

    role: str
    number: int  # It counts this role's calls in this task, from 1.
    body: Json = field(repr=False)  # The request, as the agent wrote it.

    @property
    def messages(self) -> list[Any]:
        return conversation.turns_of(self.body)

    @cached_property
    def tools(self) -> Mapping[str, Json]:
        """Return the schema of each tool on offer, by name."""
        return conversation.tools_of(self.body)

    @cached_property
    def tool_calls(self) -> list[ToolCall]:
        """Return every tool call in the conversation so far."""
        return list(conversation.tool_calls_in(self.messages))

    @cached_property
    def tool_results(self) -> list[ToolResult]:
        return [each for turn in self.messages for each in conversation.tool_results_in(turn)]

    @property
    def is_in_trouble(self) -> bool:
        """Return whether the last step's tool call failed, was malformed, or was made before."""
        turns, last = list(self.messages), list[ToolCall]()
        while turns and not any(conversation.tool_calls_in(turns[-1])):
            if dig(turn := turns.pop(), "role") in ("assistant", "model"):
                return False  # It has answered since.
            if any(result.is_error for result in conversation.tool_results_in(turn)):
                return True
        while turns and (calls := list(conversation.tool_calls_in(turns[-1]))):
            last += calls
            turns.pop()
        # A tool may have been withdrawn since. An invented one has an error as its result.
        if any(conversation.is_malformed(call, {call.name: {}, **self.tools}) for call in last):
            return True
        return any(call in last for call in conversation.tool_calls_in(turns))

    def needs_checking(
        self,
        status: int,
        headers: Mapping[str, str],
        draft: bytes,
        risky: Container[str],
        final: bool,
    ) -> bool:
        """Return whether a `Draft`'s checker must answer this step again, given the draft."""
        if _FOUND_MALFORMED.search(draft):
            return True
        if status >= 300:
            return False  # The agent retries this itself, as it would with no draft.
        try:
            events = events_in(headers, draft, conversation.ABOUT_TOOLS)
            calls = conversation.streamed_tool_calls(events)
            has_failed = any(error_in(event.get("response") or event) for event in events)
        except (ValueError, TypeError, AttributeError):
            return True
        if has_failed or not events or (final and not calls):
            return True
        return any(x.name in risky or conversation.is_malformed(x, self.tools) for x in calls)
