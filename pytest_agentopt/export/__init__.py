"""Writes the lockfile's choice into the files that other tools read."""
