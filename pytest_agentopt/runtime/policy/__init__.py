"""Stores, logs and serves policies, which choose a combo for each query.

A router chooses from the query's text. A cascade tries cheap combos first, and goes on to dearer
ones until it accepts a reply.
"""
