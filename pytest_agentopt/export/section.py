"""Finds our section of a text file, between the marks `agentopt:begin` and `agentopt:end`."""

import re
from pathlib import Path

from pytest_agentopt.runtime.errors import AgentoptError

_BEGIN = "agentopt:begin (agentopt export rewrites this section)"


def around_section(text: str, path: Path, comment: str) -> tuple[str, str]:
    """Return the text before our lines and the text after them, each with its mark.

    `comment` is the file's syntax for a comment, such as "# {}". A file without marks gets them at
    its end.
    """
    opening = re.escape(comment.partition("{}")[0])
    marks = list(re.finditer(rf"(?m)^[ \t]*{opening}agentopt:(begin|end)\b.*\n?", text))
    if not marks:
        gap = "" if not text or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"
        return f"{text}{gap}{comment.format(_BEGIN)}\n", f"{comment.format('agentopt:end')}\n"
    if [mark[1] for mark in marks] != ["begin", "end"]:
        line = text.count("\n", 0, marks[-1].start()) + 1
        raise AgentoptError(
            f"{path}, line {line}: there must be one agentopt:begin, and one agentopt:end after it."
        )
    return text[: marks[0].end()], text[marks[1].start() :]
