"""Finds the harm that a test of the whole run against its baseline would miss."""
