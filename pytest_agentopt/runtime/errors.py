"""Defines the error that users see for bad input, and the wording that such errors share."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_NAMES_LISTED = 12


class AgentoptError(ValueError):
    """Something that the user can fix. The message names the cause and the fix."""


def missing_package(what: str, error: ModuleNotFoundError) -> str:
    """Return the message for a missing dependency. Production may have installed us without any."""
    return (
        f"{what} needs the package {str(error.name).partition('.')[0]!r}, which is not installed. "
        "Install pytest-agentopt again, without --no-deps."
    )


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> str:
    """Return a message that `name` is no valid `kind`, with the nearest valid name or a list."""
    by_folded = {each.casefold(): each for each in valid}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        return f"unknown {kind} {name!r}. Did you mean {by_folded[nearest[0]]!r}?"
    if not by_folded:
        return f"unknown {kind} {name!r}. There are none."
    names = list(by_folded.values())
    more = ", ..." if len(names) > _MOST_NAMES_LISTED else ""
    return f"unknown {kind} {name!r}. Choose from: {', '.join(names[:_MOST_NAMES_LISTED])}{more}"
