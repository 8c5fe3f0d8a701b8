"""Writes each eval's whole choice into a JSON file, under the key `agentopt`."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pytest_agentopt.export.choice import Export, ExportedEval
from pytest_agentopt.runtime.errors import AgentoptError
from pytest_agentopt.runtime.swap.swaps import plain_candidate


def render(export: Export, text: str) -> str:
    def each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise AgentoptError(f"{export.path} has a key twice, and one would be lost.")
        return dict(pairs)

    try:
        document = json.loads(text.rstrip() or "{}", object_pairs_hook=each_once)
    except json.JSONDecodeError as error:
        raise AgentoptError(f"{export.path}, line {error.lineno}: not JSON: {error.msg}.") from None
    if not isinstance(document, dict):
        raise AgentoptError(f"{export.path} must be a JSON object, of keys and their values.")
    ours = {each.name: _described(each) for each in export.evals}
    try:
        json.dumps(ours, allow_nan=False)
    except ValueError:
        raise AgentoptError("cannot export as json: a parameter is .inf or .nan.") from None
    if document.get("agentopt") == ours:
        return text
    indent = found[1] if (found := re.search(r'\n([ \t]+)"', text)) else 2
    # Only our own value is written anew, so that the user's numbers and escapes stay as they are.
    whole = json.dumps({"agentopt": ours}, indent=indent, ensure_ascii=False)
    if not document:
        return f"{whole}\n"
    start, end = _span_of_value(text, "agentopt" if "agentopt" in document else [*document][-1])
    if "agentopt" in document:
        return text[:start] + whole[whole.index(": ") + 2 : -2] + text[end:]
    return f"{text[:end]},{whole[1:-2]}{text[end:]}"


def _span_of_value(text: str, wanted: str) -> tuple[int, int]:
    """Return where the value of a top-level key begins and ends, in a valid JSON object."""
    decoder, key, end = json.JSONDecoder(), None, 0
    while key != wanted:
        key, end = decoder.raw_decode(text, text.index('"', end))
        start = len(text) - len(text[text.index(":", end) + 1 :].lstrip())
        _, end = decoder.raw_decode(text, start)
    return start, end


def _described(each: ExportedEval) -> dict[str, Any]:
    def resolved(combo: Mapping[str, str]) -> dict[str, Any]:
        return {role: plain_candidate(pick.value) for role, pick in each.picks(combo).items()}

    return {
        "combo": resolved(each.entry.combo),
        "fallbacks": list(map(resolved, each.entry.fallbacks)),
        "policy": each.entry.policy and each.entry.policy._asdict(),
        "measured": each.measured or None,
    }
