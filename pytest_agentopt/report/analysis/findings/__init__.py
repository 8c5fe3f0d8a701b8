"""Finds what the trials say beyond the winner. A finding is made only if the data supports it."""
