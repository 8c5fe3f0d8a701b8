"""Turns a marked function into an eval's datapoints and pytest items."""
