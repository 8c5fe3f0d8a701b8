"""Reads task logs for `agentopt status`, and compares them with what the lockfile expects."""
