"""One module for each format of `agentopt export`."""
