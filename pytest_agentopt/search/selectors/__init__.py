"""Selectors are seeded ask/tell objects that decide which trials to pay for.

A row is one combo's results on all datapoints, and a cell is its result on one. Every combo meets
the datapoints in the same seeded order, so comparisons between rows are paired.
"""
