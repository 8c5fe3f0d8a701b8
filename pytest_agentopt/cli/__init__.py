"""Implements the `agentopt` command, with a module for each family of subcommands."""
