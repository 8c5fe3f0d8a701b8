"""Fits a router, which picks a combo from a query's text."""
