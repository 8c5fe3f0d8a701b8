"""Turns production's traces into datapoints."""
