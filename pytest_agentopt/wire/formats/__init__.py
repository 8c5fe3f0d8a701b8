"""Describes how each provider words its requests, replies and errors."""
