"""Readers of users' files: text, tables with a header, and trial tables."""
