"""Fits a cascade, which tries cheaper combos first."""
