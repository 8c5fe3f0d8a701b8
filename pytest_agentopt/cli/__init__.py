"""The `agentopt` command."""
