"""Writes Markdown in which users' text stays text, on GitHub and GitLab too.

Backslashes would not do: those sites find @mentions, #references and links after rendering, and
leave only code alone. So any word that could be more than a word becomes a code span.
"""

import re
from collections.abc import Iterable, Sequence

from pytest_agentopt.core.text import plain

# This matches any word that Markdown, GitHub or GitLab might act on.
_ACTIVE = re.compile(
    r"""[^\w.,;:%+=()/'"?!$<>-]"""
    r"|<(?!\d)|\$(?!\d)|[!%]\w"  # Tags, mathematics, GitLab's references.
    r"|(?<![^\W_])_|_(?![^\W_])"  # Emphasis.
    r"|://|www\.|mailto:|:[\w+-]+:|gh-\d"
    r"|^--",  # Options, which are copied.
    re.IGNORECASE,
)
_OPENS_A_BLOCK = re.compile(r"[-+>=/:]|\d+[.)]$")


def code(text: str) -> str:
    """Return the text as a code span, fenced by more backticks than it has in a row."""
    text = plain(text)
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}" if text.strip() else ""


def inline(text: str) -> str:
    """Escape text for the middle of a line."""
    return " ".join(map(_word, plain(text).split()))


def _word(word: str) -> str:
    if word.startswith("--") and word[-1] in ".,":  # Keep punctuation out of the option.
        return code(word[:-1]) + word[-1]
    return code(word) if _ACTIVE.search(word) else word


def sentence(text: str) -> str:
    """Escape text for the start of a line, where more characters have a meaning."""
    first, _, rest = " ".join(plain(text).split()).partition(" ")
    return f"{code(first)} {inline(rest)}".rstrip() if _OPENS_A_BLOCK.match(first) else inline(text)


def bullets(texts: Iterable[str]) -> str:
    return "\n".join(f"- {sentence(text)}" for text in texts if text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table, or nothing if there are no rows. The cells must be Markdown already."""
    body = list(rows)
    lines = (
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in (header, ["---"] * len(header), *body)
    )
    return "\n".join(lines) if body else ""


def folded(summary: str, body: str) -> str:
    """Return a block that opens on a click. `summary` is not escaped, so it must be our own."""
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>" if body else ""
