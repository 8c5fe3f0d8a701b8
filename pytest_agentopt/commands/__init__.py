"""Runs a search, estimate, gate, rebase or discovery, from an eval's spec to its report."""
