"""Dropping the combos that clearly trail, which several selectors share."""
