"""Defines the types in which a combo is stored and served."""

Combo = tuple[str, ...]
"""One candidate's label for each role, in the order of `Space.roles`."""

Value = str | int | float | bool | None
"""What a label stands for in a lockfile: itself, or the number or truth value that it spells."""
