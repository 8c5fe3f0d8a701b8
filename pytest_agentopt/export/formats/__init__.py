"""Holds one module for each format of `agentopt export`."""
