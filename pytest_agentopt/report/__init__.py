"""The result of a run, what is true of it, and its views."""
