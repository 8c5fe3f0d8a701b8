"""Formats numbers and names in the same way for every report, and makes users' text harmless."""

import math
import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal

UNKNOWN = "unknown"
AS_IT_STANDS = "the agent as it stands"
# These are Unicode's control, format and surrogate characters, and its line and paragraph breaks.
_ESCAPED_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
# GitHub Actions obeys "::" at the start of a line. Its older "##[" form, and the like forms of
# Azure Pipelines and TeamCity, count anywhere in a line.
_CI_COMMAND = re.compile(r"(?m)(^[^\S\n]*:)(?=:)|(#)(?=#\w*\[)")


def plain(text: str) -> str:
    """Escape control characters, so that they do nothing and no two labels look alike."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _ESCAPED_CATEGORIES else char
        for char in text
    )


def without_ci_commands(lines: str) -> str:
    """Break up anything that a build server would obey, such as a model's `::error::`.

    The text must be whole lines, as they will be printed.
    """
    return _CI_COMMAND.sub(r"\g<0>\\", lines)


def excerpt(message: str, length: int = 240) -> str:
    """Return the start of a message, on one line."""
    line = " ".join(message.split())
    return line if len(line) <= length else line[: length - 3] + "..."


def usd(amount: float | None) -> str:
    """Format USD, to three significant digits below a dollar, as a trial can cost a millionth."""
    if amount is None:
        return UNKNOWN
    if amount < 0:
        return f"-{usd(-amount)}"
    amount = float(f"{amount:.12g}")  # One sum, added in two orders, must round the same way.
    if amount == 0 or amount >= 0.9995:
        return f"${amount:,.2f}"
    whole, _, decimals = f"{amount:.{2 - math.floor(math.log10(amount))}f}".partition(".")
    return f"${whole}.{decimals.rstrip('0').ljust(2, '0')}"


def decimal(number: float, digits: int = 6) -> str:
    """Write a number to so many significant digits, and never in exponent form."""
    return format(Decimal(f"{number:.{digits}g}"), "f")


def usd_within(amount: float | None, bounds: tuple[float, float] | None) -> str:
    """Format the amount or, if only they are known, its bounds."""
    if amount is not None or bounds is None or bounds == (0, math.inf):
        return usd(amount)
    low, high = bounds
    return f"at least {usd(low)}" if high == math.inf else f"{usd(low)} to {usd(high)}"


def percent(share: float | None, digits: int = 1) -> str:
    """Format a share as a percentage, which reads 0% or 100% only if it really is that."""
    if share is None:
        return UNKNOWN
    step = 10.0**-digits
    if 0 < share * 100 <= step / 2:
        return f"<{step:.{digits}f}%"
    if 0 < (1 - share) * 100 <= step / 2 and not math.isclose(share, 1):
        return f">{100 - step:.{digits}f}%"
    return f"{share:.{digits}%}"


def score_range(interval: tuple[float, float] | None) -> str:
    """Format an interval of scores in percent, as in "(71-88)"."""
    return f"({interval[0] * 100:.0f}-{interval[1] * 100:.0f})" if interval else ""


def points(change: float) -> str:
    """Format a change of score in percentage points, with its sign."""
    return f"{round(change * 100, 1) + 0.0:+.1f}"


def seconds(time: float | None) -> str:
    if time is None:
        return UNKNOWN
    if 0 < time < 0.1:
        return f"{time * 1000:.2g}ms" if time < 0.0995 else "0.10s"
    return f"{time:.2f}s" if time < 10 else f"{time:,.1f}s"


def cost_change(cost: float, before: float) -> str:
    """Describe `cost` against `before`, as in "12x cheaper" or "8% dearer"."""
    if math.isclose(cost, before, rel_tol=0.005):
        return "the same cost"
    if not cost or not before:
        return f"{usd(cost)} against {usd(before)}"
    word = "cheaper" if cost < before else "dearer"
    ratio = max(cost / before, before / cost)
    if ratio < 1.95:
        return f"{max(abs(cost / before - 1), 0.01):.0%} {word}"
    return f"{ratio:,.{1 if ratio < 9.95 else 0}f}x {word}"


def count(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 trial" or "1,200 trials"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], most: int = 5) -> str:
    """Join the first `most` names with commas, and say how many more there are."""
    every = list(names)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


def described(by_role: Mapping[str, str]) -> str:
    """Describe a combo, as in "planner=large, solver=small"."""
    return ", ".join(f"{role}={label}" for role, label in by_role.items()) or AS_IT_STANDS


def beside_chosen(by_role: Mapping[str, str], chosen: Mapping[str, str]) -> str:
    """Describe a combo by how it differs from the chosen one, if they share two roles or more."""
    differing = {role: label for role, label in by_role.items() if chosen.get(role) != label}
    if differing and len(by_role) - len(differing) > 1:
        return f"the chosen combo with {described(differing)}"
    return described(by_role)


def figure(value: float | None) -> str:
    """Format a metric's value, whose unit is not known."""
    return UNKNOWN if value is None else f"{value:,.6g}" if abs(value) >= 1e4 else f"{value:.4g}"


def rerun_command(rerun_id: str) -> str:
    return f"pytest {shlex.quote(rerun_id)}"


def rounded_up(number: float) -> int:
    """Round up to a whole number with at most two significant digits."""
    step: int = 10 ** max(len(str(math.ceil(number))) - 2, 0)
    return math.ceil(number / step) * step


def as_a_cell(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet could run as a formula.

    A text that starts with an apostrophe gets one too, so that a reader can undo the guard.
    """
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else text
