"""Providers' HTTP: its stacks, formats and errors. Knows nothing of trials."""
