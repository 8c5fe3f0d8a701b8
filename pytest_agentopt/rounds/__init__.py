"""Runs the trials that a search, gate or policy asks for, and checks that they can be trusted."""
