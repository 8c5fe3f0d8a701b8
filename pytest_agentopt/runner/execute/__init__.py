"""Runs trials as pytest items, one at a time or overlapping."""
