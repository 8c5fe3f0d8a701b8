"""Holds the result of a run, works out what is true of it, and shows it to people."""
