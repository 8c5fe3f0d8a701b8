"""This package drops the combos that clearly trail, for the several selectors that do so."""
