"""Finds an agent's roles in the calls that it makes."""
