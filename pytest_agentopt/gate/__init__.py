"""Writes the lockfile, and compares its baseline with a new run."""
