"""Connects the product to pytest: collection, fixtures, concurrency and xdist.

No other folder imports pytest.
"""
