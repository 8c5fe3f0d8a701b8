"""Holds all that production imports: the lockfile, swaps, policies and failover.

It needs no third-party package but PyYAML.
"""
